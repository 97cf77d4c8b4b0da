"""The operator's Prometheus metrics. Only the leader writes a status, so only it counts changes of status."""

from collections.abc import Iterator, Sized

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from enginebuild_api.errors import STAGE_REASONS, Reason
from enginebuild_api.resources.conditions import FAILED, SUCCEEDED
from enginebuild_api.resources.status import EngineBuildStatus
from enginebuild_operator import changes
from enginebuild_operator.build_metrics import STATES, BuildMetrics
from enginebuild_operator.cache import Cache
from enginebuild_operator.naming import PREPARE
from enginebuild_operator.reconcile import SUPERSEDED
from enginebuild_operator.retries import INTERRUPTED

_RESULTS: dict[str, str] = {
    **{reason: STATES[reason] for reason in SUCCEEDED | FAILED},
    **dict.fromkeys((Reason.SUSPENDED, SUPERSEDED), "cancelled"),
}
_STAGE_BUCKETS = (1, 5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 14400)


class OperatorMetrics:
    def __init__(self, cache: Cache, queue: Sized) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._of_builds = BuildMetrics(cache)
        self._builds = Counter("enginebuild_builds", "Builds that ended.", ["result", "reason"], registry=registry)
        self._retries = Counter("enginebuild_retries", "Attempts that a retry follows.", ["cause"], registry=registry)
        self._gpu_seconds = Counter(
            "enginebuild_gpu_seconds", "GPUs times running time, of attempts that ended.", registry=registry
        )
        self._queue = Histogram(
            "enginebuild_queue_duration_seconds",
            "Time in queues, of ended attempts that got past prepare.",
            buckets=(0, *_STAGE_BUCKETS, 43200, 86400),
            registry=registry,
        )
        self._stages = Histogram(
            "enginebuild_stage_duration_seconds",
            "Wall time of the stages that ran.",
            ["stage"],
            buckets=_STAGE_BUCKETS,
            registry=registry,
        )
        # A series that first appears at 1 shows no increase.
        for reason, result in _RESULTS.items():
            self._builds.labels(result, reason)
        for cause in ("failure", "interruption"):
            self._retries.labels(cause)
        for stage in STAGE_REASONS:
            self._stages.labels(stage)
        self.reconciles = Counter("enginebuild_reconciles", "Reconciles begun.", registry=registry)
        self.reconcile_errors = Counter("enginebuild_reconcile_errors", "Reconciles that failed.", registry=registry)
        self.last_sync = Gauge(
            "enginebuild_last_sync_timestamp_seconds", "When all builds were last listed.", registry=registry
        )
        depth = Gauge("enginebuild_reconcile_queue_depth", "Builds that wait to be reconciled.", registry=registry)
        depth.set_function(lambda: len(queue))

    def exposition(self, is_leader: bool) -> Iterator[bytes]:
        """In small pieces. A standby says nothing of builds, so that a sum over replicas counts each once."""
        yield generate_latest(self.registry)
        if is_leader:
            yield from self._of_builds.exposition()

    def record(self, old: EngineBuildStatus, new: EngineBuildStatus) -> None:
        """Counts a change of status that has been written."""
        for reason in changes.endings(old, new):
            self._builds.labels(_RESULTS[reason], reason).inc()
        for attempt in changes.newly_ended(old, new):
            # Two leaders' clocks may disagree.
            self._gpu_seconds.inc(max(attempt.gpu_seconds or 0, 0))
            if attempt.job and attempt.job.role != PREPARE:
                self._queue.observe(attempt.queued_seconds or 0)
            if attempt.retry_at:
                self._retries.labels("interruption" if attempt.reason == INTERRUPTED else "failure").inc()
        for stage, seconds in changes.finished_stages(old, new).items():
            # The names come from an image that the user may have chosen.
            if stage in STAGE_REASONS:
                self._stages.labels(stage).observe(seconds)

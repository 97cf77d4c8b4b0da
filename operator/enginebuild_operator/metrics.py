"""The operator's Prometheus metrics."""

from collections.abc import Iterator, Sized

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from enginebuild_api.conditions import FAILED, SUCCEEDED
from enginebuild_api.reasons import STAGE_REASONS, Reason
from enginebuild_api.status import EngineBuildStatus
from enginebuild_operator import changes
from enginebuild_operator.cache import Cache
from enginebuild_operator.reconcile import SUPERSEDED

_STATES: dict[str, str] = {
    **dict.fromkeys(SUCCEEDED, "succeeded"),
    **dict.fromkeys(FAILED, "failed"),
    Reason.SUSPENDED: "suspended",
}
_RESULTS = _STATES | dict.fromkeys((Reason.SUSPENDED, SUPERSEDED), "cancelled")
_STAGE_BUCKETS = (1, 5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 14400)


class OperatorMetrics:
    def __init__(self, cache: Cache, queue: Sized) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_BuildStates(cache))
        self._builds = Counter("enginebuild_builds", "Builds that ended.", ["result", "reason"], registry=registry)
        # A series that first appears at 1 shows no increase.
        for reason, result in _RESULTS.items():
            self._builds.labels(result, reason)
        self._stages = Histogram(
            "enginebuild_stage_duration_seconds",
            "Wall time of the stages that ran.",
            ["stage"],
            buckets=_STAGE_BUCKETS,
            registry=registry,
        )
        self.reconciles = Counter("enginebuild_reconciles", "Reconciles begun.", registry=registry)
        self.reconcile_errors = Counter("enginebuild_reconcile_errors", "Reconciles that failed.", registry=registry)
        self.last_sync = Gauge(
            "enginebuild_last_sync_timestamp_seconds", "When all builds were last listed.", registry=registry
        )
        depth = Gauge("enginebuild_reconcile_queue_depth", "Builds that wait to be reconciled.", registry=registry)
        depth.set_function(lambda: len(queue))

    def record(self, old: EngineBuildStatus, new: EngineBuildStatus) -> None:
        """Counts a change of status that has been written."""
        for reason in changes.endings(old, new):
            self._builds.labels(_RESULTS[reason], reason).inc()
        for stage, seconds in changes.finished_stages(old, new).items():
            # The names come from an image that the user may have chosen.
            if stage in STAGE_REASONS:
                self._stages.labels(stage).observe(seconds)


class _BuildStates(Collector):
    """Read from the builds' status at each scrape, so that a series survives a restart and goes with its build."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def collect(self) -> Iterator[GaugeMetricFamily]:
        labels = ["namespace", "name", "state", "reason"]
        states = GaugeMetricFamily("enginebuild_build_state", "1 for each build's present state.", labels=labels)
        for build in self._cache.builds():
            if reason := build.ready_reason:
                states.add_metric([build.namespace, build.name, _STATES.get(reason, "working"), reason], 1)
        yield states

"""Series that are read from the status at each scrape, so that they survive a restart and go with their build."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import ValidationError

from enginebuild_api.conditions import FAILED, SUCCEEDED, WORKING
from enginebuild_api.reasons import STAGE_REASONS, Reason
from enginebuild_api.results import ValidationResult
from enginebuild_api.status import Attempt, EngineBuildStatus, Retries
from enginebuild_operator import statuses
from enginebuild_operator.cache import Cache, StoredBuild

STATES: dict[str, str] = {
    **dict.fromkeys(WORKING, "working"),
    **dict.fromkeys(SUCCEEDED, "succeeded"),
    **dict.fromkeys(FAILED, "failed"),
    Reason.SUSPENDED: "suspended",
}
# Stages and checks are named by an image that the user may have chosen.
MAX_CHECKS = 32
_CHECK_NAME = re.compile(r"[a-z0-9-]{1,40}")

# After enginebuild_build_: the help text, and the labels beside namespace and name.
_GAUGES = {
    "state": ("1 for each build's present state.", "state", "reason"),
    "progress_ratio": ("The finished share of the running stage.",),
    "stage_seconds": ("Wall time of each stage of the latest attempt.", "stage"),
    "queue_seconds": ("Time in queues, over the attempts in the status.",),
    "gpu_seconds": ("GPUs times running time, over the attempts in the status.",),
    "retries": ("Automatic retries since the last edit or manual retry.", "cause"),
    "artifact_bytes": ("Size of the last good artifact.",),
    "check_passed": ("1 for a validation check that passed, 0 for one that failed.", "check"),
    "check_value": ("The figure that a validation check measured.", "check"),
    "check_threshold": ("The bound that a validation check's figure is held to.", "check"),
}

# A key of _GAUGES, the values of its labels, and the figure if there is one.
_Sample = tuple[str, tuple[str, ...], float | None]


class BuildMetrics(Collector):
    def __init__(self, cache: Cache, in_charge: Callable[[], bool]) -> None:
        self._cache, self._in_charge = cache, in_charge

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """A standby says nothing, so that a sum over replicas counts each build once. Safe in another thread."""
        if not self._in_charge():
            return
        builds, now = list(self._cache.builds()), datetime.now(UTC).replace(microsecond=0)
        families = {
            key: GaugeMetricFamily(f"enginebuild_build_{key}", text, labels=["namespace", "name", *labels])
            for key, (text, *labels) in _GAUGES.items()
        }
        for build in builds:
            for key, labels, value in _samples(build, now):
                if value is not None:
                    families[key].add_metric([build.namespace, build.name, *labels], value)
        yield from families.values()

        # Present even at zero: by it the alerts tell "no build has failed" from "nobody reports".
        totals = GaugeMetricFamily("enginebuild_resources", "EngineBuilds in each state.", labels=["state"])
        counts = Counter(STATES.get(build.ready_reason or "", "working") for build in builds)
        for state in sorted(set(STATES.values())):
            totals.add_metric([state], counts[state])
        yield totals


def _samples(build: StoredBuild, now: datetime) -> Iterator[_Sample]:
    if build.ready_reason and build.ready_reason in STATES:
        yield "state", (STATES[build.ready_reason], build.ready_reason), 1
        # One status that cannot be read must not fail the scrape.
        with suppress(ValidationError):
            yield from _figures(EngineBuildStatus.model_validate(build.document()["status"]), now)


def _figures(status: EngineBuildStatus, now: datetime) -> Iterator[_Sample]:
    attempts, counts = _as_if_ended(status, now), status.retries or Retries()
    yield "queue_seconds", (), sum(attempt.queued_seconds or 0 for attempt in attempts)
    yield "gpu_seconds", (), sum(attempt.gpu_seconds or 0 for attempt in attempts)
    yield "retries", ("failure",), counts.failures
    yield "retries", ("interruption",), counts.interruptions
    if status.progress and status.progress.total:
        yield "progress_ratio", (), (status.progress.done or 0) / status.progress.total
    if status.metrics:
        yield from (("stage_seconds", (stage,), status.metrics.stage_seconds.get(stage)) for stage in STAGE_REASONS)
    if status.artifact:
        yield "artifact_bytes", (), status.artifact.size_bytes
    if status.validation:
        yield from _checks(status.validation)


def _as_if_ended(status: EngineBuildStatus, now: datetime) -> list[Attempt]:
    """A running attempt's times are written only when it ends."""
    running = status.attempts and not status.attempts[-1].finished_at
    return (statuses.ended(status, "", "", now) if running else status).attempts


def _checks(validation: ValidationResult) -> Iterator[_Sample]:
    ran = {check.name: check for check in validation.checks if check.result != "NotRun"}
    for name in list(filter(_CHECK_NAME.fullmatch, ran))[:MAX_CHECKS]:
        yield "check_passed", (name,), ran[name].result == "Passed"
        yield "check_value", (name,), ran[name].value
        yield "check_threshold", (name,), ran[name].threshold

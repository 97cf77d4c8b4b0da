"""Series that are read from the status, so that they survive a restart and go with their build.

prometheus_client takes over 3 s to render the samples of 10,000 builds, so each status is rendered only once.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from weakref import WeakKeyDictionary

from prometheus_client import Gauge, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import ValidationError

from enginebuild_api.errors import STAGE_REASONS, Reason
from enginebuild_api.resources.conditions import FAILED, SUCCEEDED, WORKING
from enginebuild_api.resources.results import ValidationResult
from enginebuild_api.resources.status import EngineBuildStatus, Retries
from enginebuild_operator import history, statuses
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
_BUILDS_AT_ONCE = 250
_PREFIX = "enginebuild_build_"

# After the prefix: the help text, and the labels beside namespace and name.
_GAUGES = {
    "state": ("1 for each build's present state.", "state", "reason"),
    "progress_ratio": ("The finished share of the running stage.",),
    "stage_seconds": ("Wall time of each stage of the latest attempt.", "stage"),
    "queue_seconds": ("Time in queues, over the attempts in the status.",),
    "gpu_seconds": ("GPUs times running time, over the attempts in the status.",),
    "retries": ("Automatic retries since the last edit or manual retry.", "cause"),
    "artifact_bytes": ("Size of the last good artifact.",),
    "artifact_timestamp_seconds": ("When the build first had that artifact.",),
    "refresh_failed": ("1 if the latest look-up of the sources was a timed one, and failed, else 0.",),
    "check_passed": ("1 for a validation check that passed, 0 for one that failed.", "check"),
    "check_value": ("The figure that a validation check measured.", "check"),
    "check_threshold": ("The bound that a validation check's figure must meet.", "check"),
}

# A key of _GAUGES, the values of its labels, and the figure if there is one.
_Sample = tuple[str, tuple[str, ...], float | None]


@dataclass
class _BuildCollector(Collector):
    """The labels of each sample start with its build's namespace and name."""

    samples: Iterable[_Sample]

    def collect(self) -> Iterable[GaugeMetricFamily]:
        families: dict[str, GaugeMetricFamily] = {}
        for key, labels, value in self.samples:
            if key not in families:
                text, *names = _GAUGES[key]
                families[key] = GaugeMetricFamily(_PREFIX + key, text, labels=["namespace", "name", *names])
            if value is not None:
                families[key].add_metric(labels, value)
        return families.values()


@dataclass(frozen=True, slots=True)
class _Series:
    lines: dict[str, bytes]
    # The figures that grow while an attempt runs: their value when they were read, and their rate.
    clocks: dict[str, tuple[int, int]]
    read_at: datetime


class BuildMetrics:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._known: WeakKeyDictionary[StoredBuild, _Series] = WeakKeyDictionary()

    def exposition(self) -> Iterator[bytes]:
        """The cache may change between pieces."""
        builds, now = list(self._cache.builds()), datetime.now(UTC).replace(microsecond=0)
        batches = []
        for first in range(0, len(builds), _BUILDS_AT_ONCE):
            batch = builds[first : first + _BUILDS_AT_ONCE]
            series = {
                build: self._known.get(build) or self._known.setdefault(build, _read(build, now)) for build in batch
            }
            clocks = (
                (key, (build.namespace, build.name), value + rate * (now - its.read_at).total_seconds())
                for build, its in series.items()
                for key, (value, rate) in its.clocks.items()
            )
            batches.append([*(its.lines for its in series.values()), _rendered(clocks)])
            yield b""
        for key in _GAUGES:
            yield generate_latest(_BuildCollector([(key, (), None)]))
            yield from (b"".join(lines.get(key, b"") for lines in batch) for batch in batches)
        # Present even at zero: by it the alerts tell "no build has failed" from "nobody reports".
        counts = Counter(STATES.get(build.ready_reason or "", "working") for build in builds)
        resources = Gauge("enginebuild_resources", "EngineBuilds in each state.", ["state"], registry=None)
        for state in sorted(set(STATES.values())):
            resources.labels(state).set(counts[state])
        yield generate_latest(resources)


def _rendered(samples: Iterable[_Sample]) -> dict[str, bytes]:
    """By the keys of _GAUGES, without the headers."""
    families = (text.split(b"\n", 2) for text in generate_latest(_BuildCollector(samples)).split(b"# HELP ")[1:])
    return {sys.intern(first.split()[0].decode().removeprefix(_PREFIX)): lines for first, _, lines in families}


def _read(build: StoredBuild, now: datetime) -> _Series:
    samples: list[_Sample] = []
    clocks = {}
    if build.ready_reason and build.ready_reason in STATES:
        samples.append(("state", (STATES[build.ready_reason], build.ready_reason), 1))
        # One status that cannot be read must not fail the scrape.
        with suppress(ValidationError):
            status = EngineBuildStatus.model_validate(build.document()["status"])
            samples += _figures(status)
            present, later = _times(status, now), _times(status, now + timedelta(seconds=1))
            clocks = {key: (value, later[key] - value) for key, value in present.items() if later[key] != value}
            samples += ((key, (), value) for key, value in present.items() if key not in clocks)
    named = ((key, (build.namespace, build.name, *labels), value) for key, labels, value in samples)
    return _Series(_rendered(named), clocks, now)


def _figures(status: EngineBuildStatus) -> Iterator[_Sample]:
    counts = status.retries or Retries()
    yield "retries", ("failure",), counts.failures
    yield "retries", ("interruption",), counts.interruptions
    if status.progress and status.progress.total:
        yield "progress_ratio", (), (status.progress.done or 0) / status.progress.total
    if status.metrics:
        yield from (("stage_seconds", (stage,), status.metrics.stage_seconds.get(stage)) for stage in STAGE_REASONS)
    if status.artifact:
        yield "artifact_bytes", (), status.artifact.size_bytes
        if entry := history.find(status, status.artifact.digest):
            yield "artifact_timestamp_seconds", (), entry.time.timestamp()
    if status.refresh:
        yield "refresh_failed", (), status.refresh.result == "Failed" and not status.refresh.requested
    if status.validation:
        yield from _checks(status.validation)


def _times(status: EngineBuildStatus, now: datetime) -> dict[str, int]:
    """A running attempt's times are written only when it ends."""
    running = status.attempts and not status.attempts[-1].finished_at
    attempts = (statuses.ended(status, "", "", now) if running else status).attempts
    return {
        "queue_seconds": sum(attempt.queued_seconds or 0 for attempt in attempts),
        "gpu_seconds": sum(attempt.gpu_seconds or 0 for attempt in attempts),
    }


def _checks(validation: ValidationResult) -> Iterator[_Sample]:
    ran = {check.name: check for check in validation.checks if check.result != "NotRun"}
    for name in list(filter(_CHECK_NAME.fullmatch, ran))[:MAX_CHECKS]:
        yield "check_passed", (name,), ran[name].result == "Passed"
        yield "check_value", (name,), ran[name].value
        yield "check_threshold", (name,), ran[name].threshold

"""Series that are read from the status, so that they survive a restart and go with their build.

Each status is turned into text once. prometheus_client would make an object of every sample at every scrape.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from weakref import WeakKeyDictionary

from pydantic import ValidationError

from enginebuild_api.errors import Reason
from enginebuild_api.resources.conditions import FAILED, STAGE_REASONS, SUCCEEDED, WORKING
from enginebuild_api.resources.results import ValidationResult
from enginebuild_api.resources.status import EngineBuildStatus, Retries
from enginebuild_operator import statuses
from enginebuild_operator.cache import Cache, StoredBuild

STATES: dict[str, str] = {
    **dict.fromkeys(WORKING, "working"),
    **dict.fromkeys(SUCCEEDED, "succeeded"),
    **dict.fromkeys(FAILED, "failed"),
    Reason.SUSPENDED: "suspended",
}
# Stages and checks are named by an image that the user may have chosen. No label that is let through needs escaping.
MAX_CHECKS = 32
_CHECK_NAME = re.compile(r"[a-z0-9-]{1,40}")
_BUILDS_AT_ONCE = 250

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


@dataclass(frozen=True, slots=True)
class _Series:
    # By the keys of _GAUGES, each line from its last labels on.
    endings: dict[str, tuple[str, ...]]
    # The figures that grow while an attempt runs: their value when they were read, and their rate.
    clocks: dict[str, tuple[int, int]]
    read_at: datetime

    def text(self, key: str, build: StoredBuild, now: datetime) -> str:
        if key not in self.endings and key not in self.clocks:
            return ""
        start = f'enginebuild_build_{key}{{namespace="{build.namespace}",name="{build.name}"'
        if key in self.clocks:
            value, rate = self.clocks[key]
            return start + _ending(key, (), value + rate * (now - self.read_at).total_seconds())
        return start + start.join(self.endings[key])


class BuildMetrics:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._known: WeakKeyDictionary[StoredBuild, _Series] = WeakKeyDictionary()

    def exposition(self) -> Iterator[str]:
        """The cache may change between pieces."""
        builds, now = list(self._cache.builds()), datetime.now(UTC).replace(microsecond=0)
        series = []
        for build in builds:
            series.append(self._known.get(build) or self._known.setdefault(build, _read(build, now)))
            if not len(series) % _BUILDS_AT_ONCE:
                yield ""
        for key, (text, *_) in _GAUGES.items():
            yield _header(f"enginebuild_build_{key}", text)
            for first in range(0, len(builds), _BUILDS_AT_ONCE):
                some = slice(first, first + _BUILDS_AT_ONCE)
                yield "".join(its.text(key, build, now) for build, its in zip(builds[some], series[some], strict=True))

        # Present even at zero: by it the alerts tell "no build has failed" from "nobody reports".
        yield _header("enginebuild_resources", "EngineBuilds in each state.")
        counts = Counter(STATES.get(build.ready_reason or "", "working") for build in builds)
        for state in sorted(set(STATES.values())):
            yield f'enginebuild_resources{{state="{state}"}} {float(counts[state])}\n'


def _header(name: str, text: str) -> str:
    return f"# HELP {name} {text}\n# TYPE {name} gauge\n"


def _ending(key: str, labels: tuple[str, ...], value: float) -> str:
    pairs = "".join(f',{name}="{label}"' for name, label in zip(_GAUGES[key][1:], labels, strict=True))
    return f"{pairs}}} {float(value)}\n"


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
    endings: dict[str, tuple[str, ...]] = {}
    for key, labels, value in samples:
        if value is not None:
            endings[key] = *endings.get(key, ()), _ending(key, labels, value)
    return _Series(endings, clocks, now)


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

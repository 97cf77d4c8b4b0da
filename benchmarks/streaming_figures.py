"""What the streaming benchmark records, and how that stands against its targets."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import Field

from benchmarks.figures import Figures, Report, Spread, Target
from benchmarks.peaks import Peaks
from benchmarks.streaming_cases import TENFOLD, TIME_LIMITS, Case

HEADER = ("", "Seconds", "Quantizing", "Validating", "Host GiB", "Estimate", "GPU GiB", "Estimate")
_HOST_LIMIT_MIB, _GROWTH_LIMIT = 8192, 1.25
_MEMORIES = {"host": "host", "gpu": "GPU"}


class Run(Figures):
    seconds: float = 0
    # The figures of a run that failed count for no target.
    error: str | None = None
    # It was still at work when its time was up. For a peer, its time is then a lower bound.
    stopped: bool = False
    quantized_bytes: int = 0
    stage_seconds: dict[str, float] = Field(default_factory=dict)
    peak_bytes: dict[str, Peaks] = Field(default_factory=dict)
    estimates: dict[str, int] = Field(default_factory=dict)
    checks: list[dict[str, Any]] = Field(default_factory=list)
    progress: list[str] = Field(default_factory=list)

    def peak(self, memory: str) -> int:
        return max((getattr(peaks, memory) for peaks in self.peak_bytes.values()), default=0)


class Measured(Figures):
    """A case. Ours and the peer ran one after the other, on one machine."""

    settings: dict[str, Any]
    ours: Run
    peer: Run | None = None


def report_of(cases: Mapping[Case, Measured]) -> Report:
    cases = {case: cases[case] for case in Case if case in cases}
    details = {case.value: measured.model_dump(exclude_none=True) for case, measured in cases.items()}
    return Report(benchmark="streaming", settings={}, results=[], targets=list(_targets(cases)), details=details)


def cases_of(report: Report) -> dict[Case, Measured]:
    return {Case(name): Measured.model_validate(measured) for name, measured in report.details.items()}


def rows_of(report: Report) -> Iterator[list[str]]:
    for case, measured in cases_of(report).items():
        for name, run in ((case.label, measured.ours), ("The same, by llm-compressor", measured.peer)):
            if run:
                times = (run.seconds, *map(run.stage_seconds.get, ("convert", "validate")))
                sizes = [size for each in _MEMORIES for size in (run.peak(each), run.estimates.get(f"{each}Bytes"))]
                figures = (*times, *(size and size / 2**30 for size in sizes))
                end = " (stopped unfinished)" if run.stopped else " (failed)" * bool(run.error)
                yield [name + end, *(f"{each:.1f}" if each else "" for each in figures)]


def _targets(cases: Mapping[Case, Measured]) -> Iterator[Target]:
    ours = {case: measured.ours for case, measured in cases.items() if not measured.ours.error}
    for case, limit in TIME_LIMITS.items():
        if case in ours:
            if (peer := cases[case].peer) and (peer.stopped or not peer.error):
                name = f"{case.label}, beside llm-compressor" + " (an upper bound)" * peer.stopped
                yield _ratio(name, ours[case].seconds / peer.seconds, limit)
            host = Spread.of([ours[case].peak("host") / 2**20])
            yield Target(name=f"{case.label}, host memory", measured=host, limit=_HOST_LIMIT_MIB, unit="MiB")
    for memory, word in _MEMORIES.items():
        for few, many in TENFOLD:
            if few in ours and many in ours and ours[few].peak(memory):
                growth = ours[many].peak(memory) / ours[few].peak(memory)
                yield _ratio(f"{few.shape}, {word} memory at 10x", growth, _GROWTH_LIMIT)
        shares = [run.peak(memory) / size for run in ours.values() if (size := run.estimates.get(f"{memory}Bytes"))]
        if shares:
            yield _ratio(f"Peak {word} memory beside its estimate, at worst", max(shares), 1)


def _ratio(name: str, ratio: float, limit: float) -> Target:
    return Target(name=name, measured=Spread.of([ratio]), limit=limit, unit="x")

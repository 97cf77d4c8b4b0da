"""What a benchmark reports: medians and spreads, and how they stand against its targets."""

import os
import platform
import statistics
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

import typer
from pydantic import BaseModel, ConfigDict, Field, computed_field
from pydantic.alias_generators import to_camel
from rich.console import Console
from rich.table import Table


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--output", "-o", help="With json, standard output holds only JSON.")]


class Figures(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


class Spread(Figures):
    median: float
    min: float
    max: float
    runs: list[float]

    @classmethod
    def of(cls, values: Iterable[float]) -> Self:
        runs = [round(value, 3) for value in values]
        return cls(median=round(statistics.median(runs), 3), min=min(runs), max=max(runs), runs=runs)

    def show(self, digits: int = 2) -> str:
        median, low, high = (f"{value:,.{digits}f}" for value in (self.median, self.min, self.max))
        return median if low == high else f"{median} ({low} to {high})"


class Result(Figures):
    name: str
    seconds: Spread
    ours_over_this: Spread
    peak_mib: int | None = Field(None, alias="peakRssMiB")


class Target(Figures):
    """It is met if the median is at most the limit."""

    name: str
    measured: Spread
    limit: float
    unit: Literal["x", "s", "MiB", "%", "bits"]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def met(self) -> bool:
        return self.measured.median <= self.limit

    def cells(self) -> tuple[str, str, str, str]:
        median = self.measured.median
        looks_met = not self.met and round(median, 2) <= self.limit
        measured = self.measured.show(0 if median >= 10 else 3 if looks_met else 2)
        return self.name, f"{measured} {self.unit}", f"{self.limit:g} {self.unit}", "met" if self.met else "missed"


def time_target(name: str, peer: Result, limit: float) -> Target:
    """Our time is at most `limit` times the peer's."""
    return Target(name=name, measured=peer.ours_over_this, limit=limit, unit="x")


def memory_target(name: str, ours: Result, limit: float) -> Target:
    if ours.peak_mib is None:
        raise ValueError(f"The memory of {ours.name} was not measured.")
    return Target(name=name, measured=Spread.of([ours.peak_mib]), limit=limit, unit="MiB")


def this_machine() -> dict[str, Any]:
    return {"cores": os.cpu_count(), "platform": platform.platform(), "python": platform.python_version()}


class Report(Figures):
    benchmark: str
    settings: dict[str, Any]
    machine: dict[str, Any] = Field(default_factory=this_machine)
    results: list[Result]
    targets: list[Target] = []
    # Whatever else was measured, such as where the time went.
    details: dict[str, Any] = {}

    def show_rows(self, header: Sequence[str], rows: Iterable[Sequence[str]], output: Format) -> None:
        """For a benchmark whose figures are not timings beside each other."""
        if output is Format.JSON:
            self.show(output)
            return
        figures = Table(*header, box=None)
        for row in rows:
            figures.add_row(*row)
        Console(width=120).print(figures, self._targets_table())

    def _targets_table(self) -> Table:
        table = Table("", "Measured", "At most", "", box=None)
        for target in self.targets:
            table.add_row(*target.cells())
        return table

    def show(self, output: Format) -> None:
        if output is Format.JSON:
            print(self.model_dump_json(indent=2))
            return
        print(f"{self.benchmark}: {', '.join(f'{key} {value}' for key, value in self.settings.items())}")
        results = Table("", "Seconds", "Ours / this", "Largest process", box=None)
        for result in self.results:
            peak = f"{result.peak_mib} MiB" if result.peak_mib else ""
            results.add_row(result.name, result.seconds.show(), result.ours_over_this.show(), peak)
        Console().print(*(table for table in (results, self._targets_table()) if table.rows))
        for key, value in self.details.items():
            print(f"  {key}: {value}")

"""Times our work and its peers in turn, several times over, and reports medians and spreads."""

import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

ROOT = Path(__file__).parent.parent


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[Format, typer.Option("--output", "-o", help="With json, standard output holds only JSON.")]
RepeatsOption = Annotated[int, typer.Option(min=1, help="Timed rounds, after one that warms up and checks outputs.")]
TinyOption = Annotated[bool, typer.Option("--tiny", help="A size that only shows that the benchmark works.")]
FolderOption = Annotated[
    Path, typer.Option(exists=True, file_okay=False, help="Where to write. It must be on a disk, not in memory.")
]
# /tmp is often a tmpfs, on which a sync costs nothing.
DEFAULT_FOLDER = Path("/var/tmp")


@dataclass(frozen=True)
class Contender:
    name: str
    # Run one after another and timed together.
    commands: Sequence[Sequence[str | Path]]
    # Removed before each run.
    output: Path


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_bytes: int


def compare(contenders: Sequence[Contender], repeats: int, check: Callable[[], None]) -> list[dict[str, Any]]:
    """The first contender is ours. `check` sees the outputs of the warm-up round, and raises if they are wrong."""
    for contender in contenders:
        _run(contender)
    check()
    samples: dict[str, list[Sample]] = {contender.name: [] for contender in contenders}
    for number in range(repeats):
        # Each round starts with another contender, so that none always follows the same one.
        first = number % len(contenders)
        for contender in (*contenders[first:], *contenders[:first]):
            sample = _run(contender)
            samples[contender.name].append(sample)
            print(f"Round {number + 1} of {repeats}: {contender.name} {sample.seconds:.2f} s", file=sys.stderr)
    ours = samples[contenders[0].name]
    return [
        {
            "name": name,
            "seconds": _spread([run.seconds for run in runs]),
            "oursOverThis": _spread([our.seconds / run.seconds for our, run in zip(ours, runs, strict=True)]),
            "peakRssMiB": round(max(run.peak_bytes for run in runs) / 2**20),
        }
        for name, runs in samples.items()
    ]


def report(name: str, settings: Mapping[str, Any], results: list[dict[str, Any]], output: Format) -> None:
    if output is Format.JSON:
        machine = {"cores": os.cpu_count(), "platform": platform.platform(), "python": platform.python_version()}
        print(json.dumps({"benchmark": name, "settings": settings, "machine": machine, "results": results}, indent=2))
        return
    print(f"{name}: {', '.join(f'{key} {value}' for key, value in settings.items())}")
    table = Table("", "Seconds (range)", "Ours / this (range)", "Largest process", box=None)
    for result in results:
        spreads = ("{median:.2f} ({min:.2f}-{max:.2f})".format(**result[key]) for key in ("seconds", "oursOverThis"))
        table.add_row(result["name"], *spreads, f"{result['peakRssMiB']} MiB")
    Console().print(table)


def _run(contender: Contender) -> Sample:
    if contender.output.exists():
        shutil.rmtree(contender.output)
    # So that no run pays for the writes or the deletions of the one before.
    subprocess.run(["sync", "--file-system", contender.output.parent], check=True)
    steps = [_time(contender.name, command) for command in contender.commands]
    return Sample(sum(step.seconds for step in steps), max(step.peak_bytes for step in steps))


def _time(name: str, command: Sequence[str | Path]) -> Sample:
    stopwatch = Path(__file__).with_name("stopwatch.py")
    done = subprocess.run([sys.executable, "-I", "-S", stopwatch, *command], cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{name} failed:\n{done.stderr}")
    return Sample(**json.loads(done.stdout))


def _spread(values: list[float]) -> dict[str, Any]:
    figures = {"median": statistics.median(values), "min": min(values), "max": max(values)}
    return {key: round(value, 3) for key, value in figures.items()} | {"runs": [round(value, 3) for value in values]}

"""Times our work and its peers in turn, several times over."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.figures import Result, Spread

ROOT = Path(__file__).parent.parent

RepeatsOption = Annotated[int, typer.Option(min=1, help="Timed rounds, after one that warms up and checks outputs.")]
TinyOption = Annotated[bool, typer.Option("--tiny", help="A size that only shows that the benchmark works.")]
FolderOption = Annotated[
    Path, typer.Option(exists=True, file_okay=False, help="Where to write. It must be on a disk, not in memory.")
]
# /tmp is often a tmpfs, on which a sync costs nothing.
DEFAULT_FOLDER = Path("/var/tmp")

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_bytes: int | None = None


Trial = Callable[[], Sample]


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="enginebuild-bench-", dir=folder.resolve()) as temporary:
        yield Path(temporary)


def llmcompressor_environment() -> dict[str, str]:
    """It needs another compressed-tensors than the tests do, so its packages are in a folder of their own."""
    folders = filter(None, map(os.environ.get, ("LLMCOMPRESSOR_PATH", "PYTHONPATH")))
    return {**os.environ, "PYTHONPATH": os.pathsep.join(folders), "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}


def compare(trials: Mapping[str, Trial], repeats: int, check: Callable[[], None]) -> list[Result]:
    """The first trial is ours. `check` sees the outputs of the warm-up round, and raises if they are wrong."""
    for trial in trials.values():
        trial()
    check()
    return summarize(rounds(trials, repeats))


def rounds(trials: Mapping[str, Trial], repeats: int) -> dict[str, list[Sample]]:
    names = list(trials)
    samples: dict[str, list[Sample]] = {name: [] for name in names}
    for number in range(repeats):
        # Each round starts with another trial, so that none always follows the same one.
        first = number % len(names)
        for name in (*names[first:], *names[:first]):
            samples[name].append(sample := trials[name]())
            print(f"Round {number + 1} of {repeats}: {name} {sample.seconds:.2f} s", file=sys.stderr)
    return samples


def summarize(samples: Mapping[str, Sequence[Sample]]) -> list[Result]:
    """The first entry is ours, and each ratio is taken within a round."""
    ours = next(iter(samples.values()))
    return [
        Result(
            name=name,
            seconds=Spread.of(run.seconds for run in runs),
            ours_over_this=Spread.of(our.seconds / run.seconds for our, run in zip(ours, runs, strict=True)),
            peak_mib=max((round(run.peak_bytes / 2**20) for run in runs if run.peak_bytes), default=None),
        )
        for name, runs in samples.items()
    ]


def writing(output: Path, *commands: Command) -> Trial:
    """A trial that removes the folder `output`, then times the commands, one after another."""
    return partial(_write, output, commands)


def checked_once(trial: Trial, check: Callable[[], None]) -> Trial:
    """For work too long to spend a round on warming up: the first run's outputs are checked, outside its time."""
    check_once = cache(check)

    def checked() -> Sample:
        sample = trial()
        check_once()
        return sample

    return checked


def timed(command: Command) -> Sample:
    stopwatch = Path(__file__).with_name("stopwatch.py")
    done = subprocess.run([sys.executable, "-I", "-S", stopwatch, *command], cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return Sample(**json.loads(done.stdout))


def _write(output: Path, commands: Sequence[Command]) -> Sample:
    if output.exists():
        shutil.rmtree(output)
    # So that no run pays for the writes or the deletions of the one before.
    subprocess.run(["sync", "--file-system", output.parent], check=True)
    steps = [timed(command) for command in commands]
    return Sample(sum(step.seconds for step in steps), max(step.peak_bytes or 0 for step in steps))

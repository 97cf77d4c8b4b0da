"""How many seeded faults validation catches, beside a gate that looks only at the model's output."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.figures import Format, FormatOption
from benchmarks.harness import ROOT, TinyOption
from enginebuild_api.planning.stages import Stage
from enginebuild_builder.system.mpirun import Launcher

_RANKS = 2
_LEAST_SHARE = 0.98
_TINY_CORRUPTIONS = 4
_STATIC_CHECKS = {"config", "files", "tokenizer", "weights", "scales"}


def gate(
    corruptions: Annotated[int, typer.Option(min=1, help="How many faults to make.")] = 360,
    seed: Annotated[int, typer.Option(min=0, help="Decides the models, the calibration rows and the faults.")] = 0,
    tiny: TinyOption = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Validate good quantized builds, and copies with one fault each. Fails on a false alarm or under 98% caught."""
    trials = _run(min(corruptions, _TINY_CORRUPTIONS) if tiny else corruptions, seed, tiny)
    good, bad = [trial for trial in trials if "fault" not in trial], [trial for trial in trials if "fault" in trial]
    kinds = {kind: [trial for trial in bad if trial["kind"] == kind] for kind in (trial["kind"] for trial in bad)}
    counts = {kind: _counts(some) for kind, some in (kinds | {"all": bad}).items()}
    refused, misses = [trial for trial in good if not trial["passed"]], [trial for trial in bad if trial["passed"]]
    if output is Format.JSON:
        print(json.dumps({"goodBuilds": len(good), "refused": refused, "faults": counts, "misses": misses}, indent=2))
    else:
        print(f"{'Fault':<20}{'Made':>6}{'Caught':>8}{'By output checks alone':>24}")
        for kind, count in counts.items():
            print(f"{kind:<20}{count['made']:>6}{count['caught']:>8}{count['caughtByOutput']:>24}")
        print(f"Good builds refused: {len(refused)} of {len(good)}", *map(_line, refused), sep="\n  ")
        print(f"Misses: {len(misses)}", *map(_line, misses), sep="\n  ")
    if refused or counts["all"]["caught"] < _LEAST_SHARE * len(bad):
        raise typer.Exit(1)


def _run(corruptions: int, seed: int, tiny: bool) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, arguments = Path(scratch), [scratch, str(corruptions), str(seed), "tiny" if tiny else "full"]
        program = [sys.executable, "-m", "mpi4py", "-m", "benchmarks.gate_trials", *arguments]
        stage = Stage(name="gate", ranks=_RANKS, argv=["env", "-C", str(ROOT), *program], writes=scratch)
        if Launcher(_RANKS).run(stage, folder / "log", print) != 0:
            sys.exit((folder / "log").read_text()[-4000:])
        trials: list[dict[str, Any]] = json.loads((folder / "trials.json").read_text())
    return trials


def _counts(trials: list[dict[str, Any]]) -> dict[str, int]:
    return {
        "made": len(trials),
        "caught": sum(not trial["passed"] for trial in trials),
        "caughtByOutput": sum(bool(trial["failed"].keys() - _STATIC_CHECKS) for trial in trials),
    }


def _line(trial: dict[str, Any]) -> str:
    return f"{trial['build']}: {trial.get('fault') or trial['failed']}"

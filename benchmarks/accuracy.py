"""How much our four-bit formats and `format: auto` lose on real models, beside llm-compressor's recipes."""

import shutil
from pathlib import Path
from typing import Annotated

import typer
from huggingface_hub import snapshot_download

from benchmarks import harness
from benchmarks.accuracy_cases import AUTO, BUDGET_SHARE, CASES, PLAIN, REPOS, ROWS, Model, is_peers
from benchmarks.accuracy_figures import HEADER, Scored, report_of, results_of, rows_of
from benchmarks.accuracy_runs import Runs
from benchmarks.figures import Format, FormatOption, Report
from benchmarks.gate_builds import write_tiny_model
from benchmarks.harness import FolderOption, TinyOption
from enginebuild_builder.system.files import write_atomically

ResultsOption = Annotated[
    Path | None,
    typer.Option(exists=True, file_okay=False, help="Where to update accuracy.json after each run. Other cases stay."),
]


def accuracy(
    model: Annotated[list[Model] | None, typer.Option(help="Run only these. Without it, the real ones.")] = None,
    case: Annotated[list[str] | None, typer.Option(help="Run only these, such as nvfp4 or int4/awq.")] = None,
    peer: Annotated[bool, typer.Option(help="Run llm-compressor, which takes hours on two cores.")] = True,
    results: ResultsOption = None,
    tiny: TinyOption = False,
    folder: FolderOption = harness.DEFAULT_FOLDER,
    output: FormatOption = Format.TEXT,
) -> None:
    """Quantize real models on the CPU, and score them on text unlike the calibration rows."""
    file, models = results and results / "accuracy.json", [Model.TINY] if tiny else model or list(REPOS)
    if unknown := set(case or ()).difference(*(CASES[each] for each in models)):
        raise typer.BadParameter(f"these models have no case {min(unknown)}", param_hint="--case")
    found: dict[Model, dict[str, Scored]] = {}

    def known() -> dict[Model, dict[str, Scored]]:
        """Another run may have added to the file."""
        stored = results_of(Report.model_validate_json(file.read_bytes())) if file and file.exists() else {}
        return stored | {each: stored.get(each, {}) | cases for each, cases in found.items()}

    for each in models:
        with harness.scratch(folder) as work:
            _write_model(each, work / "model")
            runs, cases = Runs(work, ROWS[each]), found.setdefault(each, {})
            for name in (name for name in CASES[each] if name in (case or [name]) and (peer or not is_peers(name))):
                budget = None
                if name == AUTO:
                    cases[PLAIN] = known()[each].get(PLAIN) or runs.ours(PLAIN, None)
                    budget = BUDGET_SHARE * cases[PLAIN].kl
                cases[name] = runs.peer(name) if is_peers(name) else runs.ours(name, budget)
                if file:
                    write_atomically(file, report_of(known()).model_dump_json(indent=2) + "\n")
    report = report_of(known())
    report.show_rows(HEADER, rows_of(report), output)


def _write_model(model: Model, folder: Path) -> None:
    if model is Model.TINY:
        write_tiny_model(folder, "llama", 0, steps=20)
        return
    patterns = ["*.json", "*.safetensors", "*.txt"]
    shutil.copytree(snapshot_download(REPOS[model], allow_patterns=patterns, ignore_patterns=["*/*"]), folder)

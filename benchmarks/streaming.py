"""Validated builds of dense models and of experts, beside llm-compressor, which validates nothing."""

import sys
import traceback
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import harness
from benchmarks.figures import Format, FormatOption, Report
from benchmarks.harness import FolderOption, TinyOption
from benchmarks.llama_8b import SamplesOption
from benchmarks.streaming_cases import TIME_LIMITS, Case
from benchmarks.streaming_figures import HEADER, Measured, Run, cases_of, report_of, rows_of
from benchmarks.streaming_runs import Runs
from enginebuild_builder.system.files import write_atomically
from enginebuild_builder.system.machine import visible_gpus

ResultsOption = Annotated[
    Path | None,
    typer.Option(exists=True, file_okay=False, help="Where to update streaming.json after each run. Other cases stay."),
]


def streaming(
    case: Annotated[list[Case] | None, typer.Option(help="Run only these. Without it, all.")] = None,
    peer: Annotated[bool, typer.Option(help="Run llm-compressor on dense, experts and dense-nvfp4.")] = True,
    peer_batch: Annotated[int, typer.Option(min=1, help="Rows in each of the peer's batches. Its default is 1.")] = 1,
    samples: SamplesOption = 512,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds after which a run is stopped, and has failed.")] = 600,
    results: ResultsOption = None,
    tiny: TinyOption = False,
    folder: FolderOption = harness.DEFAULT_FOLDER,
    output: FormatOption = Format.TEXT,
) -> None:
    """Quantize and validate models of published shapes. Without a GPU, the size is always tiny."""
    gpu = next((gpu.product for gpu in visible_gpus()), None)
    tiny = tiny or not gpu
    runs = Runs(gpu, tiny, 4 if tiny else samples, peer_batch, timeout)
    file, chosen = results and results / "streaming.json", case or list(Case)
    cases = cases_of(Report.model_validate_json(file.read_bytes())) if file and file.exists() else {}

    def save() -> None:
        if file:
            write_atomically(file, report_of(cases).model_dump_json(indent=2) + "\n")

    for each in chosen:
        cases[each] = measured = Measured(settings=vars(runs), ours=Run(error="It did not finish."))
        try:
            with harness.scratch(folder) as work:
                with runs.warming_up(peer) if each is chosen[0] else nullcontext():
                    runs.write_inputs(each, work)
                measured.ours = runs.ours(each, work)
                save()
                if peer and each in TIME_LIMITS:
                    measured.peer = _with_equal_work(runs.peer(each, work), measured.ours)
        except Exception:  # A case that breaks must not cost the others their figures.
            traceback.print_exc()
            measured.ours.error = measured.ours.error or traceback.format_exc()
        save()
        print(*map("  ".join, rows_of(report_of({each: measured}))), sep="\n", file=sys.stderr)
    report = report_of(cases)
    report.show_rows(HEADER, rows_of(report), output)
    failed = [(each, run) for each in chosen for run in (cases[each].ours, cases[each].peer) if run and run.error]
    for each, run in failed:
        print(f"{each.label} failed: {run.error}", file=sys.stderr)
    raise typer.Exit(1 if failed else 0)


def _with_equal_work(peer: Run, ours: Run) -> Run:
    if not (peer.error or ours.error) and peer.quantized_bytes != ours.quantized_bytes:
        peer.error = (
            f"llm-compressor wrote {peer.quantized_bytes:,} quantized bytes, and we wrote {ours.quantized_bytes:,}."
        )
    return peer

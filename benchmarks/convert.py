"""The convert stage beside `cp` and ModelOpt's exporter, each until its files are on disk."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import harness
from benchmarks.convert_check import check_shards, check_stage
from benchmarks.convert_stage import write_job
from benchmarks.figures import Format, FormatOption, Report, memory_target, time_target
from benchmarks.harness import FolderOption, RepeatsOption, TinyOption, Trial
from benchmarks.models import LayersOption, write_llama
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.hf_folder import SINGLE_NAME
from enginebuild_builder.checkpoint.rank_layout import shard_name


def convert(
    layers: LayersOption = 16,
    tensor: Annotated[int, typer.Option(min=1, help="Tensor-parallel ranks.")] = 2,
    cast: Annotated[bool, typer.Option("--cast", help="Write float16. The source is bfloat16.")] = False,
    modelopt: Annotated[bool, typer.Option("--modelopt", help="Add ModelOpt's exporter as a peer.")] = False,
    repeats: RepeatsOption = 5,
    tiny: TinyOption = False,
    folder: FolderOption = harness.DEFAULT_FOLDER,
    output: FormatOption = Format.TEXT,
) -> None:
    """Convert a 3 GB bfloat16 Llama at TP2, beside cp."""
    with harness.scratch(folder) as work:
        source, exported = write_llama(work / "source", layers, tiny=tiny), work / "exported"
        job = write_job(source, work, "float16" if cast else "bfloat16", parallelism={"tensor": tensor})
        trials = {"enginebuild": converting(job), "cp": copying(source, work)}
        if modelopt:
            trials["modelopt"] = _exporter(job, exported)
        results = harness.compare(trials, repeats, lambda: _check(job, exported if modelopt else None))
        settings = {"bytes": (source / SINGLE_NAME).stat().st_size, "tensor": tensor, "dtype": job.dtype}
    targets = [time_target("Convert, beside cp", results[1], 1.3)]
    if modelopt:
        targets.append(time_target("Convert, beside ModelOpt's exporter", results[2], 0.5))
    targets.append(memory_target("Convert, largest process", results[0], 512))
    Report(benchmark="convert", settings=settings | {"repeats": repeats}, results=results, targets=targets).show(output)


def converting(job: Job) -> Trial:
    return harness.writing(Path(job.checkpoint_dir), [sys.executable, "-m", "benchmarks.convert_stage", job.path])


def copying(source: Path, work: Path) -> Trial:
    copy = work / "copy"
    return harness.writing(copy, ["cp", "-r", "--reflink=never", source, copy], ["sync", copy / SINGLE_NAME])


def _exporter(job: Job, target: Path) -> Trial:
    tensor = job.spec.parallelism.tensor
    case = {"source": job.source_dir, "target": str(target), "dtype": job.dtype, "tensor": tensor, "pipeline": 1}
    export = ["./dev", "exec-compat", "python", "benchmarks/modelopt_export.py", json.dumps(case)]
    return harness.writing(target, export, ["sync", *(target / shard_name(shard) for shard in range(tensor))])


def _check(job: Job, exported: Path | None) -> None:
    check_stage(job)
    if exported:
        check_shards(job, exported)

"""Quantized builds through `enginebuild run`, with their time and memory, and FP8 beside plain ModelOpt."""

import json
import shutil
import subprocess
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from benchmarks import harness
from benchmarks.figures import Format, FormatOption, this_machine
from benchmarks.harness import FolderOption, TinyOption
from benchmarks.llama_8b import (
    VOLUME,
    LayersOption,
    SamplesOption,
    Workload,
    largest_scale_difference,
    modelopt_command,
    run_command,
)
from benchmarks.peaks import Peaks, Watched, watch
from enginebuild_api.planning.memory import estimate_memory
from enginebuild_api.protocol import workspace
from enginebuild_api.protocol.job import JOB_NAME, Job

_TRAINING_STEPS = 400


class Case(StrEnum):
    FP8 = "fp8"
    AWQ = "int4_awq"
    FP8_CAPPED = "fp8-capped"
    AWQ_CAPPED = "int4_awq-capped"
    TRAINED = "trained"


def quantize(
    case: Annotated[list[Case] | None, typer.Option(help="Run only these. Without it, all.")] = None,
    layers: LayersOption = 32,
    samples: SamplesOption = 512,
    cap: Annotated[int, typer.Option(min=1, help="gpu.memoryLimitGiB of the capped cases.")] = 12,
    modelopt: Annotated[bool, typer.Option("--modelopt", help="Add plain ModelOpt as FP8's peer.")] = False,
    tiny: TinyOption = False,
    folder: FolderOption = harness.DEFAULT_FOLDER,
    output: FormatOption = Format.TEXT,
) -> None:
    """Quantize and validate a Llama of 8B's shape. Without a GPU, the size is always tiny."""
    results: list[dict[str, Any]] = []
    with harness.scratch(folder) as work:
        workload = Workload(work, layers, samples, tiny)
        for each in case or Case:
            (name, _, capped), shown = each.partition("-"), len(results)
            spec = workload.spec(name)
            if capped:
                spec["gpu"]["memoryLimitGiB"] = cap
            if each is Case.TRAINED:
                spec |= _trained(work, 1 if workload.tiny else _TRAINING_STEPS, "cuda" if workload.gpu else "cpu")
            result, job, artifact = _build(work, spec)
            results.append({"name": each.value, **result})
            if modelopt and name == "fp8" and artifact:
                results.append(_peer(work, job, artifact))
                modelopt = False
            # A long run that is cut short still leaves its figures.
            print(json.dumps(results[shown:]), file=sys.stderr)
            for stored in (workspace.ARTIFACTS, workspace.STAGING, workspace.REFERENCES, workspace.RUNS):
                shutil.rmtree(work / "workspace" / stored, ignore_errors=True)
    settings = workload.settings() | {"capGiB": cap}
    if output is Format.JSON:
        report = {"benchmark": "quantize", "settings": settings, "machine": this_machine(), "results": results}
        print(json.dumps(report, indent=2))
    else:
        _show(settings, results)
    if any(result.get("ready") is False for result in results):
        raise typer.Exit(1)


def _trained(work: Path, steps: int, device: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.small_llama", str(work / "trained"), str(steps), device]
    subprocess.run(command, cwd=harness.ROOT, stdout=sys.stderr, check=True)
    return {
        "model": {"volume": {"claimName": VOLUME, "path": "trained"}},
        "output": "TensorRTCheckpoint",
        "parallelism": {"tensor": 2},
        "quantization": {"format": "fp8", "kvCache": "fp8", "calibration": {"samples": 16}},
    }


def _build(work: Path, spec: dict[str, Any]) -> tuple[dict[str, Any], Job, Path | None]:
    watched = watch(run_command(work, spec), gpu="product" in spec["gpu"])
    status = json.loads(watched.printed)["status"]
    ready = next(condition for condition in status["conditions"] if condition["type"] == "Ready")
    jobs = list((work / "workspace" / workspace.RUNS).glob(f"*/{JOB_NAME}"))
    if not jobs:
        raise RuntimeError(ready["message"])
    job = Job.model_validate_json(jobs[0].read_bytes())
    result = {
        "ready": ready["status"] == "True",
        "message": ready["message"],
        **_figures(watched, status["metrics"]["stageSeconds"]),
        "estimates": estimate_memory(job.spec, job.shape).dump(),
        "checks": status.get("validation", {}).get("checks", []),
    }
    return result, job, work / "workspace" / status["artifact"]["path"] if result["ready"] else None


def _peer(work: Path, job: Job, ours: Path) -> dict[str, Any]:
    exported = work / "exported"
    watched = watch(modelopt_command(job, exported), bool(job.spec.gpus))
    worst = largest_scale_difference(ours, exported)
    shutil.rmtree(exported, ignore_errors=True)
    watched.peaks = {"convert": watched.peaks[""]}
    return {"name": "modelopt fp8", **_figures(watched, {"convert": watched.seconds}), "largestScaleDifference": worst}


def _figures(watched: Watched, stage_seconds: dict[str, float]) -> dict[str, Any]:
    return {
        "seconds": round(watched.seconds, 1),
        "stageSeconds": stage_seconds,
        "peakBytes": {stage: vars(watched.peaks.get(stage, Peaks())) for stage in ("convert", "validate")},
    }


def _show(settings: dict[str, Any], results: list[dict[str, Any]]) -> None:
    print(f"quantize: {', '.join(f'{key} {value}' for key, value in settings.items())}")
    table = Table("", "Stage", "Seconds", "Host GiB", "With mapped files", "GPU GiB", box=None)
    for result in results:
        for stage, peaks in result["peakBytes"].items():
            if stage in result["stageSeconds"]:
                sizes = (f"{size / 2**30:.1f}" for size in peaks.values())
                table.add_row(result["name"], stage, f"{result['stageSeconds'][stage]:.1f}", *sizes)
    Console().print(table)
    for result in results:
        if result.get("ready") is False:
            print(f"{result['name']} failed: {result['message']}")

"""Quantized builds through `enginebuild run`, with their time and memory, and FP8 beside plain ModelOpt."""

import json
import random
import shutil
import subprocess
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from safetensors import safe_open

from benchmarks import harness
from benchmarks.figures import Format, FormatOption, this_machine
from benchmarks.harness import FolderOption, TinyOption
from benchmarks.peaks import Peaks, Watched, watch
from enginebuild_api import workspace
from enginebuild_api.job import JOB_NAME, Job
from enginebuild_api.memory import estimate_memory
from enginebuild_builder.data.default_text import default_rows
from enginebuild_builder.machine import visible_gpus

_LLAMA = {"architectures": ["LlamaForCausalLM"], "torch_dtype": "bfloat16", "max_position_embeddings": 8192}
_SIZES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "vocab_size")
_LLAMA_8B, _TINY = (4096, 14336, 32, 8, 128256), (256, 256, 8, 4, 320)
_TRAINING_STEPS = 400
# Scales from the same tokens differ only by the rounding of bfloat16.
_SCALE_TOLERANCE = 0.02


class Case(StrEnum):
    FP8 = "fp8"
    AWQ = "int4_awq"
    FP8_CAPPED = "fp8-capped"
    AWQ_CAPPED = "int4_awq-capped"
    TRAINED = "trained"


def quantize(
    case: Annotated[list[Case] | None, typer.Option(help="Run only these. Without it, all.")] = None,
    layers: Annotated[int, typer.Option(min=1, help="The model has 2.1 GB, and 0.44 GB for each layer.")] = 32,
    samples: Annotated[int, typer.Option(min=1, help="Calibration rows, each of 512 tokens.")] = 512,
    cap: Annotated[int, typer.Option(min=1, help="gpu.memoryLimitGiB of the capped cases.")] = 12,
    modelopt: Annotated[bool, typer.Option("--modelopt", help="Add plain ModelOpt as FP8's peer.")] = False,
    tiny: TinyOption = False,
    folder: FolderOption = harness.DEFAULT_FOLDER,
    output: FormatOption = Format.TEXT,
) -> None:
    """Quantize and validate a Llama of 8B's shape. Without a GPU, the size is always tiny."""
    gpus = visible_gpus()
    if tiny := tiny or not gpus:
        layers, samples = 2, 4
    config = _LLAMA | dict(zip(_SIZES, _TINY if tiny else _LLAMA_8B, strict=True)) | {"num_hidden_layers": layers}
    gpu = {"product": gpus[0].product} if gpus else {}
    results: list[dict[str, Any]] = []
    with harness.scratch(folder) as work:
        calibration = _calibration(work, samples)
        for each in case or Case:
            (name, _, capped), shown = each.partition("-"), len(results)
            spec = {
                "model": {"config": config},
                "output": "PyTorchCheckpoint",
                "quantization": {"format": name, "calibration": calibration},
                "gpu": gpu | {"memoryLimitGiB": cap} if capped else gpu,
            }
            if each is Case.TRAINED:
                spec |= _trained(work, 1 if tiny else _TRAINING_STEPS, "cuda" if gpus else "cpu")
            result, job, artifact = _build(work, spec)
            results.append({"name": each.value, **result})
            if modelopt and name == "fp8" and artifact:
                results.append(_peer(work, job, artifact))
                modelopt = False
            # A long run that is cut short still leaves its figures.
            print(json.dumps(results[shown:]), file=sys.stderr)
            for stored in (workspace.ARTIFACTS, workspace.STAGING, workspace.REFERENCES, workspace.RUNS):
                shutil.rmtree(work / "workspace" / stored, ignore_errors=True)
    settings = {"layers": layers, "samples": samples, "tiny": tiny, "capGiB": cap, "gpu": gpu.get("product")}
    if output is Format.JSON:
        report = {"benchmark": "quantize", "settings": settings, "machine": this_machine(), "results": results}
        print(json.dumps(report, indent=2))
    else:
        _show(settings, results)
    if any(result.get("ready") is False for result in results):
        raise typer.Exit(1)


def _calibration(work: Path, samples: int) -> dict[str, Any]:
    """The default text has too few rows, so these are its words in random order."""
    words, generator = " ".join(row.text for row in default_rows()).split(), random.Random(0)
    rows = (json.dumps({"text": " ".join(generator.choices(words, k=200))}) for _ in range(2 * samples))
    (work / "rows.jsonl").write_text("\n".join(rows))
    return {"samples": samples, "maxLength": 512, "dataset": {"volume": {"claimName": "work", "path": "rows.jsonl"}}}


def _trained(work: Path, steps: int, device: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.small_llama", str(work / "trained"), str(steps), device]
    subprocess.run(command, cwd=harness.ROOT, stdout=sys.stderr, check=True)
    return {
        "model": {"volume": {"claimName": "work", "path": "trained"}},
        "output": "TensorRTCheckpoint",
        "parallelism": {"tensor": 2},
        "quantization": {"format": "fp8", "kvCache": "fp8", "calibration": {"samples": 16}},
    }


def _build(work: Path, spec: dict[str, Any]) -> tuple[dict[str, Any], Job, Path | None]:
    resource = {"apiVersion": "enginebuild.dev/v1alpha1", "kind": "EngineBuild", "metadata": {"name": "bench"}}
    (work / "build.json").write_text(json.dumps(resource | {"spec": spec}))
    options = ["-f", f"{work}/build.json", "--workspace", f"{work}/workspace", "--volume", f"work={work}", "-o", "json"]
    watched = watch([sys.executable, "-m", "enginebuild_cli", "run", *options], gpu="product" in spec["gpu"])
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
    watched = watch([sys.executable, "-m", "benchmarks.modelopt_quantize", job.path, exported], bool(job.spec.gpus))
    mine, theirs = _scales(ours), _scales(exported)
    shutil.rmtree(exported, ignore_errors=True)
    if mine.keys() != theirs.keys():
        raise RuntimeError("ModelOpt's checkpoint has other scales than ours.")
    if (worst := max(abs(mine[name] / theirs[name] - 1) for name in mine)) > _SCALE_TOLERANCE:
        raise RuntimeError(f"A scale differs from ModelOpt's by {worst:.1%}.")
    watched.peaks = {"quantize": watched.peaks[""]}
    return {"name": "modelopt fp8", **_figures(watched, {"convert": watched.seconds}), "largestScaleDifference": worst}


def _scales(folder: Path) -> dict[str, float]:
    files: list[Any] = [safe_open(path, "numpy") for path in folder.glob("*.safetensors")]
    return {name: float(file.get_tensor(name)) for file in files for name in file.keys() if name.endswith("_scale")}  # noqa: SIM118


def _figures(watched: Watched, stage_seconds: dict[str, float]) -> dict[str, Any]:
    stages = {"convert": "quantize", "validate": "validate"}
    return {
        "seconds": round(watched.seconds, 1),
        "stageSeconds": stage_seconds,
        "peakBytes": {stage: vars(watched.peaks.get(module, Peaks())) for stage, module in stages.items()},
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

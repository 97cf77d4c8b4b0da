"""The gate benchmark's MPI program, on two ranks: `python -m benchmarks.gate_trials FOLDER CORRUPTIONS SEED SIZE`."""

import json
import shutil
import sys
from collections.abc import Iterator
from itertools import cycle, islice, product
from pathlib import Path
from random import Random
from typing import Any

from mpi4py import MPI

from enginebuild_api.protocol.job import Job
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.validate.gate import validate

# A model's family, its steps of training, and its calibration's rows and tokens.
_MODELS = (("llama", 150, 16, 128), ("qwen2", 150, 64, 256), ("llama", 0, 32, 128), ("qwen3_moe", 150, 16, 128))
_FORMATS = (
    *(("fp8", "fp8"), ("int8_sq", "int8"), ("int8_wo", "int8"), ("int4_wo", "none")),
    *(("int4_awq", "fp8"), ("w4a8_awq", "fp8"), ("nvfp4", "fp8")),
)
_LAYOUTS: dict[str, tuple[dict[str, int], ...]] = {
    "PyTorchCheckpoint": ({}, {}, {"tensor": 2}),
    "TensorRTCheckpoint": ({"tensor": 2}, {"pipeline": 2}, {}),
}

_EXPERTS: dict[str, Any] = {
    "head_dim": 64,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 128,
    "norm_topk_prob": True,
}
_MIXED, _MIXTURE = "mixed", {"format": "nvfp4", "overrides": [{"modules": ["*.self_attn"], "format": "fp8"}]}
# A format, that of the KV cache, the output and the parallelism.
_Build = tuple[str, str, str, dict[str, int]]
_EXPERT_BUILDS: tuple[_Build, ...] = (
    ("fp8", "fp8", "PyTorchCheckpoint", {}),
    ("fp8_block", "none", "PyTorchCheckpoint", {}),
    ("nvfp4", "none", "PyTorchCheckpoint", {"tensor": 2}),
    ("w4a8_awq", "none", "PyTorchCheckpoint", {}),
    ("fp8", "fp8", "TensorRTCheckpoint", {"tensor": 2, "moeExpert": 2}),
    ("int4_awq", "none", "TensorRTCheckpoint", {}),
    ("int8_wo", "none", "TensorRTCheckpoint", {"tensor": 2}),
    (_MIXED, "none", "PyTorchCheckpoint", {}),
)

# What is validated, and how it is described.
Trial = tuple[Job, dict[str, Any]]


def trials(folder: Path, corruptions: int, seed: int, tiny: bool) -> Iterator[Trial]:
    """For rank 0: each good build, and then copies of them with one fault each."""
    from benchmarks.corruptions import CORRUPTIONS

    good = list(islice(_good_builds(folder, seed), len(_LAYOUTS) if tiny else None))
    yield from good
    random, copy = Random(seed), folder / "damaged"
    for _, kind in zip(range(corruptions), cycle(CORRUPTIONS)):
        fault = None
        while not fault:
            job, about = random.choice(good)
            shutil.rmtree(copy, ignore_errors=True)
            fault = CORRUPTIONS[kind](shutil.copytree(Path(job.artifact_dir), copy), random)
        yield job.replace(artifact_dir=str(copy)), about | {"kind": kind, "fault": fault}


def _good_builds(folder: Path, seed: int) -> Iterator[Trial]:
    from benchmarks.gate_builds import build_here, write_tiny_model

    for number, (family, steps, samples, length) in enumerate(_MODELS):
        experts = _EXPERTS if family == "qwen3_moe" else {}
        source = write_tiny_model(folder / f"model{number}", family, seed + number, steps, **experts)
        calibration = {"samples": samples, "maxLength": length, "seed": seed + number}
        for name, cache, output, layout in _EXPERT_BUILDS if experts else _dense_builds(number):
            quantization: dict[str, Any] = {"format": name, "kvCache": cache, "calibration": calibration}
            quantization |= _MIXTURE if name == _MIXED else {}
            job = build_here(source, folder / "workspace", output=output, parallelism=layout, quantization=quantization)
            model = f"{'trained' if steps else 'untrained'} {family}"
            yield job, {"build": f"{model}, {name}, KV {cache}, {output}, {job.spec.parallelism.layout}"}


def _dense_builds(number: int) -> Iterator[_Build]:
    for (name, cache), (output, layouts) in product(_FORMATS, _LAYOUTS.items()):
        # A PyTorchCheckpoint has no INT8 activations or KV cache.
        if (name, output) != ("int8_sq", "PyTorchCheckpoint"):
            yield name, "none" if (cache, output) == ("int8", "PyTorchCheckpoint") else cache, output, layouts[number]
    yield _MIXED, "fp8", "PyTorchCheckpoint", _LAYOUTS["PyTorchCheckpoint"][number]


def main(folder: Path, corruptions: int, seed: int, tiny: bool) -> None:
    world, alone, results = Group(MPI.COMM_WORLD.Dup()), Group(MPI.COMM_SELF), []
    pending = trials(folder, corruptions, seed, tiny) if world.rank == 0 else iter(())
    while trial := world.broadcast(next(pending, ())):
        job, about = trial
        if world.rank < job.spec.ranks:
            result = validate(job, world if job.spec.ranks > 1 else alone, lambda _: None).validation
            if result:
                failed = {check.name: check.message for check in result.checks if check.result == "Failed"}
                results.append(about | {"passed": result.result == "Passed", "failed": failed})
    if world.rank == 0:
        (folder / "trials.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), tiny=sys.argv[4] == "tiny")

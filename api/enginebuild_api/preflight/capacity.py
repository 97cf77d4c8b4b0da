"""Whether the build fits. Only what certainly cannot is an error: the quantized weights alone."""

from collections.abc import Iterator
from itertools import chain

from enginebuild_api.errors import Reason
from enginebuild_api.hardware.gpus import GIB, GpuModel
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.memory import estimate_memory, least_server_bytes, size_text, streaming
from enginebuild_api.preflight.engine_args import extra_options
from enginebuild_api.preflight.findings import Finding, Fix, Rule, setting
from enginebuild_api.preflight.fixes import larger_layouts, other_gpus, smaller_formats
from enginebuild_api.resources.spec import EngineBuildSpec

GPU_MEMORY = Rule(
    "gpu-memory",
    "spec.gpu.product",
    "certain",
    "An engine's rank fits the GPU. It warns when it comes close, and for a checkpoint that its server cannot hold.",
    Reason.GPU_OUT_OF_MEMORY,
)
CALIBRATION_MEMORY = Rule(
    "calibration-memory",
    "spec.quantization",
    "certain",
    "For a PyTorchCheckpoint, a layer and the tensors outside the layers fit the GPU. It warns when streaming may not.",
    Reason.GPU_OUT_OF_MEMORY,
)
DISK = Rule(
    "disk",
    "spec.workspace",
    "certain",
    "The workspace has room for what is still to be downloaded and written. Only prepare checks this.",
    Reason.STORAGE_FULL,
)

# CUDA sees less than the data sheet's size, and allocations fragment.
_USABLE = 0.9
# The estimate of what is written is good to well within this.
_DISK_MARGIN = 0.1
_ON_CPU = Fix("Remove gpu, to make a checkpoint on CPU.", {"gpu": None})


def check_gpu_memory(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    gpu, shape = facts.gpu(spec.gpu.product), facts.shape
    if gpu is None:
        return
    yield from (_check_rank if spec.has_rank_files else _check_server)(spec, shape, gpu)
    yield from _check_streaming(spec, shape, gpu)


def _check_server(spec: EngineBuildSpec, shape: ModelShape, gpu: GpuModel) -> Iterator[Finding]:
    if (weights := least_server_bytes(spec, shape, gpu)) > _USABLE * gpu.memory_bytes:
        least = "at least " * spec.quantization.is_auto
        yield GPU_MEMORY.finding(
            f"The build does not need the model to fit, but a server at {spec.parallelism.layout} would hold "
            f"{least}{size_text(weights)} of weights on each GPU, and {_has(gpu)}.",
            "Serve it on more GPUs.",
            fixes=larger_layouts(spec, shape),
            warn=True,
        )


def _check_rank(spec: EngineBuildSpec, shape: ModelShape, gpu: GpuModel) -> Iterator[Finding]:
    estimate, has = estimate_memory(spec, shape), _has(gpu)
    weights, engine = estimate.weights_bytes, spec.is_engine
    fixes = chain(larger_layouts(spec, shape), smaller_formats(spec), other_gpus())
    request_cache = (estimate.kv_cache_bytes or 0) // spec.limits.max_batch_size
    working = (estimate.scratch_bytes or 0) + request_cache
    if weights > gpu.memory_bytes:
        # A checkpoint is not loaded whole here, and may be meant for another GPU.
        message = f"Each rank's weights take {size_text(weights)}, and {has}."
        yield GPU_MEMORY.finding(message, fixes=fixes, warn=not engine or "weight_streaming" in extra_options(spec))
    elif weights + working > _USABLE * gpu.memory_bytes:
        parts = f"{size_text(weights)} of weights"
        if engine:
            parts += f", {size_text(working - request_cache)} of scratch and {size_text(request_cache)} of KV cache"
        by_limits = working > weights
        yield GPU_MEMORY.finding(
            f"Each rank needs about {parts}, and {has}. It may run out.",
            fixes=chain(_smaller_limits(spec, shape) if by_limits else (), fixes),
            warn=True,
        )


def _check_streaming(spec: EngineBuildSpec, shape: ModelShape, gpu: GpuModel) -> Iterator[Finding]:
    room, has = gpu.memory_bytes, _has(gpu)
    if (limit := spec.gpu.memory_limit_gib) and limit * GIB < room:
        room, has = limit * GIB, f"gpu.memoryLimitGiB is {limit}"
    if (streamed := streaming(spec, shape)) and streamed.peak > _USABLE * room:
        on_cpu = [] if spec.is_engine else [_ON_CPU]
        yield CALIBRATION_MEMORY.finding(
            f"Going through the model a layer at a time takes about {size_text(streamed.peak)} on a GPU, and {has}.",
            "Use a GPU with more memory, or remove gpu.product to make a checkpoint on CPU.",
            fixes=chain([setting("gpu.memoryLimitGiB", None)], other_gpus(), on_cpu),
            field="" if spec.quantization.enabled else "spec.validation",
            warn=spec.has_rank_files or streamed.least <= room,
        )


def check_disk(download: int, written: int, free: int) -> Iterator[Finding]:
    """`download` is exact, and `written` an estimate."""
    if download + written * (1 + _DISK_MARGIN) > free:
        yield DISK.finding(
            f"The build has {size_text(download)} to download and about {size_text(written)} to write, and the "
            f"workspace has {size_text(free)} free.",
            f"Enlarge the volume by {size_text(download + written * (1 + _DISK_MARGIN) - free)}, or free that much "
            "with `enginebuild cache prune`.",
            warn=download + written * (1 - _DISK_MARGIN) <= free,
        )


def _has(gpu: GpuModel) -> str:
    return f"{gpu.product} has {size_text(gpu.memory_bytes)}"


def _smaller_limits(spec: EngineBuildSpec, shape: ModelShape) -> Iterator[Fix]:
    limits = spec.limits.explicit(shape.max_positions)
    for shift in range(1, limits.max_batch_size.bit_length()):
        yield setting("limits.maxBatchSize", limits.max_batch_size >> shift)
    for shift in range(1, (limits.max_seq_len // 256).bit_length()):
        length = limits.max_seq_len >> shift
        patch = {"limits": {"maxSeqLen": length, "maxInputLen": None, "maxNumTokens": None}}
        yield Fix(f"Set limits.maxSeqLen to {length}, without maxInputLen and maxNumTokens.", patch)

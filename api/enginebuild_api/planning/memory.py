"""Estimates of the memory and disk that a build needs. docs/preflight.md compares them with measured peaks."""

import math

from enginebuild_api.formats import FORMATS, Format
from enginebuild_api.hardware.gpus import GIB, GpuModel, look_up
from enginebuild_api.models.parameters import count_parameters, expert_weights
from enginebuild_api.models.rotary import table_rows
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.auto import auto_formats
from enginebuild_api.planning.dit import vae_bytes, working_bytes
from enginebuild_api.planning.mixture import chosen, placed
from enginebuild_api.planning.quantized import group_size, is_carried, rounded_at_build
from enginebuild_api.planning.stages import validation_starts_early
from enginebuild_api.planning.streaming import FLOAT32, SCORED_POSITIONS, Streaming
from enginebuild_api.resources.results import MemoryEstimate
from enginebuild_api.resources.spec import EngineBuildSpec, Output
from enginebuild_api.resources.spec.quantization import Quantization

MIB = 1 << 20


# What a process holds before it touches a weight.
_DRIVER = 100 * MIB
_STREAMING_RANK = 90 * MIB
_TORCH_RANK = 260 * MIB
# With ModelOpt.
_TRANSFORMERS = 360 * MIB
_CUDA_RANK = 2 * GIB
_TENSORRT_RANK = 4 * GIB
_CUDA_CONTEXT = 3 * GIB // 4
_MPI_SEGMENT = 16 * MIB
_NCCL_BUFFERS = 256 * MIB
# For each token of the vocabulary: validation's positions, twice in float16.
_SCORED_BYTES = SCORED_POSITIONS * 4
# The reference runtime keeps a float32 copy of a shard up to this size.
_WIDENED_UP_TO = GIB
_PINNED_BUFFERS = 256 * MIB
# Five files of 512 MiB that wait to be written.
_FILES_IN_FLIGHT = 5 * 512 * MIB


def estimate_memory(spec: EngineBuildSpec, shape: ModelShape) -> MemoryEstimate:
    shards = shard_bytes(spec, shape)
    weights, engine = max(shards), spec.is_text_engine
    request_cache = _request_cache_bytes(spec, shape) if engine else 0
    scratch = _scratch_bytes(spec, shape) if engine else 0
    held = weights + scratch + request_cache if spec.has_rank_files else 0
    if streamed := streaming(spec, shape):
        beside = 0 if spec.validation.skip or not spec.has_rank_files else weights + streamed.beside_shard
        held = max(held, beside, streamed.peak)
    gpu, host = held + _CUDA_CONTEXT, _host_bytes(spec, shape, weights)
    if dit := spec.diffusion:
        # Validation runs the whole source in float32.
        source = 4 * weights * spec.parallelism.tensor // (1 if spec.quantization.enabled else _dtype_bytes(spec))
        gpu += source + working_bytes(dit, spec.limits.max_batch_size, spec.parallelism.layout.world)
        host += source + vae_bytes(dit)
    shared = spec.ranks_per_pod * (_MPI_SEGMENT + _NCCL_BUFFERS * (spec.gpus > 1))
    return MemoryEstimate(
        weights_bytes=weights,
        kv_cache_bytes=request_cache * spec.limits.max_batch_size if engine else None,
        scratch_bytes=scratch if engine else None,
        gpu_bytes=gpu if spec.gpus else None,
        host_bytes=host + shared,
        shared_memory_bytes=shared,
        disk_bytes=source_bytes(shape) * (spec.model.volume is None and not spec.weightless)
        + sum(written_bytes(spec, shape))
        + candidate_bytes(spec, shape),
    )


def streaming(spec: EngineBuildSpec, shape: ModelShape) -> Streaming | None:
    """None where no stage goes through a text model's layers."""
    if spec.diffusion or spec.weightless or (spec.validation.skip and not spec.quantization.enabled):
        return None
    # On a CPU, GPTQ and the gate take the calibration rows through the model in float32.
    is_wide = not spec.gpus and (spec.uses_gptq or not spec.validation.skip)
    return Streaming(spec, shape, FLOAT32 if is_wide else _dtype_bytes(spec))


def estimate_text(estimate: MemoryEstimate) -> str:
    gpu = f"{size_text(estimate.gpu_bytes)} on each GPU, " if estimate.gpu_bytes else ""
    return (
        f"Needs about {gpu}{size_text(estimate.host_bytes)} of memory in each pod and "
        f"{size_text(estimate.disk_bytes)} of workspace. A rank's weights take {size_text(estimate.weights_bytes)}."
    )


def size_text(size: float) -> str:
    return f"{size / GIB:,.1f} GiB" if size >= GIB else f"{math.ceil(size / MIB)} MiB"


def source_bytes(shape: ModelShape) -> int:
    count, plain = count_parameters(shape), 4 if shape.dtype == "float32" else 2
    if not shape.quantized_with:
        return count.total * plain
    linear = (count.experts * (shape.expert_bits or 8) + (count.linear - count.experts) * (shape.linear_bits or 8)) / 8
    # The layers for multi-token prediction are taken to be stored as the others are.
    return int(linear * (1 + count.mtp / max(count.linear, 1))) + (count.small + count.outside_layers) * plain


def shard_bytes(spec: EngineBuildSpec, shape: ModelShape) -> list[int]:
    """The quantized weights of one rank in each pipeline stage. Modules that are left unquantized only add to it."""
    layout = spec.parallelism.layout
    if spec.output is Output.PYTORCH_CHECKPOINT:
        # As a server with this layout would share them.
        return [_whole_bytes(spec, shape) // layout.shards]
    count, plain, linear = count_parameters(shape), _dtype_bytes(spec), _linear_bytes(spec, shape)
    split = (count.query_and_output + count.mlp + count.experts) / layout.tensor
    split += count.key_and_value / min(layout.tensor, shape.kv_heads)
    layer = (split * linear + count.small * plain) / shape.layers
    table = count.embedding * plain / layout.tensor
    # The output layer is stored apart from the embedding even where the two are tied.
    tables = [(stage == 0) + (stage == layout.pipeline - 1) for stage in range(layout.pipeline)]
    return [int(layer * len(layout.layers_of(stage, shape.layers)) + table * n) for stage, n in enumerate(tables)]


def written_bytes(spec: EngineBuildSpec, shape: ModelShape) -> tuple[int, int]:
    """The checkpoint, and the engines. Context-parallel ranks share a shard, but each has an engine."""
    layout = spec.parallelism.layout
    if spec.output is Output.PYTORCH_CHECKPOINT:
        return 0 if spec.weightless else _whole_bytes(spec, shape), 0
    stored = spec.replace(quantization=Quantization()) if rounded_at_build(spec) else spec
    stored = stored.replace(output=Output.TENSORRT_CHECKPOINT)
    tables = layout.shards * 4 * table_rows(shape) * shape.head_size if shape.family.native else 0
    checkpoint = 0 if spec.weightless else layout.tensor * sum(shard_bytes(stored, shape)) + tables
    engines = layout.tensor * layout.context * sum(shard_bytes(spec, shape))
    return checkpoint, engines if spec.is_engine else 0


def candidate_bytes(spec: EngineBuildSpec, shape: ModelShape) -> int:
    """What format auto writes beside the artifact: a whole checkpoint in each format that it chooses among."""
    formats = auto_formats(spec, shape, look_up(spec.gpu.product)) if spec.quantization.is_auto else []
    return sum(_whole_bytes(spec, shape, each) for each in formats)


def least_server_bytes(spec: EngineBuildSpec, shape: ModelShape, gpu: GpuModel) -> int:
    """One rank's share of a PyTorchCheckpoint, if format auto chooses the smallest formats."""
    formats = auto_formats(spec, shape, gpu) if spec.quantization.is_auto else []
    return _whole_bytes(spec, shape, *formats) // spec.parallelism.layout.shards


def _whole_bytes(spec: EngineBuildSpec, shape: ModelShape, *choices: Format) -> int:
    if is_carried(spec, shape):
        return source_bytes(shape)
    count = count_parameters(shape)
    return int(count.linear * _linear_bytes(spec, shape, *choices) + (count.total - count.linear) * _dtype_bytes(spec))


def _linear_bytes(spec: EngineBuildSpec, shape: ModelShape, *choices: Format) -> float:
    """The mean for a weight. Modules that are left to auto take the smallest of `choices`, or else no format."""
    asked = spec.quantization
    if spec.has_rank_files or not asked.is_mixed:
        return _weight_bytes(spec, shape, asked.scheme)
    sizes = {each: _weight_bytes(spec, shape, each) for each in FORMATS.values()}
    total = 0.0
    for part, weights, formats in placed(asked, shape):
        unnamed = min(sizes[chosen(spec, shape, part, each)] for each in choices or [asked.scheme])
        total += weights * max(sizes[each] if each else unnamed for each in formats)
    return total / max(count_parameters(shape).linear, 1)


def _weight_bytes(spec: EngineBuildSpec, shape: ModelShape, scheme: Format) -> float:
    group = group_size(spec, shape, scheme)
    size = scheme.weights.bits / 8 if scheme.weights else _dtype_bytes(spec)
    # A group's scale is float32 in a checkpoint, and has the build's type in an engine.
    scale = 1 if scheme.scaling == "block" else 2 if spec.is_engine else 4
    return size + scale / group if group else size


def _dtype_bytes(spec: EngineBuildSpec) -> int:
    return 4 if spec.dtype == "float32" else 2


def _request_cache_bytes(spec: EngineBuildSpec, shape: ModelShape) -> int:
    """One rank's KV cache for one request of the greatest length."""
    if spec.build.kv_cache == "disabled":
        return 0
    layout, limits = spec.parallelism.layout, spec.limits.explicit(shape.max_positions)
    window = None if shape.mixed_windows else shape.sliding_window
    tokens = min(limits.max_seq_len, window or limits.max_seq_len) * limits.max_beam_width
    values = shape.latent_kv_size or 2 * shape.head_size * math.ceil(shape.kv_heads / (layout.tensor * layout.context))
    size = numbers.bits // 8 if (numbers := spec.quantization.kv_scheme.numbers) else _dtype_bytes(spec)
    return tokens * values * size * len(layout.layers_of(0, shape.layers))


def _scratch_bytes(spec: EngineBuildSpec, shape: ModelShape) -> int:
    """The activations of the largest step, for which TensorRT also needs room while it times kernels."""
    build, tensor, size = spec.build, spec.parallelism.tensor, _dtype_bytes(spec)
    limits = spec.limits.explicit(shape.max_positions)
    tokens = limits.step_tokens(packed=build.packs_input)
    width = shape.experts_per_token * shape.expert_size or shape.intermediate_size
    scratch = tokens * size * (4 * shape.hidden_size + 3 * width // tensor)
    if not build.fuses_attention or spec.dtype == "float32":
        # Unfused attention holds every score of a batch, in the model's type and in float32.
        scratch += limits.max_batch_size * math.ceil(shape.heads / tensor) * limits.max_input_len**2 * (size + 4)
    rows = tokens if build.logits.gather_context else limits.max_batch_size * limits.max_beam_width
    return scratch + rows * shape.vocab_size * (size + 4)


def _host_bytes(spec: EngineBuildSpec, shape: ModelShape, weights: int) -> int:
    """The largest stage in the pod of rank 0. Of files, it counts only the rank files that validation maps."""
    ranks, base = spec.ranks_per_pod, (_CUDA_RANK if spec.gpus else _TORCH_RANK) + _TRANSFORMERS
    streamed, streams = streaming(spec, shape), 0
    if streamed:
        streams = _PINNED_BUFFERS + streamed.waiting_on_host if spec.gpus else streamed.peak
    stages = [ranks * _STREAMING_RANK]
    if streamed and spec.quantization.enabled:
        waiting = (_TORCH_RANK + _TRANSFORMERS) * validation_starts_early(spec)
        stages.append(ranks * (base + streams + _unwritten_bytes(spec, shape) + waiting))
    elif spec.output is Output.PYTORCH_CHECKPOINT:
        stages.append(ranks * base)
    elif not shape.family.native:
        # These converters load the source whole.
        stages.append(ranks * base + max(ranks * weights, source_bytes(shape)))
    if spec.is_engine:
        # TensorRT holds the network's weights and the serialized engine at once.
        stages.append(ranks * (_TENSORRT_RANK + 2 * weights))
    if not spec.validation.skip:
        widened = 2 * weights if weights <= _WIDENED_UP_TO and not spec.gpus else 0
        logits = _SCORED_BYTES * shape.vocab_size * (shape.task == "generate")
        # Beside rank files, rank 0 alone runs the source.
        held = ranks * (weights + widened) + streams if spec.has_rank_files else ranks * streams
        stages.append(ranks * base + held + logits)
    return _DRIVER + max(stages)


def _unwritten_bytes(spec: EngineBuildSpec, shape: ModelShape) -> int:
    """The quantized tensors that a rank holds until their file is written."""
    size = _linear_bytes(spec, shape)
    stacked = shape.family.stacked_experts or spec.has_rank_files
    layers = size * (2 * count_parameters(shape).layer + stacked * shape.experts * expert_weights(shape))
    return min(max(_FILES_IN_FLIGHT, int(layers)), _whole_bytes(spec, shape))

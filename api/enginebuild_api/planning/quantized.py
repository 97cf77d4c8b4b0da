"""What a spec's quantization settings mean for one model."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from enginebuild_api.formats import FORMATS, NVFP4_BLOCK, Format
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.resources.spec import EngineBuildSpec, Output
from enginebuild_api.resources.spec.quantization import Quantization


def is_carried(spec: EngineBuildSpec, shape: ModelShape) -> bool:
    """A quantized source with no format asked for keeps its tensors as they are."""
    return bool(shape.quantized_with) and not spec.quantization.has_weights


def rounded_at_build(spec: EngineBuildSpec) -> bool:
    """trtllm-build rounds these weights itself, into an order that depends on the GPU. Rank files hold floats."""
    return bool(spec.quantization.scheme.build_time_algo) and spec.has_rank_files


def algorithm(spec: EngineBuildSpec) -> str | None:
    """The artifact's `quant_algo`."""
    scheme = spec.quantization.scheme
    return scheme.build_time_algo if rounded_at_build(spec) else scheme.quant_algo


def input_widths(spec: EngineBuildSpec, shape: ModelShape) -> list[int]:
    """The numbers of columns of the weights, as the artifact's files hold them."""
    ranks = 1 if spec.output is Output.PYTORCH_CHECKPOINT else spec.parallelism.tensor
    if spec.has_rank_files and shape.experts:
        return [shape.hidden_size, shape.heads * shape.head_size // ranks, shape.expert_size // spec.parallelism.moe[0]]
    split = (shape.heads * shape.head_size, shape.plain_mlp_size, shape.expert_size, shape.shared_expert_size)
    return [shape.hidden_size, *(width // ranks for width in split if width)]


def group_size(spec: EngineBuildSpec, shape: ModelShape, scheme: Format | None = None) -> int | None:
    """Weights per scale, in the formats that have groups. `scheme` is by default the spec's own."""
    quantization, scheme = spec.quantization, scheme or spec.quantization.scheme
    if scheme.scaling != "group" or rounded_at_build(spec):
        return NVFP4_BLOCK if scheme.scaling == "block" else None
    # TensorRT-LLM has kernels for these two sizes.
    return quantization.group_size or (64 if any(width % 128 for width in input_widths(spec, shape)) else 128)


def set_format(quantization: Quantization, *names: str) -> Format | None:
    """What exclusions or overrides give a module, by any of its names. None where they leave it to `format`."""
    if any(is_excluded(name, quantization.exclude_modules) for name in names):
        return FORMATS["none"]
    matching = (it for it in reversed(quantization.overrides) if any(is_excluded(name, it.modules) for name in names))
    return next((FORMATS[each.format] for each in matching), None)


def is_excluded(module: str, patterns: Iterable[str]) -> bool:
    """A pattern that names a module also covers all that is inside it."""
    return any(fnmatchcase(module, pattern) or fnmatchcase(module, f"{pattern}.*") for pattern in patterns)

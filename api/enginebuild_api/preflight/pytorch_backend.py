"""What the loaders of TensorRT-LLM's PyTorch backend take, beyond what any quantized output needs."""

from collections.abc import Iterator
from itertools import chain

from enginebuild_api.errors import Reason
from enginebuild_api.formats import FORMATS, TILE, Format
from enginebuild_api.hardware.gpus import GpuModel
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.auto import INT4_EXPERT_GROUP
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.mixture import Part, formats_in_use
from enginebuild_api.planning.quantized import group_size
from enginebuild_api.planning.resolve import resolve_dtype
from enginebuild_api.preflight.findings import Finding, Fix, Rule, setting
from enginebuild_api.preflight.fixes import as_pytorch, field_of, nearest_formats, other_gpus
from enginebuild_api.resources.spec import EngineBuildSpec

_FORMAT = "spec.quantization.format"
_PYTORCH_ONLY = " and ".join(name for name, each in FORMATS.items() if not each.rank_files)
_FOR_EXPERTS = [name for name, each in FORMATS.items() if each.weights and each.pytorch_experts]
_FOR_STACKS = [name for name, each in FORMATS.items() if each.weights and each.stacked_experts]

OUTPUT = Rule("format-output", _FORMAT, "certain", f"{_PYTORCH_ONLY} are for a PyTorchCheckpoint.", waivable=False)
TILE_DTYPE = Rule("tile-dtype", "spec.dtype", "certain", "fp8_block has bfloat16.", waivable=False)
TILE_SIZE = Rule(
    "tile-size",
    _FORMAT,
    "certain",
    f"For fp8_block, the widths are multiples of {TILE}. It warns where a server's TP ranks would cut a block.",
    waivable=False,
)
EXPERTS = Rule(
    "expert-loader",
    _FORMAT,
    "certain",
    f"A PyTorchCheckpoint's experts are excluded, or one of {', '.join(_FOR_EXPERTS)}, with INT4 in groups of 128. "
    f"Where the loader takes them stacked, only {' and '.join(_FOR_STACKS)}.",
    waivable=False,
)
OPAQUE = Rule(
    "expert-form",
    _FORMAT,
    "certain",
    "A model whose experts transformers holds in a form of their own, such as DBRX, has no format.",
    Reason.UNSUPPORTED_MODEL,
    waivable=False,
)
KERNELS = Rule(
    "gpu-kernels",
    "spec.gpu.product",
    "inferred",
    "fp8_row has compute capability 9.0, INT4 experts 8.9 or 9.0, and latent attention's FP8 KV cache 9.0 or later.",
    Reason.UNSUPPORTED_GPU,
)


def check_pytorch_backend(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape, scheme = facts.shape, spec.quantization.scheme
    if spec.has_rank_files:
        if not scheme.rank_files:
            message = f"{scheme.name} is written only as a PyTorchCheckpoint, not as a {spec.output}."
            yield OUTPUT.finding(message, fixes=chain(as_pytorch(shape), nearest_formats(spec)))
        return
    if shape.experts and spec.quantization.has_weights and shape.family.opaque_experts:
        message = f"The experts of {shape.architecture} are in a form of their own, which cannot be quantized."
        yield OPAQUE.finding(message, fixes=[setting("quantization", None)])
        return
    gpu = facts.gpu(spec.gpu.product)
    for each, parts in formats_in_use(spec, shape, gpu).items():
        yield from _check_format(spec, shape, gpu, each, experts=each.pytorch_backend and Part.EXPERTS in parts)
    if gpu and gpu.sm < 90 and shape.latent_kv_size and spec.quantization.kv_cache == "fp8":
        message = f"TensorRT-LLM has no kernels for latent attention with an FP8 KV cache on {gpu}."
        yield KERNELS.finding_at("quantization.kvCache", message)


def _check_format(
    spec: EngineBuildSpec, shape: ModelShape, gpu: GpuModel | None, scheme: Format, *, experts: bool
) -> Iterator[Finding]:
    if experts:
        yield from _check_experts(spec, shape, scheme)
    if scheme.scaling == "tile":
        if (dtype := resolve_dtype(spec, shape)) != "bfloat16":
            message = f"TensorRT-LLM's {scheme.name} kernels take bfloat16 inputs, not {dtype}."
            yield TILE_DTYPE.finding(message, fixes=chain([setting("dtype", "bfloat16")], nearest_formats(spec)))
        yield from _check_tiles(spec, shape, experts=experts)
    if gpu and gpu.sm > 90 and (scheme.hopper_only or (experts and scheme.widened)):
        message = f"TensorRT-LLM has no kernels for {scheme.name}{' experts' * scheme.widened} on {gpu}."
        fixes = chain(nearest_formats(spec, scheme), other_gpus())
        yield KERNELS.finding(message, fixes=fixes, field=field_of(spec, scheme))


def _check_experts(spec: EngineBuildSpec, shape: ModelShape, scheme: Format) -> Iterator[Finding]:
    group, field = group_size(spec, shape, scheme), field_of(spec, scheme)
    patch = {"quantization": {"excludeModules": [*spec.quantization.exclude_modules, "*.experts"]}}
    fixes = chain(nearest_formats(spec, scheme), [Fix("Add *.experts to quantization.excludeModules.", patch)])
    if shape.family.stacked_experts and not scheme.stacked_experts:
        message = f"TensorRT-LLM reads the experts of {shape.architecture} stacked, and those are written only as "
        yield EXPERTS.finding(f"{message}{' or '.join(_FOR_STACKS)}.", fixes=fixes, field=field)
    elif not scheme.pytorch_experts:
        message = f"TensorRT-LLM's PyTorch backend loads experts as {', '.join(_FOR_EXPERTS)}, not as {scheme.name}."
        yield EXPERTS.finding(message, fixes=fixes, field=field)
    elif scheme.scaling == "group" and group != INT4_EXPERT_GROUP:
        message = f"TensorRT-LLM's PyTorch backend loads INT4 experts in groups of {INT4_EXPERT_GROUP}, not {group}."
        fixes = chain([setting("quantization.groupSize", INT4_EXPERT_GROUP)], fixes)
        yield EXPERTS.finding(message, fixes=fixes, field=field)


def _check_tiles(spec: EngineBuildSpec, shape: ModelShape, *, experts: bool) -> Iterator[Finding]:
    """The loader joins and splits scales by whole blocks."""
    tensor = spec.parallelism.tensor
    widths = [
        ("hidden size", shape.hidden_size, 1),
        ("attention width", shape.heads * shape.head_size, tensor),
        ("KV heads' width", shape.kv_heads * shape.head_size * (not shape.latent_kv_size), min(tensor, shape.kv_heads)),
        ("intermediate size", shape.plain_mlp_size, tensor),
        ("expert width", shape.expert_size * experts, spec.parallelism.moe[0]),
        ("shared expert's width", shape.shared_expert_size, tensor),
    ]
    if odd := next((f"{name} {width}" for name, width, _ in widths if width % TILE), None):
        message = f"The {odd} is no multiple of {TILE}, the side of fp8_block's blocks."
        yield TILE_SIZE.finding(message, fixes=nearest_formats(spec))
    elif cut := next((f"{name} {width} over {ways}" for name, width, ways in widths if width % (TILE * ways)), None):
        smaller = (setting("parallelism.tensor", ways) for ways in range(tensor - 1, 0, -1) if tensor % ways == 0)
        yield TILE_SIZE.finding(
            f"A server cannot split the {cut} ranks, since that cuts blocks of {TILE}. The checkpoint is not split.",
            fixes=chain([setting("parallelism.moeExpert", tensor)] * experts, smaller),
            field="spec.parallelism.tensor",
            warn=True,
        )

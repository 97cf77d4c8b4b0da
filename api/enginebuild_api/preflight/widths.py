"""Whether each rank's part of each matrix suits the quantization format."""

from collections.abc import Iterator

from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.quantized import group_size
from enginebuild_api.preflight.findings import Finding, Fix, Rule, setting
from enginebuild_api.preflight.fixes import nearest_formats, nearest_layouts
from enginebuild_api.preflight.layout import mlp_widths
from enginebuild_api.resources.spec import EngineBuildSpec, Output

_FORMAT, _GROUP = "spec.quantization.format", "spec.quantization.groupSize"

GROUP_SIZE = Rule("group-size", _GROUP, "certain", "A format's groups divide each rank's input widths.", waivable=False)
GROUP_KERNEL = Rule("group-kernel", _GROUP, "inferred", "The group size is one that has kernels: 64 or 128.")
GROUP_UNUSED = Rule(
    "group-size-unused", _GROUP, "advice", "groupSize is for AWQ, and for int4_wo in a PyTorchCheckpoint."
)
KERNEL_WIDTH = Rule(
    "kernel-width",
    _FORMAT,
    "reported",
    "An engine's split widths are multiples of 128 for w4a8_awq, and of 64 for the other weight-only formats.",
)

_KERNEL_GROUPS = (128, 64)


def check_widths(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape, name, asked = facts.shape, spec.quantization.format, spec.quantization.group_size
    group, split = group_size(spec, shape), spec.has_rank_files
    grouped, multiple = spec.quantization.scheme.scaling == "group", spec.quantization.scheme.kernel_multiple
    if group and (problem := _indivisible_width(spec, shape, group)):
        message = f"{problem}, the size of {name}'s groups."
        yield GROUP_SIZE.finding(message, fixes=_fixes(spec, shape), field="" if grouped else _FORMAT)
    elif split and multiple and (problem := _indivisible_width(spec, shape, multiple)):
        message = f"{problem}, as an engine's {name} kernels need."
        yield KERNEL_WIDTH.finding(message, fixes=_fixes(spec, shape), warn=not spec.is_engine)
    if asked not in (None, group):
        message = f"The format {name} does not use it, so {asked} has no effect."
        yield GROUP_UNUSED.finding(message, fixes=[setting("quantization.groupSize", None)])
    elif grouped and group not in (None, *_KERNEL_GROUPS):
        message = f"TensorRT-LLM has kernels for groups of 64 and 128, not {group}."
        yield GROUP_KERNEL.finding(message, fixes=_fixes(spec, shape))


def _indivisible_width(spec: EngineBuildSpec, shape: ModelShape, multiple: int) -> str | None:
    attention = ("attention width", shape.heads * shape.head_size, spec.parallelism.tensor)
    for name, width, ways in [*mlp_widths(spec, shape), attention, ("hidden size", shape.hidden_size, 1)]:
        if spec.output is Output.PYTORCH_CHECKPOINT or ways == 1:
            if width % multiple:
                return f"The {name} {width} is no multiple of {multiple}"
        # A width that does not divide at all is the layout's fault.
        elif width % ways == 0 and width // ways % multiple:
            return f"The {name} {width} over {ways} ranks is {width // ways}, which is no multiple of {multiple}"
    return None


def _fixes(spec: EngineBuildSpec, shape: ModelShape) -> Iterator[Fix]:
    if spec.quantization.group_size:
        yield from (setting("quantization.groupSize", size) for size in _KERNEL_GROUPS)
    if spec.parallelism.tensor > 1 and spec.has_rank_files:
        yield from nearest_layouts(spec, shape)
    yield from nearest_formats(spec)

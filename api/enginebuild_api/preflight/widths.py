"""Whether each rank's part of each matrix suits the quantization format."""

from collections.abc import Iterator

from enginebuild_api.formats import Format
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.mixture import Part, formats_in_use
from enginebuild_api.planning.quantized import group_size
from enginebuild_api.preflight.findings import Finding, Fix, Rule, setting
from enginebuild_api.preflight.fixes import field_of, nearest_formats, nearest_layouts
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
# The parts whose inputs have each width.
_READERS = {
    "intermediate size": {Part.DOWN},
    "expert width": {Part.EXPERTS},
    "shared expert's width": {Part.SHARED_DOWN},
    "residual MLP's width": {Part.DOWN, Part.SHARED_DOWN},
    "attention width": {Part.ATTENTION_OUTPUT},
    "hidden size": {Part.QKV, Part.GATE_UP, Part.SHARED_GATE_UP, Part.EXPERTS},
}


def check_widths(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape, asked = facts.shape, spec.quantization.group_size
    used = formats_in_use(spec, shape, facts.gpu(spec.gpu.product))
    # The INT4 formats share one size, so one finding about it stands for both.
    problems = (finding for scheme, parts in used.items() for finding in _check_format(spec, shape, scheme, parts))
    yield from {finding.key: finding for finding in problems}.values()
    groups = {scheme: group_size(spec, shape, scheme) for scheme in used}
    if asked and asked not in groups.values():
        mixed, name = spec.quantization.is_mixed, spec.quantization.format
        subject = "No format of this build uses" if mixed else f"The format {name} does not use"
        yield GROUP_UNUSED.finding(
            f"{subject} it, so {asked} has no effect.", fixes=[setting("quantization.groupSize", None)]
        )
    elif odd := next((it for it in used if it.scaling == "group" and groups[it] not in (None, *_KERNEL_GROUPS)), None):
        message = f"TensorRT-LLM has kernels for groups of 64 and 128, not {groups[odd]}."
        yield GROUP_KERNEL.finding(message, fixes=_fixes(spec, shape, odd))


def _check_format(spec: EngineBuildSpec, shape: ModelShape, scheme: Format, parts: set[Part]) -> Iterator[Finding]:
    group, multiple = group_size(spec, shape, scheme), scheme.kernel_multiple
    if group and (problem := _indivisible_width(spec, shape, parts, group)):
        field = "" if scheme.scaling == "group" else field_of(spec, scheme)
        message = f"{problem}, the size of {scheme.name}'s groups."
        yield GROUP_SIZE.finding(message, fixes=_fixes(spec, shape, scheme), field=field)
    elif spec.has_rank_files and multiple and (problem := _indivisible_width(spec, shape, parts, multiple)):
        message = f"{problem}, as an engine's {scheme.name} kernels need."
        yield KERNEL_WIDTH.finding(message, fixes=_fixes(spec, shape, scheme), warn=not spec.is_engine)


def _indivisible_width(spec: EngineBuildSpec, shape: ModelShape, parts: set[Part], multiple: int) -> str | None:
    attention = ("attention width", shape.heads * shape.head_size, spec.parallelism.tensor)
    for name, width, ways in [*mlp_widths(spec, shape), attention, ("hidden size", shape.hidden_size, 1)]:
        if not parts & _READERS[name]:
            continue
        if spec.output is Output.PYTORCH_CHECKPOINT or ways == 1:
            if width % multiple:
                return f"The {name} {width} is no multiple of {multiple}"
        # A width that does not divide at all is the layout's fault.
        elif width % ways == 0 and width // ways % multiple:
            return f"The {name} {width} over {ways} ranks is {width // ways}, which is no multiple of {multiple}"
    return None


def _fixes(spec: EngineBuildSpec, shape: ModelShape, scheme: Format) -> Iterator[Fix]:
    if spec.quantization.group_size:
        yield from (setting("quantization.groupSize", size) for size in _KERNEL_GROUPS)
    if spec.parallelism.tensor > 1 and spec.has_rank_files:
        yield from nearest_layouts(spec, shape)
    yield from nearest_formats(spec, scheme)

"""What format auto, overrides and the rounding algorithm need."""

import re
from collections.abc import Iterator
from itertools import chain

from enginebuild_api.errors import Reason
from enginebuild_api.formats import FORMATS, MIXED, Format
from enginebuild_api.models.family import LAYERS
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.auto import auto_formats, suits_experts
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.mixture import Part, formats_in_use, placed
from enginebuild_api.planning.quantized import is_excluded, set_format
from enginebuild_api.preflight.findings import Finding, Fix, Rule, setting
from enginebuild_api.preflight.fixes import field_of, nearest_formats, one_format, other_gpus
from enginebuild_api.preflight.model import no_text
from enginebuild_api.resources.spec import EngineBuildSpec, Output

_FORMAT, _OVERRIDES = "spec.quantization.format", "spec.quantization.overrides"
_MIXABLE = ", ".join(name for name, each in FORMATS.items() if each.weights and each.mixable)

OUTPUT = Rule(
    "mixed-output", "spec.output", "certain", "format auto and overrides are for a PyTorchCheckpoint.", waivable=False
)
MEASURED = Rule(
    "auto-measured",
    _FORMAT,
    "certain",
    "format auto has validation, real weights, and a model that generates text.",
    waivable=False,
)
CANDIDATES = Rule(
    "auto-formats",
    _FORMAT,
    "certain",
    "Some format that auto has for the GPU suits the model's widths. It warns where it has little to choose.",
    waivable=False,
)
ALGORITHM = Rule(
    "rounding-algorithm",
    "spec.quantization.algorithm",
    "certain",
    "gptq is asked for only where the builder rounds weights to four bits.",
    waivable=False,
)
OVERRIDES = Rule(
    "overridden-modules",
    _OVERRIDES,
    "certain",
    "Each pattern matches, and modules that the runtime joins have one format.",
    waivable=False,
)
MIXABLE = Rule("mixed-formats", _FORMAT, "certain", f"Formats that are mixed are among {_MIXABLE}.", waivable=False)
LOADER = Rule(
    "mixed-loader",
    _FORMAT,
    "certain",
    "TensorRT-LLM finds each module's format in a mixed checkpoint of the model. It warns where that is not known.",
    Reason.UNSUPPORTED_MODEL,
)
EXPERT_LOADER = Rule(
    "mixed-experts",
    _FORMAT,
    "inferred",
    "A mixed checkpoint's quantized experts are of a family for which every TensorRT-LLM applies their format.",
    Reason.UNSUPPORTED_MODEL,
)

# A digit or a wildcard for one, other than as the layer's number.
_ONE_EXPERT = re.compile(r"(?<!layers\.)(?<!\d)\d|[?[]")
_NO_FOUR_BITS = "gptq rounds weights to four bits, and the builder rounds none of this build's so."


def check_mixing(spec: EngineBuildSpec) -> Iterator[Finding]:
    asked = spec.quantization
    if asked.algorithm == "gptq" and not spec.uses_gptq:
        who = " In rank files, trtllm-build rounds int4_wo itself." * asked.scheme.has_gptq
        yield ALGORITHM.finding_at("quantization.algorithm", _NO_FOUR_BITS + who)
    if spec.diffusion:  # The rule dit-feature refuses these.
        return
    if asked.is_mixed and spec.has_rank_files:
        what = "format auto" if asked.is_auto else "overrides"
        yield OUTPUT.finding(
            f"A {spec.output} has one format, so it cannot have {what}.",
            "Set output to PyTorchCheckpoint, or use one format.",
            fixes=chain([setting("output", Output.PYTORCH_CHECKPOINT.value)], one_format(spec)),
        )
    if asked.is_auto and spec.model.config is not None:
        message = "auto chooses formats by the quality that they lose, and random weights have none."
        yield MEASURED.finding(message, "Name a format, or a model with weights.", fixes=nearest_formats(spec))
    elif asked.is_auto and spec.validation.skip:
        yield MEASURED.finding_at("validation.skip", "format auto needs validation to show that its budget is met.")


def check_mixture(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    asked, shape = spec.quantization, facts.shape
    if spec.has_rank_files or not asked.is_mixed:
        return
    if asked.is_auto:
        yield from _check_auto(spec, facts)
    if asked.overrides and shape.family.standard:
        yield from _check_overrides(spec, shape)
    used = formats_in_use(spec, shape, facts.gpu(spec.gpu.product))
    if asked.algorithm == "gptq" and spec.uses_gptq and not any(each.has_gptq for each in used):
        yield ALGORITHM.finding_at("quantization.algorithm", _NO_FOUR_BITS)
    # One format beside unquantized modules is declared as that format, with exclusions.
    if len(used) > 1:
        yield from _check_loader(spec, shape, used)


def _check_auto(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape, gpu = facts.shape, facts.gpu(spec.gpu.product)
    if shape.task != "generate" and spec.model.config is None:
        message = f"auto's budget bounds a loss on text, and {no_text(shape)}."
        yield MEASURED.finding(message, fixes=nearest_formats(spec))
    formats = auto_formats(spec, shape, gpu)
    left = {each.part for each in placed(spec.quantization, shape) if None in each.formats}
    if not formats:
        yield CANDIDATES.finding("No format that auto has suits this model's widths.", fixes=nearest_formats(spec))
    elif not left:
        message = "overrides and excludeModules leave no module for auto to choose a format for."
        yield CANDIDATES.finding(message, fixes=[setting("quantization.format", "none")], warn=True)
    elif Part.EXPERTS in left and not any(suits_experts(spec, shape, each) for each in formats):
        names = " or ".join(each.name for each in formats)
        message = f"The experts of {shape.architecture} cannot be {names}, so auto leaves them unquantized."
        yield CANDIDATES.finding(message, "Override their format.", fixes=other_gpus(), warn=True)


def _check_overrides(spec: EngineBuildSpec, shape: ModelShape) -> Iterator[Finding]:
    asked, experts = spec.quantization, shape.experts
    # Patterns that cannot tell experts apart treat two as they treat hundreds.
    if not any(_ONE_EXPERT.search(it) for each in asked.overrides for it in each.modules):
        experts = min(experts, 2)
    joined = shape.family.joined(experts)
    groups = [[f"{LAYERS}.{layer}.{name}" for name in names] for layer in range(shape.layers) for names in joined]
    for index, override in enumerate(asked.overrides):
        idle = (it for it in override.modules if not any(is_excluded(name, [it]) for name in chain(*groups)))
        if pattern := next(idle, None):
            yield OVERRIDES.finding(
                f"{pattern} matches no module that can be quantized.",
                f"Use names such as {groups[-1][-1]} or *.self_attn.",
                field=f"{_OVERRIDES}[{index}].modules",
            )
    unnamed = None if asked.is_auto else asked.scheme
    for names in groups:
        # The rule excluded-modules has the groups that an exclusion touches.
        kinds = {set_format(asked, name) or unnamed for name in names}
        if len(kinds) > 1 and not any(is_excluded(name, asked.exclude_modules) for name in names):
            named = ", ".join(names[:3]) + " and the other experts" * (len(names) > 3)
            yield OVERRIDES.finding(f"The runtime joins {named} into one.", "Give all of them the same format.")
            return


def _check_loader(spec: EngineBuildSpec, shape: ModelShape, used: dict[Format, set[Part]]) -> Iterator[Finding]:
    family, name = shape.family, shape.architecture
    field = _FORMAT if spec.quantization.is_auto else _OVERRIDES
    if alone := next((each for each in used if not each.mixable), None):
        message = f"{alone.name} cannot be mixed with another format. Those that can are {_MIXABLE}."
        fixes = chain(nearest_formats(spec, alone), one_format(spec))
        yield MIXABLE.finding(message, fixes=fixes, field=field_of(spec, alone))
    if not family.pytorch_backend:  # The rule architecture-unknown warns of these.
        return
    waive = f"For a server that does load it, waive {LOADER.id}."
    if family.mixed_fault or (shape.wrapped and not family.loads_mixed):
        why = family.mixed_fault or "its decoder's modules probably lack the prefix that they have in the files"
        plain = (Fix(f"{fix.text} {waive}", fix.patch) for fix in one_format(spec))
        message = f"TensorRT-LLM would not load a {MIXED} checkpoint of {name} as it is meant: {why}."
        yield LOADER.finding(message, f"Use one format. {waive}", fixes=plain, field=field)
    elif not family.loads_mixed:
        yield LOADER.finding(
            f"It is not known whether TensorRT-LLM finds the modules of {name} in a {MIXED} checkpoint. It builds "
            "those that it does not find unquantized, and says nothing.",
            "Compare your server's output with the source's, or use one format.",
            field=field,
            warn=True,
        )
    elif not family.mixed_experts and any(Part.EXPERTS in parts for parts in used.values()):
        yield EXPERT_LOADER.finding(
            f"Some releases of TensorRT-LLM ignore the experts' format in a {MIXED} checkpoint of {name}, and fail to "
            "load it.",
            "Check that your server loads it, or use one format.",
            field=field,
        )

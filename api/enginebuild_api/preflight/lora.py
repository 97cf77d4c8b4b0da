"""Whether the adapters fit the model and the engine."""

from collections.abc import Iterator

from enginebuild_api.errors import Reason
from enginebuild_api.models.adapters import MODULE_NAMES
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.resolve import resolve_dtype
from enginebuild_api.preflight.findings import Finding, Rule, setting
from enginebuild_api.preflight.fixes import nearest_formats
from enginebuild_api.resources.spec import EngineBuildSpec

_MISMATCH = Reason.ADAPTER_MISMATCH

RANK = Rule("lora-rank", "spec.lora.maxRank", "reported", "No adapter's rank is above maxRank.", _MISMATCH)
MODULES = Rule(
    "lora-modules", "spec.lora.targetModules", "reported", "The targets exist, and cover every adapter's.", _MISMATCH
)
EXPERTS = Rule(
    "lora-experts", "spec.lora.adapters", "certain", "An adapter on experts has a model with them.", _MISMATCH
)
FORMAT = Rule(
    "lora-format",
    "spec.quantization.format",
    "certain",
    "An engine with adapters is not int8_sq or nvfp4. Weight-only formats only warn.",
)
PLUGIN = Rule(
    "lora-plugin",
    "spec.build.plugins.lora",
    "certain",
    "An engine with adapters has the LoRA plugin, which for fp8 is of the model's dtype.",
)

_TARGETS = {*MODULE_NAMES.values(), "mlp_router"}


def check_adapters(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    lora = spec.served_lora
    if lora is None:
        return
    largest = max(facts.adapters, key=lambda adapter: adapter.rank, default=None)
    if largest and lora.max_rank and largest.rank > lora.max_rank:
        message = f"{largest.field} has rank {largest.rank}, which is above {lora.max_rank}."
        yield RANK.finding(message, fixes=[setting("lora.maxRank", largest.rank)])
    if targets := lora.target_modules:
        own = [setting("lora.targetModules", None)]
        if unknown := sorted(set(targets) - _TARGETS):
            yield MODULES.finding(f"{unknown[0]!r} is not one of {', '.join(sorted(_TARGETS))}.", fixes=own)
        elif missing := sorted({name for adapter in facts.adapters for name in adapter.modules} - set(targets)):
            yield MODULES.finding(f"The adapters also change {', '.join(missing)}.", fixes=own)
    for adapter in facts.adapters:
        if not facts.shape.experts and (names := [name for name in adapter.modules if name.startswith("moe_")]):
            message = f"It changes {', '.join(names)}, and {facts.shape.architecture} has no experts."
            yield EXPERTS.finding(message, "Use an adapter that was trained on this model.", field=adapter.field)
    if spec.is_engine:
        yield from _check_engine(spec, facts)


def _check_engine(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    name, plugin, dtype = spec.quantization.format, spec.build.plugins.lora, resolve_dtype(spec, facts.shape)
    if (support := spec.quantization.scheme.engine_adapters) != "yes":
        certain = support == "no"
        message = f"An engine of format {name} {'cannot' if certain else 'may not'} take adapters."
        yield FORMAT.finding(message, fixes=nearest_formats(spec), warn=not certain)
    automatic = [setting("build.plugins.lora", "auto")]
    if plugin == "disable":
        yield PLUGIN.finding("Without it, TensorRT-LLM drops the adapters and says nothing.", fixes=automatic)
    elif name == "fp8" and plugin not in (None, "auto", dtype):
        yield PLUGIN.finding(f"With fp8 weights it must be the model's {dtype}, not {plugin}.", fixes=automatic)

"""Whether the engine can do what spec.validation asks of it."""

from collections.abc import Iterator

from enginebuild_api.preflight.findings import Finding, Rule, setting
from enginebuild_api.resources.spec import EngineBuildSpec

BEAMS = Rule(
    "validation-beams", "spec.validation.beams", "certain", "Validation asks for no more beams than are built."
)
PAGED = Rule(
    "validation-runtime",
    "spec.validation.runtime",
    "advice",
    "Chunked context and KV cache reuse are asked only of an engine that can have paged context FMHA.",
)
ADAPTERS = Rule(
    "validation-adapters",
    "spec.build.plugins.lora",
    "certain",
    "An engine with the LoRA plugin has an adapter to be validated with.",
)


def check_tasks(spec: EngineBuildSpec) -> Iterator[Finding]:
    asked, build, built = spec.validation, spec.build, spec.limits.max_beam_width
    if asked.skip:
        return
    if asked.beams and asked.beams > built:
        fixes = [setting("limits.maxBeamWidth", asked.beams), setting("validation.beams", None)]
        yield BEAMS.finding(f"The engine is built for {built}, not {asked.beams}.", fixes=fixes)
    if build.plugins.lora not in (None, "disable") and not spec.lora:
        fixes = [setting("build.plugins.lora", None), setting("validation.skip", True)]
        yield ADAPTERS.finding("TensorRT-LLM's runner cannot load such an engine without spec.lora.", fixes=fixes)
    fused = build.fuses_attention and build.packs_input
    paged = spec.parallelism.context == 1 if build.context_fmha.paged is None else build.context_fmha.paged
    if not (fused and paged and build.kv_cache == "paged" and spec.quantization.kv_cache != "int8"):
        options = {"chunkedContext": asked.runtime.chunked_context, "kvCacheReuse": asked.runtime.kv_cache_reuse}
        for name, on in options.items():
            if on:
                yield PAGED.finding(
                    "This engine has no paged context FMHA, so it is validated without.",
                    fixes=[setting("build.contextFmha.paged", True), setting(f"validation.runtime.{name}", None)],
                    field=f"{PAGED.field}.{name}",
                )

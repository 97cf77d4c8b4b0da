"""Ready needs a check of the model's output, and every bound of the spec enforced. Otherwise the spec is refused."""

from collections.abc import Iterator

from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.quantized import rounded_at_build
from enginebuild_api.planning.stages import engine_gives_logits, has_readable_checkpoint
from enginebuild_api.planning.trtllm_build import paged_context_fmha
from enginebuild_api.preflight.findings import Finding, Rule, setting
from enginebuild_api.preflight.model import no_text
from enginebuild_api.resources.spec import EngineBuildSpec, Output

CHECKABLE = Rule(
    "output-check",
    "spec.validation.skip",
    "certain",
    "Some check of the model's output can run, or validation.skip is set.",
    waivable=False,
)

BOUNDS = Rule(
    "validation-bounds",
    "spec.validation",
    "certain",
    "Each bound that the spec sets is one that a check of this build can enforce.",
    waivable=False,
)

UNCOMPARED = Rule(
    "refresh-compared", "spec.refresh.interval", "advice", "A model that refreshes has a perplexity to be compared by."
)

_SKIP = setting("validation.skip", True)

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


def check_world_runs(spec: EngineBuildSpec) -> Iterator[Finding]:
    world = spec.parallelism.layout.world
    if spec.ranks < world and not spec.validation.skip:
        yield CHECKABLE.finding(
            f"An engine of {world} ranks can be built with gpu.count {spec.ranks}, but needs {world} GPUs to run, so "
            "nothing could check its output. Only validation.skip allows that.",
            fixes=[setting("gpu.count", None), _SKIP],
        )


def check_model_runs(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    name = facts.shape.architecture
    if spec.output is Output.TENSORRT_CHECKPOINT and facts.shape.family.library_class and not spec.validation.skip:
        yield CHECKABLE.finding(
            f"Only an engine can run the rank files of {name}, so nothing could check a TensorRTCheckpoint's output. "
            "Only validation.skip allows that.",
            fixes=[_SKIP],
        )


def check_bounds(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    given = {} if spec.validation.skip else spec.validation.model_dump(exclude_defaults=True, by_alias=True)
    given |= {f"runtime.{name}": value for name, value in given.get("runtime", {}).items()}
    for name, why in _unenforceable(spec, facts).items():
        if name in given:
            yield BOUNDS.finding_at(f"validation.{name}", f"It cannot be enforced: {why}.")


def check_refresh(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    if spec.model.config is not None:
        why = "random weights have no perplexity"
    elif spec.diffusion or facts.shape.task != "generate":
        why = "this model predicts no text"
    elif spec.validation.skip:
        why = "validation.skip is set"
    else:
        return
    if spec.refresh.max_perplexity_ratio:
        yield BOUNDS.finding_at("refresh.maxPerplexityRatio", f"It cannot be enforced: {why}.")
    elif spec.refresh.interval:
        message = f"A refreshed model is not compared with the last good artifact: {why}."
        yield UNCOMPARED.finding(message, "Check new weights before they reach the source.")


def _unenforceable(spec: EngineBuildSpec, facts: Facts) -> dict[str, str]:
    """Each such field of spec.validation, and why."""
    found = {"questions": why} if (why := _why_not_answered(spec, facts)) else {}
    of_output = ("maxKlDivergence", "maxPerplexityRatio", "maxPerplexity", "minTop1Agreement")
    of_data = ("tokens", "questions")
    if spec.is_engine and not has_readable_checkpoint(spec, facts.shape):
        found["maxWeightError"] = "this engine's weights cannot be compared with a source's"
        no_rows = f"only the engine can run {facts.shape.architecture}, and it scores no rows"
        found |= dict.fromkeys(("maxPerplexityRatio", "maxPerplexity", "tokens"), no_rows)
        if not engine_gives_logits(spec):
            found["maxKlDivergence"] = "an engine with pipeline stages or lookahead gives no logits"
    elif spec.is_engine and rounded_at_build(spec):
        found["maxWeightError"] = f"trtllm-build rounds {spec.quantization.format} weights itself, inside the engine"
    if spec.model.config is not None:
        found |= dict.fromkeys((*of_output, *of_data), "the logits of random weights are not compared")
    if spec.weightless:
        found["rouge"] = "an engine with random weights has no source to compare with"
    if facts.shape.task != "generate":
        of_text = ("rouge", "beams", "sampling", "longPrompts", "newTokens", "runtime")
        found |= dict.fromkeys((*of_output, *of_data, *of_text), no_text(facts.shape))
    if facts.shape.recurrent_layers or facts.shape.family.compressed_cache:
        found["runtime.attentionWindow"] = "this model keeps a state that no window limits"
    if facts.shape.family.compressed_cache:
        found["beams"] = "transformers cannot search with beams in this model's compressed cache"
    vectors = {"maxScoreError": ["score"], "minCosineSimilarity": ["embed"], "minRankAgreement": ["score", "embed"]}
    for name, tasks in vectors.items():
        if facts.shape.task not in tasks:
            found[name] = f"it is for models that {' or '.join(tasks)} text, which {facts.shape.architecture} does not"
    if spec.diffusion:
        found |= dict.fromkeys((*of_output, *of_data, "maxScaleFactor", "rouge"), "it bounds a check of text models")
    return found


def _why_not_answered(spec: EngineBuildSpec, facts: Facts) -> str | None:
    """Questions of no stated type may be of either."""
    if not (spec.is_engine and (questions := spec.validation.questions)):
        return None
    if questions.type != "exact_match" and not (
        has_readable_checkpoint(spec, facts.shape) or engine_gives_logits(spec)
    ):
        return "an engine with pipeline stages or lookahead gives no logits to choose by, so type must be exact_match"
    if questions.type != "multiple_choice" and spec.build.kv_cache == "disabled" and questions.new_tokens > 1:
        return "an engine with no KV cache writes one token, so type must be multiple_choice, or newTokens 1"
    return None


def check_tasks(spec: EngineBuildSpec) -> Iterator[Finding]:
    asked, build, built = spec.validation, spec.build, spec.limits.max_beam_width
    if asked.skip:
        return
    if asked.beams and asked.beams > built:
        fixes = [setting("limits.maxBeamWidth", asked.beams), setting("validation.beams", None)]
        yield BEAMS.finding(f"The engine is built for {built}, not {asked.beams}.", fixes=fixes)
    if build.plugins.lora not in (None, "disable") and not spec.lora:
        fixes = [setting("build.plugins.lora", None), _SKIP]
        yield ADAPTERS.finding("TensorRT-LLM's runner cannot load such an engine without spec.lora.", fixes=fixes)
    fused, paged = build.fuses_attention and build.packs_input, paged_context_fmha(spec) is not False
    if not (fused and paged and build.kv_cache == "paged" and spec.quantization.kv_cache != "int8"):
        options = {"chunkedContext": asked.runtime.chunked_context, "kvCacheReuse": asked.runtime.kv_cache_reuse}
        for name, on in options.items():
            if on:
                yield PAGED.finding(
                    "This engine has no paged context FMHA, so it is validated without.",
                    fixes=[setting("build.contextFmha.paged", True), setting(f"validation.runtime.{name}", None)],
                    field=f"{PAGED.field}.{name}",
                )

"""What lookahead decoding needs of an engine."""

from collections.abc import Iterator

from enginebuild_api.preflight.findings import Finding, Fix, Rule, setting
from enginebuild_api.resources.spec import EngineBuildSpec

_LOOKAHEAD = "spec.speculative.lookahead"

DRAFT = Rule("lookahead-draft", _LOOKAHEAD, "certain", "Lookahead's three sizes agree, and give it tokens to draft.")
LOGITS = Rule("lookahead-logits", "spec.build.logits.gatherContext", "certain", "Lookahead gathers no context logits.")
RUNTIME = Rule(
    "lookahead-runtime", _LOOKAHEAD, "inferred", "Lookahead has one beam, the attention plugin and packed input."
)

_DEFAULT_SIZES = Fix(
    "Remove windowSize, ngramSize and verificationSetSize, which gives 5, 5 and 5.",
    {"speculative": {"lookahead": dict.fromkeys(("windowSize", "ngramSize", "verificationSetSize"))}},
)


def check_speculation(spec: EngineBuildSpec) -> Iterator[Finding]:
    if spec.speculative is None:
        return
    lookahead, build = spec.speculative.lookahead, spec.build
    if lookahead.draft_len == 0:
        sizes = lookahead.window_size, lookahead.ngram_size, lookahead.verification_set_size
        message = "A window of {}, n-grams of {} and a verification set of {} draft no token.".format(*sizes)
        yield DRAFT.finding(message, fixes=[_DEFAULT_SIZES])
    elif build.logits.gather_context:
        message = f"An engine that drafts {lookahead.draft_len} tokens cannot return the prompt's logits."
        yield LOGITS.finding(message, fixes=[setting("build.logits.gatherContext", False)])
    if not (build.has_attention_plugin and build.packs_input):
        message = "It needs the attention plugin and input padding removed."
        yield RUNTIME.finding(message, fixes=[setting("speculative", None)])
    elif spec.limits.max_beam_width > 1:
        message = f"It runs with one beam, although the engine is built for {spec.limits.max_beam_width}."
        yield RUNTIME.finding(message, fixes=[setting("limits.maxBeamWidth", 1)])

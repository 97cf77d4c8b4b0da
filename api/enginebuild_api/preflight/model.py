"""Whether this kind of model can become this kind of output."""

from collections.abc import Iterator

from enginebuild_api.architectures import converter_of, is_known, is_text_decoder
from enginebuild_api.facts import Facts
from enginebuild_api.preflight.findings import Finding, Rule, setting
from enginebuild_api.reasons import Reason
from enginebuild_api.shape import ROPE_NUMBERS, ModelShape
from enginebuild_api.spec import MODEL, EngineBuildSpec, Output

ARCHITECTURE = Rule(
    "architecture",
    MODEL,
    "certain",
    "The model is a text decoder, and for rank files or an engine one that has a converter.",
    Reason.UNSUPPORTED_MODEL,
    waivable=False,
)
ARCHITECTURE_UNKNOWN = Rule(
    "architecture-unknown", MODEL, "advice", "The rules know the architecture.", Reason.UNSUPPORTED_MODEL
)
ATTENTION_KIND = Rule(
    "attention-kind",
    MODEL,
    "certain",
    "Rank files of the Llama, Mistral and Qwen2 families can express the model's rope and sliding window.",
    Reason.UNSUPPORTED_MODEL,
    waivable=False,
)

_AS_PYTORCH = (setting("output", Output.PYTORCH_CHECKPOINT.value),)
_OTHER_MODEL = "Use one of the models that docs/preflight.md lists."


def check_architecture(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape, name = facts.shape, facts.shape.architecture
    if not is_text_decoder(name):
        yield ARCHITECTURE.finding(f"{name} is not supported: it is not a decoder-only text model.", _OTHER_MODEL)
    elif spec.output is Output.PYTORCH_CHECKPOINT:
        if not is_known(name):
            yield ARCHITECTURE_UNKNOWN.finding(
                f"The rules do not know {name}, so its memory is a rough estimate.",
                "Check that the builder's transformers and your TensorRT-LLM both load it.",
            )
    elif converter_of(name) is None:
        message = f"{name} is not supported as a {spec.output}: TensorRT-LLM 1.2.1 cannot load its weights."
        yield ARCHITECTURE.finding(message, _OTHER_MODEL, fixes=_AS_PYTORCH)
    elif shape.family and (feature := _inexpressible(shape)):
        message = f"A {spec.output} of {name} cannot have {feature}."
        yield ATTENTION_KIND.finding(message, "Use a model without it.", fixes=_AS_PYTORCH)


def _inexpressible(shape: ModelShape) -> str | None:
    if shape.rope_scaling and shape.rope_scaling["rope_type"] not in ROPE_NUMBERS:
        return f"{shape.rope_scaling['rope_type']} rope scaling, only {', '.join(ROPE_NUMBERS)} or none"
    if shape.rotary_share != 1:
        return f"a partial_rotary_factor ({shape.rotary_share})"
    return "a sliding window on only some layers" if shape.mixed_windows else None

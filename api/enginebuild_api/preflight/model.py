"""Whether this kind of model can become this kind of output."""

from collections.abc import Iterator

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.resolve import resolve_dtype
from enginebuild_api.preflight.findings import Finding, Rule, setting
from enginebuild_api.preflight.fixes import as_pytorch
from enginebuild_api.resources.spec import MODEL, EngineBuildSpec, Output
from enginebuild_api.resources.spec.build import Build

ARCHITECTURE = Rule(
    "architecture",
    MODEL,
    "certain",
    "The model is or wraps a text decoder. For rank files or an engine, it has a converter.",
    Reason.UNSUPPORTED_MODEL,
    waivable=False,
)
ARCHITECTURE_UNKNOWN = Rule(
    "architecture-unknown",
    MODEL,
    "advice",
    "A PyTorchCheckpoint's architecture is among TensorRT-LLM 1.3's supported models.",
    Reason.UNSUPPORTED_MODEL,
)
ATTENTION_KIND = Rule(
    "attention-kind",
    MODEL,
    "certain",
    "Rank files of a native family can express the model's rope, sliding window and biases.",
    Reason.UNSUPPORTED_MODEL,
    waivable=False,
)

SOURCE = Rule(
    "source",
    MODEL,
    "certain",
    "The configs of the model and its adapters can be read.",
    Reason.SOURCE_CORRUPT,
    waivable=False,
)
TASK = Rule(
    "model-task",
    MODEL,
    "certain",
    "A model that scores or embeds has no adapters but a merged one, and only one that keeps a KV cache has a kvCache.",
    waivable=False,
)
DTYPE_AUTO = Rule("dtype-auto", "spec.dtype", "advice", "dtype auto keeps the model's type.")
ENGINE_ONLY = Rule("engine-only", "spec.output", "advice", "build and speculative are set only for an engine.")

_OTHER_MODEL = "Use one of the models that docs/preflight.md lists."
_AS_CHECKPOINT = "Only a PyTorchCheckpoint can be made of it. Check that your server loads one."


def unreadable(error: BuildError) -> Finding:
    rule = ARCHITECTURE if error.reason is Reason.UNSUPPORTED_MODEL else SOURCE
    suggestion = error.remedy or "Correct the source, or name another."
    return rule.finding(error.message, suggestion, field=error.field).replace(reason=error.reason)


def check_source(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape = facts.shape
    if spec.dtype == "auto" and shape.dtype != "float16" and resolve_dtype(spec, shape) == "float16":
        message = f"The model's type is {shape.dtype or 'not stated'}, so auto gives float16."
        best = "bfloat16" if shape.family.overflows_float16 else "float16"
        yield DTYPE_AUTO.finding(message, fixes=[setting("dtype", best), setting("dtype", "float16")])


def check_task(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape = facts.shape
    if spec.served_lora and shape.task != "generate":
        yield TASK.finding_at("lora", f"Adapters are validated by the text that they generate, and {no_text(shape)}.")
    if spec.quantization.kv_cache != "none" and (shape.task != "generate" or not shape.attention_layers):
        why = no_text(shape) if shape.attention_layers else f"no layer of this {shape.architecture} has attention"
        yield TASK.finding_at("quantization.kvCache", f"There is no KV cache to quantize: {why}.")


def no_text(shape: ModelShape) -> str:
    return f"this {shape.architecture} {shape.task}s text and generates none"


def check_engine_only(spec: EngineBuildSpec) -> Iterator[Finding]:
    if not spec.is_engine:
        for name, asked in (("build", spec.build != Build()), ("speculative", spec.speculative)):
            if asked:
                yield ENGINE_ONLY.finding_at(name, f"It has no effect on a {spec.output}.")


def check_architecture(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape, name, family = facts.shape, facts.shape.architecture, facts.shape.family
    converts = bool(family.native or family.library_class)
    if spec.output is Output.PYTORCH_CHECKPOINT:
        if not family.pytorch_backend:
            engine = " TensorRT-LLM 1.2.1 builds a TensorRTEngine of it." * converts
            yield ARCHITECTURE_UNKNOWN.finding(
                f"{name} is not among TensorRT-LLM 1.3's supported models, so its server may refuse the checkpoint.",
                f"Check that your server loads it.{engine}",
            )
    elif shape.task != "generate":
        message = f"A {spec.output} is made to generate text, and {no_text(shape)}."
        yield ARCHITECTURE.finding(message, _AS_CHECKPOINT, fixes=as_pytorch(shape))
    elif not converts:
        message = f"{name} is not supported as a {spec.output}: TensorRT-LLM 1.2.1 cannot load its weights."
        yield ARCHITECTURE.finding(message, _OTHER_MODEL if family.known else _AS_CHECKPOINT, fixes=as_pytorch(shape))
    elif family.native and (feature := shape.beyond_rank_files):
        message = f"A {spec.output} of {name} cannot have {feature}."
        yield ATTENTION_KIND.finding(message, "Use a model without it.", fixes=as_pytorch(shape))

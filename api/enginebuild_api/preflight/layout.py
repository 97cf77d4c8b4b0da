"""Whether the model can be split as the spec asks."""

from collections.abc import Iterator

from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.preflight.findings import Finding, Fix, Rule, setting
from enginebuild_api.preflight.fixes import nearest_layouts, splits_heads
from enginebuild_api.resources.spec import EngineBuildSpec, Output

_TENSOR, _PIPELINE, _CONTEXT = (f"spec.parallelism.{name}" for name in ("tensor", "pipeline", "context"))
_EXPERT = "spec.parallelism.moeExpert"

HEADS = Rule("tensor-heads", _TENSOR, "certain", "The attention heads divide by TP.")
KV_HEADS = Rule("tensor-kv-heads", _TENSOR, "certain", "The KV heads divide by TP, or TP by them.")
INTERMEDIATE = Rule("tensor-intermediate", _TENSOR, "certain", "The width of each MLP and expert divides by its ranks.")
LAYERS = Rule("pipeline-layers", _PIPELINE, "certain", "Every pipeline stage has a layer.")
EVEN_LAYERS = Rule("pipeline-even", _PIPELINE, "inferred", "A quantized model's layers divide by PP.")
CONTEXT_HEADS = Rule("context-heads", _CONTEXT, "inferred", "The heads and KV heads can be split TP x CP ways.")
CONTEXT_MODEL = Rule(
    "context-model", _CONTEXT, "inferred", "CP is used with a family and formats for which TensorRT-LLM has it."
)
MOE_PRODUCT = Rule("moe-product", _EXPERT, "certain", "moeTensor x moeExpert is TP.")
MOE_EXPERTS = Rule("moe-experts", _EXPERT, "certain", "The experts divide by moeExpert.")
MOE_CONTEXT = Rule("moe-context", _EXPERT, "certain", "Expert parallelism is not combined with CP.")
MOE_UNUSED = Rule("moe-unused", _EXPERT, "advice", "Expert parallelism is set only for a model with experts.")

_NO_MOE = (Fix("Remove parallelism.moeTensor and moeExpert.", {"parallelism": {"moeTensor": None, "moeExpert": None}}),)


def check_layout(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape, layout = facts.shape, spec.parallelism.layout
    if spec.output is Output.PYTORCH_CHECKPOINT:
        # It is not split: its server chooses a layout, and here the ranks only share the calibration data.
        return
    problems = []
    if shape.heads % layout.tensor:
        problems.append((HEADS, f"{shape.heads} attention heads do not divide by {layout.tensor}."))
    elif not splits_heads(shape, layout.tensor):
        message = f"{shape.kv_heads} KV heads neither divide by {layout.tensor} nor can be repeated to fill it."
        problems.append((KV_HEADS, message))
    elif uneven := [(name, width, ways) for name, width, ways in mlp_widths(spec, shape) if width % ways]:
        problems.append((INTERMEDIATE, "The {} {} does not divide by {}.".format(*uneven[0])))
    elif not splits_heads(shape, ways := layout.tensor * layout.context):
        message = (
            f"TensorRT-LLM splits attention over tensor x context = {ways} ranks, which {shape.heads} heads and "
            f"{shape.kv_heads} KV heads do not allow. An engine is likely to fail."
        )
        problems.append((CONTEXT_HEADS, message))
    if layout.pipeline > shape.layers:
        problems.append((LAYERS, f"{shape.layers} layers cannot fill {layout.pipeline} pipeline stages."))
    elif shape.layers % layout.pipeline and spec.quantization.enabled:
        message = (
            f"{shape.layers} layers do not divide by {layout.pipeline}. ModelOpt's own exporter refuses that, so "
            "TensorRT-LLM is untried with quantized stages of unequal size."
        )
        problems.append((EVEN_LAYERS, message))
    if layout.context > 1 and (untried := _untried_with_context(spec, shape)):
        problems.append((CONTEXT_MODEL, f"TensorRT-LLM's converters have no context parallelism for {untried}."))
    for rule, message in problems:
        yield rule.finding(message, fixes=nearest_layouts(spec, shape))
    yield from _check_experts(spec, shape)


def mlp_widths(spec: EngineBuildSpec, shape: ModelShape) -> list[tuple[str, int, int]]:
    """The name and width of each kind of MLP, and the ranks that share it."""
    tensor = spec.parallelism.tensor
    widths = [
        ("intermediate size", shape.plain_mlp_size, tensor),
        ("expert width", shape.expert_size, spec.parallelism.moe[0]),
        ("shared expert's width", shape.shared_expert_size, tensor),
        ("residual MLP's width", shape.hidden_size * shape.residual_mlp, tensor),
    ]
    return [entry for entry in widths if entry[1]]


def _untried_with_context(spec: EngineBuildSpec, shape: ModelShape) -> str | None:
    if not shape.family.context_parallel:
        return shape.architecture
    if not spec.quantization.scheme.context_parallel:
        return spec.quantization.format
    return "an INT8 KV cache" if spec.quantization.kv_cache == "int8" else None


def _check_experts(spec: EngineBuildSpec, shape: ModelShape) -> Iterator[Finding]:
    tensor, (within, across) = spec.parallelism.tensor, spec.parallelism.moe
    if within * across != tensor:
        yield MOE_PRODUCT.finding(f"moeTensor {within} x moeExpert {across} is not tensor {tensor}.", fixes=_NO_MOE)
    elif across > 1 and not shape.experts:
        yield MOE_UNUSED.finding(f"The model has no experts to divide {across} ways.", fixes=_NO_MOE)
    elif shape.experts % across:
        yield MOE_EXPERTS.finding(f"{shape.experts} experts do not divide by {across}.", fixes=_NO_MOE)
    elif across > 1 and spec.parallelism.context > 1:
        message = f"Expert parallelism ({across}) needs context 1, not {spec.parallelism.context}."
        yield MOE_CONTEXT.finding(message, fixes=[*_NO_MOE, setting("parallelism.context", 1)])

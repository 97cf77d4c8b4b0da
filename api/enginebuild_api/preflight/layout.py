"""Whether the model can be split as the spec asks."""

from collections.abc import Iterator

from enginebuild_api.layout import Layout
from enginebuild_api.preflight.findings import Finding
from enginebuild_api.shape import ModelShape
from enginebuild_api.spec import EngineBuildSpec


def check_layout(spec: EngineBuildSpec, shape: ModelShape) -> Iterator[Finding]:
    layout = spec.parallelism.layout
    if problem := _tensor_problem(shape, layout.tensor):
        rule, message = problem
        yield Finding(rule=rule, field="spec.parallelism.tensor", message=message, suggestion=_layouts(shape, layout))
    elif layout.context > 1 and _head_problem(shape, layout.tensor * layout.context):
        yield Finding(
            rule="context-heads",
            severity="warning",
            field="spec.parallelism.context",
            message=f"TensorRT-LLM splits attention over tensor x context = {layout.tensor * layout.context} ranks, "
            f"which {shape.heads} heads and {shape.kv_heads} KV heads do not allow. An engine is likely to fail.",
            suggestion=_layouts(shape, layout),
        )
    if layout.pipeline > shape.layers:
        yield Finding(
            rule="pipeline-layers",
            field="spec.parallelism.pipeline",
            message=f"{shape.layers} layers cannot fill {layout.pipeline} pipeline stages.",
            suggestion=f"Use pipeline {shape.layers} or less.",
        )


def _head_problem(shape: ModelShape, ways: int) -> tuple[str, str] | None:
    if shape.heads % ways:
        return "tensor-heads", f"{shape.heads} attention heads do not divide by {ways}."
    if shape.kv_heads % ways and ways % shape.kv_heads:
        return "tensor-kv-heads", f"{shape.kv_heads} KV heads neither divide by {ways} nor can be repeated to fill it."
    return None


def _tensor_problem(shape: ModelShape, tensor: int) -> tuple[str, str] | None:
    if problem := _head_problem(shape, tensor):
        return problem
    if shape.intermediate_size % tensor:
        return "tensor-intermediate", f"The intermediate size {shape.intermediate_size} does not divide by {tensor}."
    return None


def _layouts(shape: ModelShape, asked: Layout) -> str:
    sizes = [tensor for tensor in range(1, shape.heads + 1) if not _tensor_problem(shape, tensor)]
    same_world = [
        str(Layout(tensor, asked.world // tensor))
        for tensor in reversed(sizes)
        if asked.world % tensor == 0 and asked.world // tensor <= shape.layers
    ]
    text = f"Layouts that work: {', '.join(f'TP{size}' for size in sizes)}, each with PP up to {shape.layers}."
    return text + (f" On {asked.world} ranks: {', '.join(same_world)}." if same_world else "")

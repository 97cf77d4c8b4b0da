"""What validation can see of an engine, whose weights cannot be read."""

from enginebuild_api.models.shape import ModelShape
from enginebuild_api.resources.spec import EngineBuildSpec


def has_readable_checkpoint(spec: EngineBuildSpec, shape: ModelShape) -> bool:
    """Whether this is an engine whose checkpoint is compared with the source, and scored by the reference runtime."""
    return spec.is_text_engine and shape.family.native and not spec.weightless


def engine_gives_logits(spec: EngineBuildSpec) -> bool:
    """With pipeline stages, the C++ runner's leader waits for logits that the last stage never sends."""
    return not spec.speculative and spec.parallelism.pipeline == 1

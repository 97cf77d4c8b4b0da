"""How the model is split, and the GPUs that it is built on."""

from typing import Annotated, ClassVar

from pydantic import Field

from enginebuild_api.hardware.layout import Layout
from enginebuild_api.records import CrossFieldRule, Input

MAX_RANKS = 1024
_RankCount = Annotated[int, Field(ge=1, le=MAX_RANKS)]


class Parallelism(Input):
    tensor: _RankCount = Field(1, description="Ranks that share each layer's weights (TP).")
    pipeline: _RankCount = Field(1, description="Stages that the layers are divided into (PP).")
    context: _RankCount = Field(1, description="Ranks that share a prompt's tokens (CP).")
    moe_tensor: _RankCount | None = Field(
        None, description="Ranks that share each expert. Unset, it is tensor / moeExpert."
    )
    moe_expert: _RankCount | None = Field(
        None, description="Groups that the experts are divided into. Unset, it is tensor / moeTensor, or 1."
    )

    rules: ClassVar = (
        CrossFieldRule(
            cel=f"self.tensor * self.pipeline * self.context <= {MAX_RANKS}",
            holds=lambda parallelism: parallelism.layout.world <= MAX_RANKS,
            message=f"tensor x pipeline x context must be at most {MAX_RANKS}",
        ),
    )

    @property
    def moe(self) -> tuple[int, int]:
        """Tensor and expert parallelism of the experts. Their product must be `tensor`."""
        expert = self.moe_expert or max(self.tensor // (self.moe_tensor or self.tensor), 1)
        return self.moe_tensor or max(self.tensor // expert, 1), expert

    @property
    def layout(self) -> Layout:
        return Layout(self.tensor, self.pipeline, self.context, self.moe[1])


class Gpu(Input):
    product: str | None = Field(
        None,
        max_length=63,
        pattern=r"^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$",
        description="A value of the nvidia.com/gpu.product node label, or the name of a GPU profile in the chart. "
        "Unset, an engine takes the chart's default and a checkpoint is built on CPU.",
    )
    count: _RankCount | None = Field(
        None,
        description="GPUs to build an engine on, when fewer than its ranks. It cannot be run on those, "
        "so this needs validation.skip.",
    )
    per_node: _RankCount | None = Field(
        None,
        description="The most ranks in one pod, each with one GPU unless the build is on CPU. "
        "Unset, it is the GPU profile's value or 8, and on CPU all ranks share a pod.",
    )
    memory_limit_gib: int | None = Field(
        None,
        ge=1,
        le=4096,
        alias="memoryLimitGiB",
        description="The most memory that a rank's tensors take on its GPU while it quantizes or validates a "
        "checkpoint, for a GPU that others share. TensorRT-LLM does not follow it.",
    )

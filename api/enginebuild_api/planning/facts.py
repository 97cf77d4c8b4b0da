"""What preflight knows beyond the spec."""

from pydantic import Field

from enginebuild_api.hardware.gpus import GpuModel, look_up
from enginebuild_api.models.adapters import AdapterShape
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.records import Record


class Facts(Record):
    shape: ModelShape
    # Empty also when the check is offline.
    adapters: list[AdapterShape] = Field(default_factory=list)
    # What the adapter to be merged was saved with that the model lacks, such as "chat template".
    other_chat_settings: list[str] = Field(default_factory=list)
    # Of the image that runs the stages. None when it is not known.
    tensorrt_llm_version: str | None = None
    modelopt_version: str | None = None
    # What the chart says of the GPU that the spec names.
    profiled_gpu: GpuModel | None = None

    def gpu(self, product: str | None) -> GpuModel | None:
        return self.profiled_gpu if self.profiled_gpu and self.profiled_gpu.product == product else look_up(product)

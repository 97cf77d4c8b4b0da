"""Number formats for weights, activations and the KV cache."""

from typing import Literal

from pydantic import Field

from enginebuild_api.base import Input
from enginebuild_api.spec.sources import Source

Format = Literal["none", "fp8", "int8_sq", "int8_wo", "int4_wo", "int4_awq", "w4a8_awq", "nvfp4"]
KvCacheFormat = Literal["none", "fp8", "int8"]


class Calibration(Input):
    samples: int = Field(512, ge=1, le=65536, description="Number of calibration rows.")
    max_length: int = Field(512, ge=1, le=1 << 20, description="Tokens kept of each row.")
    dataset: Source | None = Field(None, description="Calibration text.")


class Quantization(Input):
    format: Format = Field("none", description="Format of the linear layers.")
    kv_cache: KvCacheFormat = Field("none", description="Format of the KV cache.")
    group_size: int | None = Field(None, ge=1, le=4096, description="Weights per scale in the AWQ formats.")
    calibration: Calibration = Field(default_factory=Calibration, description="How ranges are measured.")

    @property
    def enabled(self) -> bool:
        return self.format != "none" or self.kv_cache != "none"

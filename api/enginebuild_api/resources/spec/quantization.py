"""Number formats for weights, activations and the KV cache."""

from typing import Annotated, Literal

from pydantic import Field

from enginebuild_api.records import Input
from enginebuild_api.resources.spec.sources import Dataset

Format = Literal["none", "fp8", "int8_sq", "int8_wo", "int4_wo", "int4_awq", "w4a8_awq", "nvfp4"]
KvCacheFormat = Literal["none", "fp8", "int8"]


class Calibration(Input):
    samples: int = Field(512, ge=1, le=65536, description="Number of calibration rows.")
    max_length: int = Field(512, ge=1, le=1 << 20, description="Tokens kept of each row.")
    dataset: Dataset | None = Field(
        None, description="Text like that which the model will serve. Unset, Python's language reference."
    )
    seed: int = Field(0, ge=0, le=(1 << 31) - 1, description="Decides which rows are drawn.")


class Quantization(Input):
    format: Format = Field("none", description="Format of the linear layers.")
    kv_cache: KvCacheFormat = Field("none", description="Format of the KV cache.")
    group_size: int | None = Field(
        None,
        ge=1,
        le=4096,
        description="Weights per scale in the INT4 formats. Unset, it is 128, or 64 where 128 does not divide the "
        "model's widths.",
    )
    exclude_modules: list[Annotated[str, Field(min_length=1, max_length=253)]] = Field(
        default_factory=list,
        max_length=128,
        description="Linear layers to leave unquantized, by Hugging Face's names, with * for any text. "
        "The embedding and lm_head always are.",
    )
    calibration: Calibration = Field(default_factory=Calibration, description="How ranges are measured.")

    @property
    def enabled(self) -> bool:
        return self.format != "none" or self.kv_cache != "none"

    @property
    def calibrated(self) -> bool:
        """Weight-only rounding needs no data."""
        return self.format not in ("none", "int8_wo", "int4_wo") or self.kv_cache != "none"

"""Number formats for weights, activations and the KV cache."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from enginebuild_api.formats import FORMATS, KV_CACHE_FORMATS, Format, KvCacheFormat
from enginebuild_api.records import Input
from enginebuild_api.resources.spec.sources import Dataset

if TYPE_CHECKING:
    FormatName = str
    KvCacheName = str
else:
    FormatName, KvCacheName = Literal[*FORMATS], Literal[*KV_CACHE_FORMATS]


class Calibration(Input):
    samples: int = Field(512, ge=1, le=65536, description="Number of calibration rows.")
    max_length: int = Field(512, ge=1, le=1 << 20, description="Tokens kept of each row.")
    dataset: Dataset | None = Field(
        None, description="Text like that which the model will serve. Unset, Python's language reference."
    )
    seed: int = Field(0, ge=0, le=(1 << 31) - 1, description="Decides which rows are drawn.")


class Quantization(Input):
    format: FormatName = Field("none", description="Format of the linear layers.")
    kv_cache: KvCacheName = Field("none", description="Format of the KV cache.")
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
    def scheme(self) -> Format:
        return FORMATS[self.format]

    @property
    def kv_scheme(self) -> KvCacheFormat:
        return KV_CACHE_FORMATS[self.kv_cache]

    @property
    def enabled(self) -> bool:
        return self.format != "none" or self.kv_cache != "none"

    @property
    def calibrated(self) -> bool:
        return self.scheme.calibrated or self.kv_cache != "none"

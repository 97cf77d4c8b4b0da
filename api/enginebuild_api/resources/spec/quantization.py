"""Number formats for weights, activations and the KV cache."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from enginebuild_api.formats import FORMATS, KV_CACHE_FORMATS, Format, KvCacheFormat
from enginebuild_api.records import Input
from enginebuild_api.resources.spec.sources import Dataset

AUTO = "auto"

if TYPE_CHECKING:
    FormatName = str
    MixableName = str
    KvCacheName = str
else:
    FormatName, KvCacheName = Literal[*FORMATS, AUTO], Literal[*KV_CACHE_FORMATS]
    MixableName = Literal[*(name for name, each in FORMATS.items() if each.mixable)]

ModulePattern = Annotated[str, Field(min_length=1, max_length=253)]


class Calibration(Input):
    samples: int = Field(512, ge=1, le=65536, description="Number of calibration rows.")
    max_length: int = Field(512, ge=1, le=1 << 20, description="Tokens kept of each row.")
    dataset: Dataset | None = Field(
        None, description="Text like that which the model will serve. Unset, Python's language reference."
    )
    seed: int = Field(0, ge=0, le=(1 << 31) - 1, description="Decides which rows are drawn.")


class Override(Input):
    modules: list[ModulePattern] = Field(
        min_length=1, max_length=128, description="Linear layers, named as in excludeModules."
    )
    format: MixableName = Field(description="Their format.")


class Quantization(Input):
    format: FormatName = Field(
        "none",
        description="Format of the linear layers. auto mixes formats into the smallest PyTorchCheckpoint that meets "
        "validation.maxKlDivergence and maxPerplexityRatio.",
    )
    algorithm: Literal["max", "gptq"] | None = Field(
        None,
        description="How four-bit weights are rounded. max: to the nearest, as ModelOpt's presets do. gptq: with "
        "searched scales, and each error made up for by later weights. Unset, gptq wherever the builder rounds to "
        "four bits.",
    )
    overrides: list[Override] = Field(
        default_factory=list,
        max_length=64,
        description="Other formats for some modules of a PyTorchCheckpoint. The last one that matches counts, and "
        "excludeModules beats them all.",
    )
    kv_cache: KvCacheName = Field("none", description="Format of the KV cache.")
    group_size: int | None = Field(
        None,
        ge=1,
        le=4096,
        description="Weights per scale in the INT4 formats. Unset, it is 128, or 64 where 128 does not divide the "
        "model's widths.",
    )
    exclude_modules: list[ModulePattern] = Field(
        default_factory=list,
        max_length=128,
        description="Linear layers to leave unquantized, by Hugging Face's names, with * for any text. "
        "The embedding and lm_head always are.",
    )
    calibration: Calibration = Field(default_factory=Calibration, description="How ranges are measured.")

    @property
    def scheme(self) -> Format:
        """Of the modules that no override names. For auto, the widest that it may choose."""
        return FORMATS["none" if self.is_auto else self.format]

    @property
    def is_auto(self) -> bool:
        return self.format == AUTO

    @property
    def is_mixed(self) -> bool:
        """Whether modules may differ in their formats."""
        return self.is_auto or bool(self.overrides)

    @property
    def schemes(self) -> list[Format]:
        """Those that the spec names."""
        return list(dict.fromkeys([self.scheme, *(FORMATS[each.format] for each in self.overrides)]))

    @property
    def has_weights(self) -> bool:
        """Whether any weights are asked to be quantized."""
        return self.is_auto or any(each.weights for each in self.schemes)

    @property
    def kv_scheme(self) -> KvCacheFormat:
        return KV_CACHE_FORMATS[self.kv_cache]

    @property
    def enabled(self) -> bool:
        return self.has_weights or self.kv_cache != "none"

"""LoRA adapters."""

from typing import Annotated, ClassVar

from pydantic import Field

from enginebuild_api.records import CrossFieldRule, Input
from enginebuild_api.resources.spec.sources import Source


class Adapter(Source):
    name: str = Field(
        max_length=63, pattern=r"^[a-z0-9]([-a-z0-9_.]*[a-z0-9])?$", description="What reports call the adapter."
    )


class Lora(Input):
    adapters: list[Adapter] = Field(
        min_length=1, max_length=16, description="Adapters in PEFT's format. A request selects one by its position."
    )
    max_rank: int | None = Field(
        None, ge=1, le=4096, description="The largest rank that the engine takes. Unset, the adapters' largest."
    )
    target_modules: list[Annotated[str, Field(max_length=32)]] | None = Field(
        None,
        min_length=1,
        max_length=32,
        description="Modules that take adapters, by TensorRT-LLM's names, such as attn_q. Unset, the adapters' own.",
    )
    merge: bool = Field(
        False,
        description="Fold the one adapter into the weights, before quantizing. The artifact then takes no adapters.",
    )

    rules: ClassVar = (
        CrossFieldRule(
            cel="self.adapters.all(a, self.adapters.exists_one(b, b.name == a.name))",
            holds=lambda lora: len({adapter.name for adapter in lora.adapters}) == len(lora.adapters),
            message="must each have their own name",
            field="adapters",
        ),
    )

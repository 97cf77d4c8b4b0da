"""Exceptions to preflight."""

from typing import Annotated

from pydantic import Field

from enginebuild_api.records import Input


class Preflight(Input):
    waive: list[Annotated[str, Field(max_length=63)]] = Field(
        default_factory=list, max_length=64, description="Ids of rules whose errors count as warnings."
    )

"""What preflight knows beyond the spec."""

from pydantic import Field

from enginebuild_api.adapters import AdapterShape
from enginebuild_api.base import Record
from enginebuild_api.shape import ModelShape


class Facts(Record):
    shape: ModelShape
    # Empty also when the check is offline.
    adapters: list[AdapterShape] = Field(default_factory=list)
    # Of the image that runs the stages. None when it is not known.
    tensorrt_llm_version: str | None = None
    modelopt_version: str | None = None

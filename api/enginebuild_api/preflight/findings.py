"""What a preflight rule says."""

from typing import Literal

from pydantic import Field

from enginebuild_api.base import Record
from enginebuild_api.reasons import Reason


class Finding(Record):
    rule: str
    severity: Literal["error", "warning"] = "error"
    field: str
    message: str
    suggestion: str
    reason: Reason = Field(Reason.INVALID_SPEC, exclude=True)

    def __str__(self) -> str:
        return f"{self.field}: {self.message} {self.suggestion}"

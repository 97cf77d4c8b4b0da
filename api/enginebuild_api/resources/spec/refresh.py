"""Following sources that change."""

import re
from typing import ClassVar

from pydantic import Field

from enginebuild_api.records import CrossFieldRule, Input

DEFAULT_PERPLEXITY_RATIO = 1.25
LEAST_INTERVAL_SECONDS = 60

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


class Refresh(Input):
    interval: str | None = Field(
        None,
        min_length=2,
        max_length=32,
        pattern=r"^([1-9][0-9]{0,2}d)?([0-9]{1,4}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?$",
        description="How often the sources are looked at, such as 15m, 1h30m or 1d. At least 1m. "
        "Unset, only `enginebuild refresh` does that.",
    )
    max_perplexity_ratio: float | None = Field(
        None,
        ge=1,
        le=1e9,
        description="Bound on a refreshed model's perplexity divided by the last good artifact's, on the same text. "
        f"Unset, it is {DEFAULT_PERPLEXITY_RATIO}.",
    )
    history_limit: int = Field(
        5, ge=1, le=20, description="How many good artifacts status.history keeps. Pruning spares them."
    )
    pin: str | None = Field(
        None,
        max_length=71,
        pattern=r"^sha256:[0-9a-f]{64}$",
        description="The digest of an artifact in status.history. While it is set, that is the build's artifact, "
        "and the sources are not looked at.",
    )

    rules: ClassVar = (
        CrossFieldRule(
            cel="!has(self.interval) || self.interval.contains('d') || duration(self.interval) >= duration('1m')",
            holds=lambda refresh: refresh.seconds is None or refresh.seconds >= LEAST_INTERVAL_SECONDS,
            message="must be at least 1m",
            field="interval",
        ),
    )

    @property
    def seconds(self) -> int | None:
        if self.interval is None:
            return None
        return sum(int(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(r"(\d+)(\w)", self.interval))

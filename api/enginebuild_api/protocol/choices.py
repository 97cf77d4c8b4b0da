"""What quantizing chose. The manifest holds it, and `enginebuild report` shows it."""

from pydantic import Field

from enginebuild_api.records import Record


class Estimate(Record):
    """One mixture of formats, and the KL divergence that its modules' sensitivities add up to on calibration rows."""

    bits_per_weight: float
    kl_divergence: float


class Trial(Record):
    """A mixture that `format: auto` wrote, and what validation found."""

    estimate: Estimate
    # The larger of the figures for the evaluation rows and for the general text. None where it is not finite.
    kl_divergence: float | None = None
    perplexity_ratio: float | None = None
    # The names of the checks that failed.
    failed: list[str] = Field(default_factory=list)


class Choices(Record):
    # Over the decoder layers' matrices, with their scales.
    bits_per_weight: float
    # For each decoder layer, the format of each module by its name there. Routed experts count as one module.
    formats: list[dict[str, str]] = Field(default_factory=list)
    # The rest is for `format: auto`: this mixture, the least loss at each size from the smallest up, and the trials
    # in order, the last of which is this mixture.
    estimate: Estimate | None = None
    frontier: list[Estimate] = Field(default_factory=list)
    trials: list[Trial] = Field(default_factory=list)

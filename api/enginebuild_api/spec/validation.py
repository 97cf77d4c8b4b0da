"""What an artifact must show before it is Ready."""

from typing import Annotated

from pydantic import Field

from enginebuild_api.base import Input
from enginebuild_api.spec.sources import Dataset


class Validation(Input):
    skip: bool = Field(
        False, description="Run no check. The status and the manifest say that the artifact is unvalidated."
    )
    prompts: list[Annotated[str, Field(min_length=1, max_length=4096)]] | None = Field(
        None,
        min_length=1,
        max_length=16,
        description="Texts that the artifact and the source continue, cut to fit the model and the limits. "
        "Unset, three built-in ones.",
    )
    dataset: Dataset | None = Field(
        None,
        description="Evaluation text. Unset, rows that are held out of the calibration data. "
        "A row that calibration uses is never evaluated.",
    )
    new_tokens: int = Field(
        16, ge=1, le=1024, description="Tokens to generate for each prompt, where the limits allow."
    )
    max_kl_divergence: float | None = Field(
        None,
        ge=0,
        le=1000,
        description="Bound on the mean KL divergence of the artifact's next-token distribution from the source's. "
        "Unset, it is 0.01 for unquantized weights.",
    )
    min_top1_agreement: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Least share of the artifact's best tokens that are the source's best, or nearly tied with it. "
        "Unset, it is 0.95 for unquantized weights.",
    )
    max_weight_error: float | None = Field(
        None,
        ge=0,
        le=1000,
        description="Bound on any tensor's relative error against the source, after the cast to dtype. "
        "Unset, it is 0 for unquantized weights.",
    )

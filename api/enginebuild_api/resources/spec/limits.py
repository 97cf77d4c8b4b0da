"""The sizes that an engine is built for."""

from typing import Annotated, ClassVar

from pydantic import Field

from enginebuild_api.records import CrossFieldRule, Input

MAX_TOKENS = 1 << 24
_DEFAULT_BATCH = 32
_DEFAULT_TOKENS = 8192
_ROOM_FOR_OUTPUT = 256

TokenCount = Annotated[int, Field(ge=1, le=MAX_TOKENS)]


class ExplicitLimits(Input):
    max_batch_size: int = Field(description="Requests in one batch.")
    max_input_len: int = Field(description="Tokens in a prompt.")
    max_seq_len: int = Field(description="Tokens in a prompt and its output.")
    max_num_tokens: int = Field(description="Tokens in one step, over the whole batch.")
    max_beam_width: int = Field(description="Beams per request.")

    def step_tokens(self, *, packed: bool) -> int:
        return self.max_num_tokens if packed else self.max_batch_size * self.max_input_len


class Limits(Input):
    max_batch_size: int = Field(_DEFAULT_BATCH, ge=1, le=65536, description="Requests in one batch.")
    max_input_len: TokenCount | None = Field(None, description="Tokens in a prompt. Unset, it is maxSeqLen less one.")
    max_seq_len: int | None = Field(
        None,
        ge=2,
        le=MAX_TOKENS,
        description=f"Tokens in a prompt and its output. Unset, it is the model's positions up to {_DEFAULT_TOKENS}, "
        f"or maxInputLen + {_ROOM_FOR_OUTPUT} when that is too few.",
    )
    max_num_tokens: TokenCount | None = Field(
        None,
        description=f"Tokens in one step, over the whole batch. Unset, it is {_DEFAULT_TOKENS}, or maxInputLen when "
        "that is more, and at most maxBatchSize x maxSeqLen.",
    )
    max_beam_width: int = Field(1, ge=1, le=1024, description="Beams per request.")

    rules: ClassVar = (
        CrossFieldRule(
            cel="!has(self.maxInputLen) || !has(self.maxSeqLen) || self.maxInputLen <= self.maxSeqLen",
            holds=lambda limits: (limits.max_input_len or 0) <= (limits.max_seq_len or MAX_TOKENS),
            message="must be at most maxSeqLen, which counts the prompt and its output",
            field="maxInputLen",
        ),
    )

    def explicit(self, max_positions: int) -> ExplicitLimits:
        """Every limit as a number: trtllm-build's own defaults can ask for hundreds of GB of scratch memory."""
        seq_len = self.max_seq_len or min(max_positions, _DEFAULT_TOKENS)
        if self.max_seq_len is None and self.max_input_len is not None and self.max_input_len >= seq_len:
            seq_len = self.max_input_len + _ROOM_FOR_OUTPUT
        input_len = self.max_input_len or max(seq_len - 1, 1)
        return ExplicitLimits(
            max_batch_size=self.max_batch_size,
            max_input_len=input_len,
            max_seq_len=seq_len,
            max_num_tokens=self.max_num_tokens or min(max(_DEFAULT_TOKENS, input_len), self.max_batch_size * seq_len),
            max_beam_width=self.max_beam_width,
        )

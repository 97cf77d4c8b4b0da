"""What an artifact must show before it is Ready."""

from typing import Annotated, Literal

from pydantic import Field

from enginebuild_api.records import Input
from enginebuild_api.resources.spec.diffusion import Images
from enginebuild_api.resources.spec.limits import MAX_TOKENS, TokenCount
from enginebuild_api.resources.spec.questions import Questions
from enginebuild_api.resources.spec.sources import Dataset

# The tokens that are scored come from at least this many rows, where there are so many.
LEAST_ROWS = 8


class Sampling(Input):
    temperature: float = Field(0.8, ge=0.01, le=100, description="What the logits are divided by.")
    top_k: int = Field(100, ge=1, le=1024, description="Draw from this many of the best tokens.")
    top_p: float = Field(0.8, ge=0.01, le=1, description="Of those, draw from the best that hold this probability.")
    seed: int = Field(0, ge=0, le=(1 << 31) - 1, description="Seed of the draws.")


class Runtime(Input):
    attention_window: TokenCount | None = Field(
        None, description="Tokens that each one attends to. Unset, the model's sliding window."
    )
    chunked_context: bool | None = Field(
        None,
        description="Read a long prompt limits.maxNumTokens at a time. Unset, it is on when a prompt can be longer "
        "than that and the engine has paged context FMHA.",
    )
    multi_block: bool = Field(True, description="Spread an engine's attention over a long sequence across GPU blocks.")
    kv_cache_reuse: bool | None = Field(
        None, description="Reuse the keys and values of earlier prompts. Unset, it is on where the artifact allows."
    )


class LongPrompts(Input):
    count: int = Field(1, ge=0, le=16, description="How many. 0 turns the check off.")
    tokens: TokenCount | None = Field(
        None, description="Tokens in each. Unset, the most that the limits and the model allow."
    )


class Rouge(Input):
    against: Literal["source", "summaries"] = Field(
        "source", description="source: what transformers writes with the source model. summaries: the data set's own."
    )
    min_score: float | None = Field(
        None,
        ge=0,
        le=100,
        description="Least mean ROUGE-1 F-measure, from 0 to 100. Unset, the bound follows from the format, and "
        "against summaries from the source's own score.",
    )
    samples: int = Field(8, ge=1, le=64, description="Rows of the evaluation data to summarize.")
    prompt_tokens: int | None = Field(
        None,
        ge=16,
        le=MAX_TOKENS,
        description="Tokens in each prompt: a row is cut, or filled up with other rows before it. "
        "Unset, rows are cut at 1024.",
    )
    new_tokens: int = Field(100, ge=1, le=1024, description="Most tokens in a summary, where the limits allow.")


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
    tokens: int | None = Field(
        None,
        ge=128,
        le=1 << 20,
        description="Tokens of the evaluation rows to score. Unset, an eighth of the calibration's samples x "
        "maxLength, from 2048 to 8192, and 2048 for a build that does not calibrate.",
    )
    questions: Questions | None = Field(
        None, description="Your own questions, on which accuracy is compared with the source's. Unset, none are asked."
    )
    new_tokens: int = Field(
        16, ge=1, le=1024, description="Tokens to generate for each prompt, where the limits allow."
    )
    beams: int | None = Field(
        None,
        ge=1,
        le=1024,
        description="Beams in the checks of beam search and ROUGE. Unset, limits.maxBeamWidth, or 1 with lookahead.",
    )
    sampling: Sampling | None = Field(
        None, description="The check of sampled text. Unset, it runs for an engine and not for a checkpoint."
    )
    long_prompts: LongPrompts | None = Field(
        None, description="The check of long prompts. Unset, it runs for an engine and not for a checkpoint."
    )
    rouge: Rouge | None = Field(None, description="The check of summaries. Unset, it does not run.")
    images: Images | None = Field(None, description="What a DiT samples. Unset, its fields' defaults.")
    runtime: Runtime = Field(
        default_factory=Runtime, description="Options that a server sets at run time. They do not change the artifact."
    )
    max_kl_divergence: float | None = Field(
        None,
        ge=0,
        le=1000,
        description="Bound on the mean KL divergence of the artifact's next-token distribution from the source's. "
        "Unset, it is 0.25, or less for a format that loses less: 0.01 without quantization.",
    )
    min_top1_agreement: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Least share of the artifact's best tokens that are the source's best, or nearly tied with it. "
        "Unset, it follows from the formats, and is 0.95 without quantization.",
    )
    max_weight_error: float | None = Field(
        None,
        ge=0,
        le=1000,
        description="Bound on any tensor's relative error against the source, after the cast to dtype. "
        "Unset, it is 0 for an unquantized tensor, and for a quantized one a little more than plain rounding gives.",
    )
    max_perplexity_ratio: float | None = Field(
        None,
        ge=0,
        le=1e9,
        description="Bound on the artifact's perplexity divided by the source's, on the evaluation rows and on "
        "built-in general text. Unset, it is 1.25, or less for a format that loses less.",
    )
    max_perplexity: float | None = Field(
        None,
        ge=1,
        le=1e9,
        description="Bound on the artifact's own perplexity, whatever the source's is: on the rows of dataset, or "
        "without one on built-in general text. Unset, there is none.",
    )
    max_score_error: float | None = Field(
        None,
        ge=0,
        le=1e9,
        description="For a score head: the most error of its scores, relative to how much they differ between texts. "
        "Unset, it follows the format.",
    )
    min_cosine_similarity: float | None = Field(
        None,
        ge=0,
        le=1,
        description="For an embedding model: the least mean cosine between its embeddings and the source's. "
        "Unset, it follows the format.",
    )
    min_rank_agreement: float | None = Field(
        None,
        ge=0,
        le=1,
        description="For either: the least share of pairs of texts that it orders as the source does. "
        "Unset, it follows the format.",
    )
    max_scale_factor: float = Field(
        1.5,
        ge=1,
        le=1e9,
        description="The most that an activation or KV cache scale may differ, either way, from the one that the "
        "source's ranges on the calibration rows call for.",
    )

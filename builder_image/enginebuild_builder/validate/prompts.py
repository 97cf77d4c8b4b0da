"""What the artifact is asked, cut to what the model and the engine can take."""

from typing import Any, NamedTuple

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import EVALUATION_DATA, MODEL
from enginebuild_api.resources.spec.validation import LEAST_ROWS
from enginebuild_builder.inputs.data.tokens import BUILT_IN, dataset_field, each_rows_tokens, random_rows, text_tokens
from enginebuild_builder.modeling.runner import Request
from enginebuild_builder.validate.general_text import PASSAGES
from enginebuild_builder.validate.token_budget import within_budget

# About a hundred tokens each: an error in the rotary embedding grows with the distance between tokens.
DEFAULT_PROMPTS = (
    "The ferry leaves the north pier at seven, calls at two small islands, and reaches the mainland shortly before "
    "noon. In winter the second stop is often missed, because the harbour there is shallow and the wind blows straight "
    "into it. The islanders have learned to read the sky, and they order flour, fuel and medicine a week ahead. Last "
    "January a storm kept the boat away for nine days, and the baker ran out of everything except oats. When the ferry "
    "finally left the north pier again, the first thing that the captain did was",
    "A function that finds the median of a list first sorts the values and then looks at the middle. With an even "
    "number of values, it takes the mean of the two in the middle.\n\ndef median(values):\n"
    "    ordered = sorted(values)\n    middle = len(ordered) // 2\n    if len(ordered) % 2 == 1:\n"
    "        return ordered[middle]\n    return (ordered[middle - 1] + ordered[middle]) / 2\n\n"
    "The function that finds the mean is shorter:\n\ndef mean(values):",
    "Question: A gardener plants 12 rows of beans with 8 plants in each row, and 5 rows of onions with 20 plants in "
    "each row. Slugs eat a quarter of the beans and none of the onions. How many plants are left?\nAnswer: There are "
    "12 times 8, or 96, bean plants. A quarter of 96 is 24, so 72 beans are left. There are 5 times 20, or 100, onion "
    "plants. To find how many plants are left in all, we",
)
_RANDOM_LENGTHS = (128, 113, 98)
# Logits take half a megabyte a position with a large vocabulary.
_SCORED_POSITIONS = 128
# For a model that scores or embeds, whose texts are all ranked against each other.
_VECTOR_TOKENS, _VECTOR_ROWS = 2048, 64

Rows = list[list[int]]


class Texts(NamedTuple):
    """The tokens of the prompts that the artifact continues, and of the rows on which it is scored."""

    greedy: Request
    evaluation: Rows
    general: Rows


def make_texts(job: Job, tokenizer: Any) -> Texts:
    """Only a source without a tokenizer gets seeded random tokens. Random weights are not scored."""
    if job.spec.model.config is not None:
        return Texts(make_request(job, tokenizer), [], [])
    return Texts(make_request(job, tokenizer), _evaluation_rows(job, tokenizer), general_rows(job, tokenizer))


def make_request(job: Job, tokenizer: Any) -> Request:
    longest_sequence = longest_prompt = job.shape.max_positions
    if limits := job.resolved.limits:
        longest_sequence = min(longest_sequence, limits.max_seq_len)
        longest_prompt = min(limits.max_input_len, limits.max_num_tokens)
    new_tokens = max(min(job.spec.validation.new_tokens, longest_sequence // 2), 1)
    if limits and job.spec.build.kv_cache == "disabled":
        new_tokens = 1
    longest = max(min(longest_prompt, longest_sequence - new_tokens), 1)
    if given := job.spec.validation.prompts:
        fields = (f"spec.validation.prompts[{index}]" for index in range(len(given)))
        prompts = [text_tokens(job, tokenizer, text, longest, field) for text, field in zip(given, fields, strict=True)]
    elif tokenizer is not None:
        prompts = [text_tokens(job, tokenizer, text, longest, BUILT_IN) for text in DEFAULT_PROMPTS]
    else:
        prompts = random_rows(job, 0, [min(length, longest) for length in _RANDOM_LENGTHS])
    return Request(prompts, new_tokens, _SCORED_POSITIONS)


def general_rows(job: Job, tokenizer: Any) -> Rows:
    if tokenizer is None:
        return random_rows(job, 2, [_row_length(job)] * len(PASSAGES))
    return [text_tokens(job, tokenizer, text, _row_length(job), BUILT_IN) for text in PASSAGES]


def _evaluation_rows(job: Job, tokenizer: Any) -> Rows:
    """A build with no such rows has none."""
    if EVALUATION_DATA not in job.inputs:
        return []
    tokens, longest = job.spec.scored_tokens, job.spec.longest_scored_row(job.shape.max_positions)
    if job.shape.task != "generate":
        tokens, longest = _VECTOR_TOKENS, _row_length(job)
    drawn = each_rows_tokens(job, EVALUATION_DATA, tokenizer, min(longest, tokens))
    if tokenizer is None:
        drawn = iter(random_rows(job, 1, [_row_length(job)] * (tokens // _row_length(job) + LEAST_ROWS)))
    if not (rows := within_budget(drawn, tokens)):
        field, message = dataset_field(job.spec, EVALUATION_DATA), "no row has the two tokens that scoring needs."
        raise BuildError(Reason.INVALID_SPEC, field or MODEL, message, f"Set {EVALUATION_DATA} to longer text.")
    return rows if job.shape.task == "generate" else rows[:_VECTOR_ROWS]


def _row_length(job: Job) -> int:
    return min(_SCORED_POSITIONS, job.shape.max_positions - 1)

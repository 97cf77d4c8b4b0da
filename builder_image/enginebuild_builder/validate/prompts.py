"""What the artifact is asked, cut to what the model and the engine can take."""

import random
from bisect import bisect
from itertools import accumulate
from typing import Any

from enginebuild_api.job import Job
from enginebuild_api.spec import EVALUATION_DATA
from enginebuild_builder.data.rows import read_rows
from enginebuild_builder.runtime.runner import Request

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
_EVALUATED_POSITIONS = 2048
_ROWS_AT_ONCE = 4


def make_request(job: Job, tokenizer: Any) -> tuple[Request, bool]:
    """The request, and whether it is text. Without a tokenizer that fits the model, it is seeded random tokens."""
    vocabulary = job.shape.vocab_size
    texts = job.spec.validation.prompts or DEFAULT_PROMPTS
    prompts = [] if tokenizer is None else [tokenizer.encode(text) for text in texts]
    is_text = bool(prompts) and all(prompt and max(prompt) < vocabulary for prompt in prompts)
    if not is_text:
        generator = random.Random(0)
        prompts = [generator.choices(range(vocabulary), k=length) for length in _RANDOM_LENGTHS]

    longest_sequence = longest_prompt = job.shape.max_positions
    if limits := job.resolved.limits:
        longest_sequence = min(longest_sequence, limits.max_seq_len)
        longest_prompt = min(limits.max_input_len, limits.max_num_tokens)
    new_tokens = max(min(job.spec.validation.new_tokens, longest_sequence // 2), 1)
    if limits and job.spec.build.kv_cache == "disabled":
        new_tokens = 1
    longest_prompt = max(min(longest_prompt, longest_sequence - new_tokens), 1)
    return Request([prompt[:longest_prompt] for prompt in prompts], new_tokens, _SCORED_POSITIONS), is_text


def evaluation_requests(job: Job, tokenizer: Any) -> list[Request]:
    """For the logits at every position of the first evaluation rows. A build with no such rows has none."""
    vocabulary, longest = job.shape.vocab_size, min(_SCORED_POSITIONS, job.shape.max_positions - 1)
    rows = read_rows(job, EVALUATION_DATA)
    sequences = (
        [] if tokenizer is None else [tokens for row in rows if len(tokens := row.tokens(tokenizer, longest)) > 1]
    )
    if rows and (not sequences or max(map(max, sequences)) >= vocabulary):
        generator = random.Random(1)
        sequences = [generator.choices(range(vocabulary), k=longest) for _ in range(_EVALUATED_POSITIONS // longest)]
    sequences = sequences[: bisect(list(accumulate(map(len, sequences))), _EVALUATED_POSITIONS)]
    starts = range(0, len(sequences), _ROWS_AT_ONCE)
    return [Request(sequences[start : start + _ROWS_AT_ONCE], 1, longest) for start in starts]

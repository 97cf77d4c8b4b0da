"""Draws enough evaluation rows for `validation.tokens`, whatever their order in the files."""

import hashlib
from collections.abc import Iterable
from heapq import heappop, heappush

from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.spec.limits import MAX_TOKENS
from enginebuild_api.resources.spec.validation import LEAST_ROWS
from enginebuild_builder.inputs.data.rows import Row
from enginebuild_builder.inputs.data.shorten import shortened

# So many are drawn even for few tokens, since ROUGE may summarize as many.
EVALUATION_ROWS = 64
HOLD_OUT = "hold out"
# Rows are drawn before there is a tokenizer. Text averages about four characters a token, so this leaves some to spare.
_CHARACTERS_PER_TOKEN = 8
# The model's positions are not known here either, so no row is counted on for more tokens than any model reads.
_SURE_TOKENS = 512


def rank_of(salt: str, row: Row) -> bytes:
    """Its place in a shuffle that depends neither on the file's order nor on the version of Python."""
    return hashlib.sha256(f"{salt}\n{row.text}".encode()).digest()


def draw_evaluation(rows: Iterable[Row], spec: EngineBuildSpec) -> list[Row]:
    """The start of a shuffle of distinct rows. No others are held meanwhile."""
    last_first: list[tuple[int, int, Row]] = []
    spare, counted, kept = -spec.scored_tokens, _most_counted(spec), kept_tokens(spec)
    for row in rows:
        place = -int.from_bytes(rank_of(HOLD_OUT, row))
        if spare >= 0 and len(last_first) >= EVALUATION_ROWS and place < last_first[0][0]:
            continue
        spare += (tokens := _least_tokens(row, counted))
        heappush(last_first, (place, tokens, shortened(row, kept)))
        while len(last_first) > EVALUATION_ROWS and spare >= last_first[0][1]:
            spare -= heappop(last_first)[1]
    return [row for _, _, row in sorted(last_first, reverse=True)]


def are_enough(rows: Iterable[Row], spec: EngineBuildSpec) -> bool:
    counted = _most_counted(spec)
    return sum(_least_tokens(row, counted) for row in rows) >= spec.scored_tokens


def kept_tokens(spec: EngineBuildSpec) -> int:
    """The most that any check reads of a row."""
    rouge = spec.validation.rouge
    return max(spec.longest_scored_row(MAX_TOKENS), (rouge and rouge.prompt_tokens) or 0)


def _most_counted(spec: EngineBuildSpec) -> int:
    return min(spec.scored_tokens // LEAST_ROWS, spec.longest_scored_row(MAX_TOKENS), _SURE_TOKENS)


def _least_tokens(row: Row, most: int) -> int:
    return min(max(len(row.text) // _CHARACTERS_PER_TOKEN, 1), most)

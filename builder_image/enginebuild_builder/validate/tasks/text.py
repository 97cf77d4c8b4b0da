"""Text as the task checks see it: the prompts that they make from rows, and what a run of tokens says."""

import json
import random
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, cycle, islice, takewhile
from pathlib import Path
from typing import Any

from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import EVALUATION_DATA
from enginebuild_builder.inputs.data.default_text import default_rows
from enginebuild_builder.inputs.data.rows import Row, read_rows
from enginebuild_builder.inputs.data.tokens import BUILT_IN, dataset_field, encode_text

_SUMMARY_CUE = "\nTL;DR:"


class Text:
    """Without a tokenizer, prompts are seeded random tokens, and each token's number is a word."""

    def __init__(self, job: Job, tokenizer: Any) -> None:
        self._job, self._tokenizer = job, tokenizer
        self.has_tokenizer = tokenizer is not None

    @cached_property
    def rows(self) -> list[Row]:
        return read_rows(self._job.inputs, EVALUATION_DATA) or default_rows()

    def running_text(self, first_row: int, length: int) -> list[int]:
        """Exactly `length` tokens, from rows one after another."""
        start = self._start()
        rows = islice(cycle(self.rows), first_row, first_row + length)
        tokens = chain(start, chain.from_iterable(self._encode(f"{row.text}\n\n", length) for row in rows))
        return list(islice(tokens, length))

    def to_summarize(self, row: Row, length: int, filled: bool) -> list[int]:
        """The row and a cue, in at most `length` tokens. Other rows go before a short one that must be `filled`."""
        cue = self._encode(_SUMMARY_CUE, length)[: length // 4]
        start = self._start()[: length - 1]
        ending = self._encode(row.text, length)[: length - len(start) - len(cue)] + cue
        if filled and length - len(ending) > len(start):
            start = self.running_text(self.rows.index(row) + 1, length - len(ending))
        return start + ending

    def until_end(self, tokens: Sequence[int]) -> list[int]:
        """What a server would return: runners go on past an end token."""
        return list(takewhile(lambda token: token not in self._end_tokens, tokens))

    def completion(self, tokens: Sequence[int]) -> str:
        tokens = self.until_end(tokens)
        if not self.has_tokenizer:
            return " ".join(map(str, tokens))
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def _start(self) -> list[int]:
        """The tokens that the tokenizer puts before any text."""
        if not self.has_tokenizer:
            return []
        return list(takewhile(self._tokenizer.all_special_ids.__contains__, self._tokenizer.encode("a")))

    def _encode(self, text: str, most: int) -> list[int]:
        vocabulary = self._job.shape.vocab_size
        if not self.has_tokenizer:
            return random.Random(text).choices(range(vocabulary), k=min(len(text) // 4 + 1, most))
        where = (EVALUATION_DATA in self._job.inputs and dataset_field(self._job.spec, EVALUATION_DATA)) or BUILT_IN
        return encode_text(text, where, self._tokenizer, most, vocabulary, add_special_tokens=False)

    @cached_property
    def _end_tokens(self) -> set[int]:
        found = [self._tokenizer.eos_token_id] if self.has_tokenizer else []
        for name in ("config.json", "generation_config.json"):
            try:
                ends = json.loads(Path(self._job.source_dir, name).read_bytes())["eos_token_id"]
            except (OSError, ValueError, KeyError, TypeError):
                continue
            found += ends if isinstance(ends, list) else [ends]
        return {token for token in found if isinstance(token, int)}

"""The rows that prepare drew, as the stages read them."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from enginebuild_api.base import Record
from enginebuild_api.job import Job


class Row(Record):
    # For a conversation, its turns one after another.
    text: str
    messages: list[dict[str, str]] | None = None
    summary: str | None = None

    def tokens(self, tokenizer: Any, max_length: int) -> list[int]:
        """A conversation goes through the model's chat template, if it has one."""
        if self.messages and tokenizer.chat_template:
            text = tokenizer.apply_chat_template(self.messages, tokenize=False)
            return list(tokenizer.encode(text, add_special_tokens=False)[:max_length])
        return list(tokenizer.encode(self.text)[:max_length])


ROWS = TypeAdapter(list[Row])


def read_rows(job: Job, field: str) -> list[Row]:
    """`field` is CALIBRATION_DATA or EVALUATION_DATA. A build that needs no such data has no rows."""
    fetched = job.inputs.get(field)
    return ROWS.validate_json(Path(fetched.folder, *fetched.files).read_bytes()) if fetched else []

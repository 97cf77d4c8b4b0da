"""The user's questions: prepare reads and draws them, and validation reads those that were drawn."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from heapq import nsmallest
from string import ascii_uppercase
from typing import Any

from pydantic import Field, TypeAdapter

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.job import Fetched
from enginebuild_api.resources.spec import QUESTIONS
from enginebuild_api.resources.spec.questions import Questions
from enginebuild_builder.inputs.data.columns import cells_of, starts_of, value_at
from enginebuild_builder.inputs.data.dataset import EVALUATION_SPLITS, read_files
from enginebuild_builder.inputs.data.records import Columns, DataError, parsed, plain
from enginebuild_builder.inputs.data.rows import Placed, read_placed
from enginebuild_builder.inputs.sources.base import OpenSource

_CHOICES = "choices"


class Question(Placed):
    text: str
    # Empty for exact match.
    choices: list[str] = Field(default_factory=list)
    # The position of the right choice.
    right: int | None = None
    # For exact match, the texts that count as right.
    answers: list[str] = Field(default_factory=list)


QUESTION_LIST = TypeAdapter(list[Question])


def draw_questions(source: OpenSource, settings: Questions) -> list[Question]:
    """In an order of their own. A repeated question counts each time, as in lm-evaluation-harness."""
    drawn = nsmallest(
        settings.samples,
        _read(source, settings),
        key=lambda question: hashlib.sha256(question.model_dump_json().encode()).digest(),
    )
    if not drawn:
        raise BuildError(Reason.SOURCE_CORRUPT, source.field, "it has no question in it.", "Add rows, or set file.")
    return drawn


def read_questions(inputs: Mapping[str, Fetched]) -> list[Question]:
    return read_placed(inputs[QUESTIONS], QUESTION_LIST) if QUESTIONS in inputs else []


def question_of(record: Any, settings: Questions, where: str) -> Question | None:
    """None for a blank record."""
    if not isinstance(record, Mapping):
        raise DataError(f"has no columns at {where}", "Give each row a question and an answer, as in JSON Lines or CSV")
    cells = cells_of(record)
    if all(cell in (None, "") for cell in cells.values()):
        return None
    text = _text(value_at(cells, settings.question_column, "questionColumn", where)[0], "question", where)
    answer = value_at(cells, settings.answer_column, "answerColumn", where)[0]
    if choices := _choices(cells, settings, where):
        return Question(text=text, choices=choices, right=_right_choice(answer, choices, where))
    answers = answer if isinstance(answer, list) and answer else [answer]
    return Question(text=text, answers=[_text(each, "answer", where).strip() for each in answers])


def _read(source: OpenSource, settings: Questions) -> Iterator[Question]:
    others = (*starts_of(settings.choices_column or _CHOICES), *starts_of(settings.answer_column))
    columns = Columns(starts_of(settings.question_column), others, field="questionColumn")
    files = read_files(source, settings, EVALUATION_SPLITS, columns, lambda row, at: question_of(row, settings, at))
    return (question.replace(where=where) for where, question in files)


def _choices(cells: dict[str, Any], settings: Questions, where: str) -> list[str]:
    is_required = settings.type == "multiple_choice"
    if settings.type == "exact_match" or not (is_required or settings.choices_column or _CHOICES in cells):
        return []
    choices = parsed(value_at(cells, settings.choices_column or _CHOICES, "choicesColumn", where)[0])
    if choices in (None, "", []) and not is_required:
        return []
    if not isinstance(choices, list) or len(choices) < 2:
        remedy = 'Set choicesColumn to a column of lists, such as ["yes", "no"], or set type to exact_match'
        raise DataError(f"has no list of two or more choices at {where}", remedy)
    return [_text(choice, "choice", where) for choice in choices]


def _right_choice(answer: Any, choices: list[str], where: str) -> int:
    """A number is an index. A text is a choice's own if it can be, and else an index or a letter."""
    found = None
    if isinstance(answer, bool):
        found = next((at for at, choice in enumerate(choices) if choice.strip().lower() == str(answer).lower()), None)
    elif isinstance(answer, int):
        found = answer
    elif isinstance(answer, str):
        spellings = (list(map(str.strip, choices)), list(map(str, range(len(choices)))), list(ascii_uppercase))
        named = (names.index(answer.strip()) for names in spellings if answer.strip() in names)
        found = choices.index(answer) if answer in choices else next(named, None)
    if found is None or not 0 <= found < len(choices):
        remedy = f"Give a choice's text, its index from 0 to {len(choices) - 1} or its letter, or set answerColumn"
        raise DataError(f"has the answer {plain(answer, where)!r:.60} at {where}, which is none of its choices", remedy)
    return found


def _text(value: Any, what: str, where: str) -> str:
    """Spaces stay, since they change the tokens."""
    if isinstance(value, bool) or not isinstance(value, str | int | float | None):
        remedy = f"Write it as text, or set {'choices' if what == 'choice' else what}Column"
        raise DataError(f"has {type(value).__name__} for the {what} at {where}, not text", remedy)
    if value is None or not str(value).strip() or (isinstance(value, float) and math.isnan(value)):
        raise DataError(f"has an empty {what} at {where}", "Fill it in, or remove that row")
    return str(plain(value, where))

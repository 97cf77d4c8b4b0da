"""The user's own questions, which the source and the artifact both answer."""

from typing import Annotated, Literal

from pydantic import Field

from enginebuild_api.resources.spec.sources import DataFiles

Column = Annotated[str, Field(min_length=1, max_length=253)]

PLACEHOLDER = "{question}"


class Questions(DataFiles):
    type: Literal["multiple_choice", "exact_match"] | None = Field(
        None,
        description="multiple_choice: the answer is the likeliest of the row's choices. exact_match: it is the text "
        "that the model writes. Unset, a row is multiple choice if it has choices.",
    )
    question_column: Column = Field("question", description="The column of questions, with dots for a nested one.")
    choices_column: Column | None = Field(
        None, description="The column with each question's list of choices. Unset, one named choices, if there is one."
    )
    answer_column: Column = Field(
        "answer",
        description="The column of right answers: a choice's text, its index from 0 or its letter. For exact match, "
        "a text or a list of texts.",
    )
    template: str = Field(
        PLACEHOLDER,
        max_length=16384,
        pattern=r"\{question\}",
        description="The prompt, as plain text, with {question} where the question goes.",
    )
    samples: int = Field(20_000, ge=1, le=100_000, description="The most questions to ask. Of more, so many are drawn.")
    new_tokens: int = Field(32, ge=1, le=1024, description="For exact match: the most tokens in an answer.")
    stop: list[Annotated[str, Field(min_length=1, max_length=256)]] = Field(
        ["\n"], max_length=16, description="For exact match: an answer ends before any of these, or at an end token."
    )
    ignore_case: bool = Field(False, description="For exact match: compare in lower case.")
    max_accuracy_drop: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Bound on the source's accuracy less the artifact's, where 0.01 is one percentage point. "
        "Unset, it is 0.02 plus two standard errors of the drop, as far as half of the source's accuracy.",
    )

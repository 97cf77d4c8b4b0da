"""The verdict on the answers to the user's questions."""

from collections.abc import Sequence
from typing import NamedTuple

from enginebuild_api.protocol.checks import at_most, not_run, with_error
from enginebuild_api.resources.results import Accuracy, Check, FlippedAnswer
from enginebuild_builder.inputs.data.questions import Question
from enginebuild_builder.validate.standard_error import mean_over_rows

# With no bound in the spec, a drop fails when it exceeds this by more than chance explains.
_DROP, _STANDARD_ERRORS = 0.02, 2
# Of the answers that flipped, in each direction.
_MOST_LISTED = 25
_LONGEST_TEXT = 500


class Answer(NamedTuple):
    # None if the model gave none.
    text: str | None
    is_right: bool


def judge_answers(
    name: str, questions: Sequence[Question], source: Sequence[Answer], artifact: Sequence[Answer], bound: float | None
) -> tuple[Check, Accuracy]:
    answers = list(zip(questions, source, artifact, strict=True))
    losses = [theirs.is_right - ours.is_right for _, theirs, ours in answers]
    lost, gained = ([each for each, loss in zip(answers, losses, strict=True) if loss == way] for way in (1, -1))
    count = len(answers)
    figures = Accuracy(
        check=name,
        questions=count,
        source_accuracy=sum(each.is_right for each in source) / count,
        artifact_accuracy=sum(each.is_right for each in artifact) / count,
        lost=len(lost),
        gained=len(gained),
        flipped=[_flipped(*each) for each in (*lost[:_MOST_LISTED], *gained[:_MOST_LISTED])],
    )
    detail = (
        f"source {figures.source_accuracy:.4g}, artifact {figures.artifact_accuracy:.4g} on {count} questions; "
        f"{len(lost)} lost, {len(gained)} gained"
    )
    drop, error = mean_over_rows(losses, [1] * count)
    if unanswered := sum(each.text is None for each in artifact):
        drop, detail = float("nan"), f"the artifact's output is not usable for {unanswered}; {detail}"
    elif not figures.source_accuracy:
        return not_run(name, f"the source gets none right, so none could be lost: {detail}"), figures
    if bound is None:
        # Among a dozen questions, chance would excuse nearly anything.
        by_chance = min(_DROP + _STANDARD_ERRORS * (error or 0), figures.source_accuracy / 2)
        bound = round(max(by_chance, _DROP), 4)
    return with_error(at_most(name, "drop in accuracy", drop, bound, detail), error), figures


def _flipped(question: Question, source: Answer, artifact: Answer) -> FlippedAnswer:
    expected = question.answers[0] if question.right is None else question.choices[question.right]
    return FlippedAnswer(
        change="lost" if source.is_right else "gained",
        where=question.where,
        question=question.text[-_LONGEST_TEXT:],
        expected=expected[:_LONGEST_TEXT],
        source=source.text and source.text[:_LONGEST_TEXT],
        artifact=artifact.text and artifact.text[:_LONGEST_TEXT],
    )

"""Puts the user's questions to the artifact and to the source."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from enginebuild_api.protocol.checks import CHOICE_ACCURACY, EXACT_ACCURACY
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.results import Accuracy, Check
from enginebuild_api.resources.spec.questions import Questions
from enginebuild_builder.inputs.data.question_tokens import Asked, Room, question_tokens
from enginebuild_builder.inputs.data.questions import Question, read_questions
from enginebuild_builder.modeling.runner import Runner, Scorer, Tokens
from enginebuild_builder.modeling.serving import capacity_of
from enginebuild_builder.validate.references import cached_result
from enginebuild_builder.validate.tasks.accuracy import Answer, judge_answers
from enginebuild_builder.validate.tasks.answers import ByGenerating, choice_scores, likeliest, written
from enginebuild_builder.validate.tasks.text import Text

if TYPE_CHECKING:  # Importing them starts MPI, or takes seconds.
    from enginebuild_builder.modeling.group import Group
    from enginebuild_builder.validate.source_results import SourceResults


class Quiz:
    """Every rank calls `choose` and `finish` while the artifact is loaded, and rank 0 calls `judge` once it is freed.

    Only rank 0 has the tokenizer.
    """

    def __init__(self, job: Job, settings: Questions, tokenizer: Any, world: "Group") -> None:
        self._job, self._settings, self._text = job, settings, Text(job, tokenizer)
        self._questions = read_questions(job.inputs) if world.rank == 0 else []
        capacity = capacity_of(job)
        room = Room(capacity.prompt, capacity.sequence)
        asked = world.broadcast(
            [question_tokens(each, settings, tokenizer, job.shape.vocab_size, room) for each in self._questions]
        )
        self._to_choose: list[Asked] = [each for each in asked if each.choices]
        self._to_write: list[Asked] = [each for each in asked if not each.choices]
        self._scores = torch.empty(0)
        self._written: list[list[int]] = []

    def choose(self, artifact: Scorer) -> None:
        if self._to_choose:
            self._scores = choice_scores(artifact, self._to_choose)

    def finish(self, artifact: Runner, chooses: bool) -> None:
        """`chooses` is for an engine whose checkpoint cannot be scored in its place."""
        if chooses:
            self.choose(ByGenerating(artifact))
        self._written = written(artifact, self._to_write, self._settings.new_tokens, self._is_finished)

    def judge(self, source: "SourceResults") -> list[tuple[Check, Accuracy]]:
        found, bound = [], self._settings.max_accuracy_drop
        if questions := [each for each in self._questions if each.choices]:
            theirs, ours = (self._chosen(questions, each) for each in (self._source_scores(source), self._scores))
            found.append(judge_answers(CHOICE_ACCURACY, questions, theirs, ours, bound))
        if questions := [each for each in self._questions if not each.choices]:
            theirs, ours = (self._matched(questions, each) for each in (self._source_texts(source), self._written))
            found.append(judge_answers(EXACT_ACCURACY, questions, theirs, ours, bound))
        return found

    def _source_scores(self, source: "SourceResults") -> Tensor:
        def compute() -> dict[str, Tensor]:
            return {"scores": choice_scores(source.runner, self._to_choose)}

        return cached_result(self._job, ["choices", self._to_choose], compute)["scores"]

    def _source_texts(self, source: "SourceResults") -> list[list[int]]:
        settings = self._settings

        def compute() -> dict[str, Tensor]:
            found = written(source.runner, self._to_write, settings.new_tokens, self._is_finished)
            tokens = [token for each in found for token in each]
            return {"tokens": torch.tensor(tokens), "lengths": torch.tensor(list(map(len, found)))}

        stored = cached_result(self._job, ["answers", self._to_write, settings.new_tokens, settings.stop], compute)
        return [each.tolist() for each in stored["tokens"].split(stored["lengths"].tolist())]

    def _chosen(self, questions: Sequence[Question], scores: Tensor) -> list[Answer]:
        return [
            Answer(None if best is None else question.choices[best], best == question.right)
            for question, best in zip(questions, likeliest(scores, self._to_choose), strict=True)
        ]

    def _matched(self, questions: Sequence[Question], outputs: Sequence[Tokens]) -> list[Answer]:
        fold = str.lower if self._settings.ignore_case else str
        return [
            Answer(text, text is not None and fold(text) in map(fold, question.answers))
            for question, text in zip(questions, map(self._answer, outputs), strict=True)
        ]

    def _answer(self, tokens: Tokens) -> str | None:
        """None for what only a faulty artifact writes."""
        if not tokens or not all(0 <= token < self._job.shape.vocab_size for token in tokens):
            return None
        text = self._text.completion(tokens)
        for stop in self._settings.stop:
            text = text.partition(stop)[0]
        return text.strip()

    def _is_finished(self, tokens: Tokens) -> bool:
        text = self._text.completion(tokens)
        return len(self._text.until_end(tokens)) < len(tokens) or any(stop in text for stop in self._settings.stop)

"""Questions as tokens, cut as lm-evaluation-harness cuts them. One that does not fit is refused by name."""

from typing import Any, NamedTuple

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec import QUESTIONS
from enginebuild_api.resources.spec.questions import PLACEHOLDER, Questions
from enginebuild_builder.inputs.data.questions import Question
from enginebuild_builder.inputs.data.tokens import encode_text


class Room(NamedTuple):
    """The most tokens in a prompt, and in a prompt with its output."""

    prompt: int
    sequence: int


class Asked(NamedTuple):
    prompt: list[int]
    # What follows the prompt for each choice. Empty for exact match.
    choices: list[list[int]]


def question_tokens(question: Question, settings: Questions, tokenizer: Any, vocabulary: int, room: Room) -> Asked:
    """A choice is tokenized together with the prompt and a space, and is what follows the prompt's count of tokens."""
    text = settings.template.replace(PLACEHOLDER, question.text)
    has_start = bool(tokenizer.bos_token) and text.startswith(tokenizer.bos_token)

    def encode(text: str, most: int, beside: str) -> list[int]:
        where = f"{QUESTIONS}: {question.where}"
        tokens = encode_text(text, where, tokenizer, max(most, 0) + 1, vocabulary, add_special_tokens=not has_start)
        if len(tokens) > most:
            message = f"{question.where} has more than the {max(most, 0)} tokens that the build takes {beside}."
            fewer = "" if question.choices else " lower newTokens,"
            remedy = f"Shorten or remove that row,{fewer} or raise spec.limits as far as the model's positions allow."
            raise BuildError(Reason.INVALID_SPEC, QUESTIONS, message, remedy)
        return tokens

    if not question.choices:
        most = min(room.prompt, room.sequence - settings.new_tokens)
        return Asked(encode(text, most, f"before an answer of {settings.new_tokens}"), [])
    # A choice's last token is only predicted, and never read.
    most, beside = min(room.prompt + 1, room.sequence), "for a question and a choice"
    prompt = encode(text.rstrip(), most, beside)
    choices = [encode(f"{text} {choice}", most, beside)[len(prompt) :] for choice in question.choices]
    if not all(choices):
        message = f"a choice of {question.where} adds no token to its question."
        raise BuildError(Reason.SOURCE_CORRUPT, QUESTIONS, message, "Reword that choice, or remove the row.")
    return Asked(prompt, choices)

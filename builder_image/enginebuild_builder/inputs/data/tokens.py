"""Rows and prompts as tokens. What cannot be used as it is given is refused by name."""

import random
from collections.abc import Iterator
from typing import Any

from enginebuild_api.diagnosis import excerpt
from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import CALIBRATION_DATA, EVALUATION_DATA, MODEL, EngineBuildSpec
from enginebuild_builder.inputs.data.chat import render
from enginebuild_builder.inputs.data.rows import Row, read_rows

BUILT_IN = "the built-in text"
_PLAIN_CHAT = Row(text="", messages=[{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello"}])
_ROWS_NAMED = 5


def row_tokens(job: Job, field: str, tokenizer: Any, max_length: int) -> list[list[int]]:
    return list(each_rows_tokens(job, field, tokenizer, max_length))


def each_rows_tokens(job: Job, field: str, tokenizer: Any, max_length: int) -> Iterator[list[int]]:
    """The start of each drawn row of CALIBRATION_DATA or EVALUATION_DATA, tokenized when it is asked for.

    Without a tokenizer, a user's data set is refused and the built-in text gives no rows.
    """
    rows, origin = read_rows(job.inputs, field), dataset_field(job.spec, field)
    if tokenizer is None:
        if rows and origin:
            raise no_tokenizer(origin)
        return iter(())
    opening = [] if origin else opening_tokens(tokenizer, job.shape.vocab_size)
    found = (
        encode_text(text, where, tokenizer, max_length, job.shape.vocab_size, add_special_tokens=not is_chat)
        for where, text, is_chat in list(row_texts(rows, origin, tokenizer))
    )
    return ((opening + tokens)[:max_length] for tokens in found)


def opening_tokens(tokenizer: Any, vocabulary: int) -> list[int]:
    """What the built-in text starts with: a first token that the chat template writes, and the tokenizer does not add.

    Such a model was tuned with that token as its attention sink. Without it, the source itself can be chaotic.
    """
    start = tokenizer.bos_token_id
    if start is None or start >= vocabulary or not tokenizer.chat_template or tokenizer.encode("a")[:1] == [start]:
        return []
    try:
        return [start] * render(tokenizer, _PLAIN_CHAT).startswith(tokenizer.bos_token)
    except Exception:  # A template is a program, and can raise anything.
        return []


def random_rows(job: Job, seed: int, lengths: list[int]) -> list[list[int]]:
    generator = random.Random(seed)
    return [generator.choices(range(job.shape.vocab_size), k=length) for length in lengths]


def text_tokens(job: Job, tokenizer: Any, text: str, max_length: int, where: str) -> list[int]:
    """The start of one text, never empty. `where` is its field, such as spec.validation.prompts[0], or BUILT_IN."""
    if tokenizer is None:
        raise no_tokenizer(where)
    opening = opening_tokens(tokenizer, job.shape.vocab_size) if where == BUILT_IN else []
    return (opening + encode_text(text, where, tokenizer, max_length, job.shape.vocab_size))[:max_length]


def first_tokens(tokenizer: Any, text: str, count: int, add_special_tokens: bool = True) -> list[int]:
    """The first `count` tokens of the whole text, from only as much of it as decides them.

    Truncation changes the tokens next to it, so the prefix is doubled until its first tokens stop changing.
    """
    characters, earlier = 4 * count + 256, None
    while True:
        characters = characters if 2 * characters < len(text) else len(text)
        tokens = list(tokenizer.encode(text[:characters], add_special_tokens=add_special_tokens, verbose=False))
        if characters == len(text) or tokens[:count] == earlier:
            return tokens[:count]
        characters, earlier = 2 * characters, tokens[:count] if len(tokens) > count else None


def dataset_field(spec: EngineBuildSpec, field: str) -> str | None:
    """The field that names the data set from which these rows were drawn. None for the built-in text."""
    if field == EVALUATION_DATA and spec.validation.dataset:
        return field
    return CALIBRATION_DATA if spec.calibrated and spec.quantization.calibration.dataset else None


def no_tokenizer(field: str) -> BuildError:
    message = f"{MODEL} has no tokenizer to read it with."
    return BuildError(Reason.INVALID_SPEC, field, message, "Add the tokenizer's files to the model, or unset this.")


def row_texts(rows: list[Row], origin: str | None, tokenizer: Any) -> Iterator[tuple[str, str, bool]]:
    """Each row's place and text, and whether the chat template wrote it. Raises at the end if that refused any."""
    refused = []
    for number, row in enumerate(rows, start=1):
        place = row.where or f"drawn row {number}"
        is_chat = bool(row.messages and tokenizer.chat_template)
        try:
            text = render(tokenizer, row) if is_chat else row.text
        except Exception as error:  # A template is a program, and can raise anything.
            refused.append((place, error))
        else:
            yield f"{origin}: {place}" if origin else BUILT_IN, text, is_chat
    if refused:
        raise _refusal(refused, origin, tokenizer, none_passed=len(refused) == len(rows))


def encode_text(
    text: str, where: str, tokenizer: Any, max_length: int, vocabulary: int, add_special_tokens: bool = True
) -> list[int]:
    try:
        tokens = first_tokens(tokenizer, text, max_length, add_special_tokens)
    except Exception as error:  # The tokenizer libraries raise bare Exceptions.
        raise _bad_text(where, f"cannot be tokenized: {excerpt(str(error))}") from None
    if not tokens:
        raise _bad_text(where, "gives no token")
    if (token := max(tokens)) >= vocabulary:
        spelled = tokenizer.convert_ids_to_tokens(token)
        raise _bad_text(where, f"has the token {spelled!r} (id {token}), beyond the model's vocab_size of {vocabulary}")
    return tokens


def _bad_text(where: str, fault: str) -> BuildError:
    fix = "the tokenizer that was saved with these weights"
    if not where.startswith("spec."):
        return BuildError(Reason.SOURCE_CORRUPT, MODEL, f"{where} {fault}.", f"Use {fix}.")
    return BuildError(Reason.SOURCE_CORRUPT, "", f"{where} {fault}.", f"Change that text, or use {fix}.")


def _refusal(refused: list[tuple[str, Exception]], origin: str | None, tokenizer: Any, none_passed: bool) -> BuildError:
    (place, error), *others = refused
    if none_passed:
        try:
            render(tokenizer, _PLAIN_CHAT)
        except Exception as plain_error:
            return BuildError(
                Reason.SOURCE_CORRUPT,
                MODEL,
                f"the tokenizer's chat template fails on the rows of {origin}, and on a plain question and answer "
                f"too: {excerpt(str(plain_error)).rstrip('.')}.",
                "Correct the template, or give rows of text.",
            )
    message = f"the model's chat template refuses {place}: {excerpt(str(error)).rstrip('.')}."
    if others:
        named = "; ".join(place for place, _ in others[:_ROWS_NAMED])
        message += f" It refuses {len(others)} more of the drawn rows ({named})."
    return BuildError(
        Reason.SOURCE_CORRUPT, origin or MODEL, message, f"Correct or remove {'such rows' if others else 'that row'}."
    )

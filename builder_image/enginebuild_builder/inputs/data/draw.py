"""Chooses the calibration and evaluation rows of a build. No row is in both."""

from bisect import insort
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.job import Fetched
from enginebuild_api.resources.spec import CALIBRATION_DATA, EVALUATION_DATA, MODEL, QUESTIONS, EngineBuildSpec
from enginebuild_builder.inputs.data.dataset import CALIBRATION_SPLITS, EVALUATION_SPLITS, identity_of, read_dataset
from enginebuild_builder.inputs.data.default_text import default_rows
from enginebuild_builder.inputs.data.evaluation import (
    EVALUATION_ROWS,
    HOLD_OUT,
    are_enough,
    draw_evaluation,
    kept_tokens,
    rank_of,
)
from enginebuild_builder.inputs.data.questions import QUESTION_LIST, draw_questions
from enginebuild_builder.inputs.data.rows import ROWS, Row, write_rows
from enginebuild_builder.inputs.data.shorten import shortened
from enginebuild_builder.inputs.data.tokenizer_names import is_tokenizer_file
from enginebuild_builder.inputs.data.tokens import dataset_field, no_tokenizer
from enginebuild_builder.inputs.sources import Sources

# Calibration rows are drawn from this many at the start of a data set, or from twice the samples if that is more.
_POOL = 10_000
_EVALUATION_POOL, _EVALUATION_CHARACTERS = 1_000_000, 1 << 30
_FILE_NAMES = {CALIBRATION_DATA: "calibration.json", EVALUATION_DATA: "evaluation.json"}


def draw_rows(sources: Sources) -> tuple[dict[str, Fetched], list[str]]:
    """Writes the rows into the attempt's folder. Returns them as inputs, by field, and warnings."""
    spec = sources.request.spec
    if spec.diffusion:
        return {}, []
    warnings = _check_tokenizer(sources)
    rows: dict[str, list[Row]] = {}
    used: dict[bytes, Row] = {}
    held_out: list[Row] = []
    if spec.calibrated:
        used, held_out = _calibration_rows(sources, warnings)
        rows[CALIBRATION_DATA] = list(used.values())
    if not spec.validation.skip and spec.validation.dataset:
        rows[EVALUATION_DATA] = _evaluation_rows(sources, used, warnings)
    elif not spec.validation.skip and (spec.quantization.enabled or spec.validation.tokens):
        rows[EVALUATION_DATA] = _held_out_rows(sources, used, held_out)
    rouge = None if spec.validation.skip else spec.validation.rouge
    if rouge and rouge.against == "summaries" and not any(row.summary for row in rows.get(EVALUATION_DATA, [])):
        remedy = f"Set {EVALUATION_DATA} and its summaryColumn."
        raise BuildError(Reason.INVALID_SPEC, "spec.validation.rouge.against", "no row has a summary.", remedy)
    for field, drawn in rows.items():
        for what in sorted({what for row in drawn for what in row.left_out}):
            places = [row.where for row in drawn if what in row.left_out]
            count = f"{len(places)} of the {len(drawn)} rows for {Path(_FILE_NAMES[field]).stem}"
            warnings.append(f"{dataset_field(spec, field)}: {what} are left out of {count}, such as {places[0]}.")
    folder = Path(sources.request.run_dir)
    inputs = {field: write_rows(folder / _FILE_NAMES[field], drawn, ROWS) for field, drawn in rows.items()}
    if spec.validation.questions and not spec.validation.skip:
        questions = draw_questions(sources.open(QUESTIONS), spec.validation.questions)
        inputs[QUESTIONS] = write_rows(folder / "questions.json", questions, QUESTION_LIST)
    return inputs, warnings


def _check_tokenizer(sources: Sources) -> list[str]:
    """Raises for a user's text that nothing could read, and returns warnings. A config alone is given a tokenizer."""
    spec, model = sources.request.spec, sources.opened.get(MODEL)
    has_tokenizer = not model or any(map(is_tokenizer_file, model.names()))
    if not has_tokenizer:
        if origin := dataset_field(spec, CALIBRATION_DATA):
            raise no_tokenizer(origin)
        for name in () if spec.validation.skip else ("dataset", "prompts", "questions"):
            if getattr(spec.validation, name):
                raise no_tokenizer(f"spec.validation.{name}")
    if not spec.calibrated or spec.quantization.calibration.dataset:
        return []
    if not has_tokenizer:
        return [f"{MODEL}: it has no tokenizer, so random tokens calibrate it. Add the tokenizer for better scales."]
    return [
        f"{CALIBRATION_DATA}: not set, so Python's language reference calibrates the model. "
        "Text like that which it will serve gives better scales."
    ]


def _calibration_rows(sources: Sources, warnings: list[str]) -> tuple[dict[bytes, Row], list[Row]]:
    """Some rows are held out even when nothing will evaluate them, so that validation never changes the artifact."""
    spec, calibration = sources.request.spec, sources.request.spec.quantization.calibration
    used, held_out = _divide(_pool(sources), spec)
    if calibration.dataset and len(used) < calibration.samples:
        warnings.append(f"{CALIBRATION_DATA}: it gives {len(used)} rows, not the {calibration.samples} of samples.")
    return used, held_out


def _pool(sources: Sources) -> Iterable[Row]:
    spec, calibration = sources.request.spec, sources.request.spec.quantization.calibration
    if not (spec.calibrated and calibration.dataset):
        return default_rows()
    rows = read_dataset(sources.open(CALIBRATION_DATA), calibration.dataset, CALIBRATION_SPLITS)
    return islice(rows, max(_POOL, 2 * calibration.samples))


def _divide(pool: Iterable[Row], spec: EngineBuildSpec) -> tuple[dict[bytes, Row], list[Row]]:
    """The calibration rows by identity, and those held out."""
    calibration, size = spec.quantization.calibration, 0
    held = _Draw(HOLD_OUT, EVALUATION_ROWS, kept_tokens(spec))
    drawn = _Draw(f"seed {calibration.seed}", calibration.samples + EVALUATION_ROWS, calibration.max_length)
    for row in pool:
        size, identity = size + 1, identity_of(row)
        held.offer(identity, row)
        drawn.offer(identity, row)
    held_out = dict(held.rows()[: max(size // 8, size > 1)])
    usable = [(identity, row) for identity, row in drawn.rows() if identity not in held_out]
    return dict(usable[: calibration.samples]), list(held_out.values())


class _Draw:
    """The first `count` rows of a shuffle. It holds no others, and only the start of each."""

    def __init__(self, salt: str, count: int, tokens: int) -> None:
        self._salt, self._count, self._tokens = salt, count, tokens
        self._first: list[tuple[bytes, bytes, Row]] = []

    def offer(self, identity: bytes, row: Row) -> None:
        rank = rank_of(self._salt, row)
        if len(self._first) < self._count or rank < self._first[-1][0]:
            insort(self._first, (rank, identity, shortened(row, self._tokens)), key=lambda each: each[0])
            del self._first[self._count :]

    def rows(self) -> list[tuple[bytes, Row]]:
        """Each with the identity that it was offered under."""
        return [(identity, row) for _, identity, row in self._first]


def _held_out_rows(sources: Sources, used: Collection[bytes], held_out: list[Row]) -> list[Row]:
    """Where those are too few, also the other rows of the pool that do not calibrate."""
    spec = sources.request.spec
    if are_enough(held_out, spec):
        return held_out
    if rows := draw_evaluation((row for row in _pool(sources) if identity_of(row) not in used), spec):
        return rows
    message = "its one row leaves none to evaluate on."
    raise BuildError(Reason.INVALID_SPEC, CALIBRATION_DATA, message, f"Add rows, or set {EVALUATION_DATA}.")


def _evaluation_rows(sources: Sources, used: Collection[bytes], warnings: list[str]) -> list[Row]:
    spec = sources.request.spec
    assert spec.validation.dataset
    pool = _start_of(read_dataset(sources.open(EVALUATION_DATA), spec.validation.dataset, EVALUATION_SPLITS), warnings)
    if rows := draw_evaluation((row for row in pool if identity_of(row) not in used), spec):
        return rows
    raise BuildError(Reason.INVALID_SPEC, EVALUATION_DATA, "calibration uses all of its rows.", "Give other text.")


def _start_of(rows: Iterable[Row], warnings: list[str]) -> Iterator[Row]:
    """All of any ordinary evaluation set. A corpus of terabytes is not downloaded for a few of its rows."""
    characters = 0
    for count, row in enumerate(rows):
        if count >= _EVALUATION_POOL or characters >= _EVALUATION_CHARACTERS:
            warnings.append(
                f"{EVALUATION_DATA}: rows are drawn from its first {count} only, so their order matters. "
                "Set file to a smaller part of it."
            )
            return
        characters += len(row.text)
        yield row

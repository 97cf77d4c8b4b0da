"""Chooses the calibration and evaluation rows of a build. No row is in both."""

import hashlib
from bisect import insort
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.job import Fetched
from enginebuild_api.resources.spec import CALIBRATION_DATA, EVALUATION_DATA, MODEL, EngineBuildSpec
from enginebuild_builder.inputs.data.dataset import identity_of, read_dataset
from enginebuild_builder.inputs.data.default_text import default_rows
from enginebuild_builder.inputs.data.rows import Row, write_rows
from enginebuild_builder.inputs.data.shorten import shortened
from enginebuild_builder.inputs.data.tokenizer_names import is_tokenizer_file
from enginebuild_builder.inputs.data.tokens import dataset_field, no_tokenizer
from enginebuild_builder.inputs.sources import Sources

EVALUATION_ROWS = 64
# Rows are drawn from this many at the start of a data set, or from twice the samples if that is more.
_POOL = 10_000
# Of an evaluation row, unless ROUGE asks for longer prompts.
_EVALUATED_TOKENS = 32_768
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
        rows[EVALUATION_DATA] = _evaluation_rows(sources, used)
    elif not spec.validation.skip and spec.quantization.enabled:
        rows[EVALUATION_DATA] = held_out if spec.calibrated else _divide(default_rows(), spec)[1]
        if not rows[EVALUATION_DATA]:
            message = "its one row leaves none to evaluate on."
            raise BuildError(Reason.INVALID_SPEC, CALIBRATION_DATA, message, f"Add rows, or set {EVALUATION_DATA}.")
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
    return {field: write_rows(folder / _FILE_NAMES[field], drawn) for field, drawn in rows.items()}, warnings


def _check_tokenizer(sources: Sources) -> list[str]:
    """Raises for a user's text that nothing could read, and returns warnings. A config alone is given a tokenizer."""
    spec, model = sources.request.spec, sources.opened.get(MODEL)
    has_tokenizer = not model or any(map(is_tokenizer_file, model.names()))
    if not has_tokenizer:
        if origin := dataset_field(spec, CALIBRATION_DATA):
            raise no_tokenizer(origin)
        if not spec.validation.skip and (spec.validation.dataset or spec.validation.prompts):
            raise no_tokenizer(EVALUATION_DATA if spec.validation.dataset else "spec.validation.prompts")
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
    if not calibration.dataset:
        return _divide(default_rows(), spec)
    rows = read_dataset(sources.open(CALIBRATION_DATA), calibration.dataset, ("train",))
    used, held_out = _divide(islice(rows, max(_POOL, 2 * calibration.samples)), spec)
    if len(used) < calibration.samples:
        warnings.append(f"{CALIBRATION_DATA}: it gives {len(used)} rows, not the {calibration.samples} of samples.")
    return used, held_out


def _divide(pool: Iterable[Row], spec: EngineBuildSpec) -> tuple[dict[bytes, Row], list[Row]]:
    """The calibration rows by identity, and those held out."""
    calibration, size = spec.quantization.calibration, 0
    held = _Draw("hold out", EVALUATION_ROWS, _evaluated_tokens(spec))
    drawn = _Draw(f"seed {calibration.seed}", calibration.samples + EVALUATION_ROWS, calibration.max_length)
    for row in pool:
        size, identity = size + 1, identity_of(row)
        held.offer(identity, row)
        drawn.offer(identity, row)
    held_out = dict(held.rows()[: max(size // 8, size > 1)])
    usable = [(identity, row) for identity, row in drawn.rows() if identity not in held_out]
    return dict(usable[: calibration.samples]), list(held_out.values())


class _Draw:
    """The first `count` rows of a shuffle. It holds no others, and only the start of each.

    Rows are ordered by hash, so that neither the file's order nor the version of Python matters.
    """

    def __init__(self, salt: str, count: int, tokens: int) -> None:
        self._salt, self._count, self._tokens = salt, count, tokens
        self._first: list[tuple[bytes, bytes, Row]] = []

    def offer(self, identity: bytes, row: Row) -> None:
        rank = hashlib.sha256(f"{self._salt}\n{row.text}".encode()).digest()
        if len(self._first) < self._count or rank < self._first[-1][0]:
            insort(self._first, (rank, identity, shortened(row, self._tokens)), key=lambda each: each[0])
            del self._first[self._count :]

    def rows(self) -> list[tuple[bytes, Row]]:
        """Each with the identity that it was offered under."""
        return [(identity, row) for _, identity, row in self._first]


def _evaluation_rows(sources: Sources, used: Collection[bytes]) -> list[Row]:
    spec = sources.request.spec
    assert spec.validation.dataset
    splits = ("test", "validation", "valid", "val", "eval", "dev")
    pool = read_dataset(sources.open(EVALUATION_DATA), spec.validation.dataset, splits)
    unused = (shortened(row, _evaluated_tokens(spec)) for row in pool if identity_of(row) not in used)
    if rows := list(islice(unused, EVALUATION_ROWS)):
        return rows
    raise BuildError(Reason.INVALID_SPEC, EVALUATION_DATA, "calibration uses all of its rows.", "Give other text.")


def _evaluated_tokens(spec: EngineBuildSpec) -> int:
    return max(_EVALUATED_TOKENS, (spec.validation.rouge and spec.validation.rouge.prompt_tokens) or 0)

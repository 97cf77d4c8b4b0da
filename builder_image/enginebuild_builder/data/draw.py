"""Chooses the calibration and evaluation rows of a build. No row is in both."""

import hashlib
from pathlib import Path

from enginebuild_api.job import Fetched
from enginebuild_api.keys import files_digest
from enginebuild_api.reasons import BuildError, Reason
from enginebuild_api.spec import CALIBRATION_DATA, EVALUATION_DATA
from enginebuild_builder.data.dataset import read_dataset
from enginebuild_builder.data.default_text import default_rows
from enginebuild_builder.data.rows import ROWS, Row
from enginebuild_builder.sources import Sources

EVALUATION_ROWS = 64
# Rows are drawn from this many at the start of a data set, or from twice the samples if that is more.
_POOL = 10_000
_FILE_NAMES = {CALIBRATION_DATA: "calibration.json", EVALUATION_DATA: "evaluation.json"}


def draw_rows(sources: Sources) -> tuple[dict[str, Fetched], list[str]]:
    """Writes the rows into the attempt's folder. Returns them as inputs, by field, and warnings."""
    spec = sources.request.spec
    if spec.diffusion:
        return {}, []
    rows: dict[str, list[Row]] = {}
    held_out: list[Row] = []
    warnings: list[str] = []
    if spec.quantization.calibrated:
        rows[CALIBRATION_DATA], held_out = _calibration_rows(sources, warnings)
    if not spec.validation.skip and spec.validation.dataset:
        rows[EVALUATION_DATA] = _evaluation_rows(sources, used=rows.get(CALIBRATION_DATA, []))
    elif not spec.validation.skip and spec.quantization.enabled:
        rows[EVALUATION_DATA] = held_out if spec.quantization.calibrated else _hold_out(default_rows())[1]
        if not rows[EVALUATION_DATA]:
            message = f"{CALIBRATION_DATA}: its one row leaves none to evaluate on. Add rows, or set {EVALUATION_DATA}."
            raise BuildError(Reason.INVALID_SPEC, message)
    rouge = None if spec.validation.skip else spec.validation.rouge
    if rouge and rouge.against == "summaries" and not any(row.summary for row in rows.get(EVALUATION_DATA, [])):
        message = f"spec.validation.rouge.against: no row has a summary. Set {EVALUATION_DATA} and its summaryColumn."
        raise BuildError(Reason.INVALID_SPEC, message)
    folder = Path(sources.request.run_dir)
    return {field: _write(folder / _FILE_NAMES[field], drawn) for field, drawn in rows.items()}, warnings


def _calibration_rows(sources: Sources, warnings: list[str]) -> tuple[list[Row], list[Row]]:
    """Some rows are held out even when nothing will evaluate them, so that validation never changes the artifact."""
    calibration = sources.request.spec.quantization.calibration
    if calibration.dataset:
        most = max(_POOL, 2 * calibration.samples)
        pool = read_dataset(sources.open(CALIBRATION_DATA), calibration.dataset, ("train",), most)
    else:
        pool = default_rows()
        warnings.append(
            f"{CALIBRATION_DATA}: not set, so Python's language reference calibrates the model. "
            "Text like that which it will serve gives better scales."
        )
    usable, held_out = _hold_out(pool)
    if calibration.dataset and len(usable) < calibration.samples:
        warnings.append(f"{CALIBRATION_DATA}: it gives {len(usable)} rows, not the {calibration.samples} of samples.")
    return _shuffled(usable, f"seed {calibration.seed}")[: calibration.samples], held_out


def _evaluation_rows(sources: Sources, used: list[Row]) -> list[Row]:
    dataset, texts = sources.request.spec.validation.dataset, {row.text for row in used}
    assert dataset
    splits = ("test", "validation", "valid", "val", "eval", "dev")
    pool = read_dataset(sources.open(EVALUATION_DATA), dataset, splits, len(used) + EVALUATION_ROWS)
    if rows := [row for row in pool if row.text not in texts][:EVALUATION_ROWS]:
        return rows
    raise BuildError(Reason.INVALID_SPEC, f"{EVALUATION_DATA}: calibration uses all of its rows. Give other text.")


def _hold_out(pool: list[Row]) -> tuple[list[Row], list[Row]]:
    rows = _shuffled(pool, "hold out")
    count = min(EVALUATION_ROWS, max(len(rows) // 8, len(rows) > 1))
    return rows[count:], rows[:count]


def _shuffled(rows: list[Row], salt: str) -> list[Row]:
    """By hash, so the order depends on neither the file's order nor the version of Python."""
    return sorted(rows, key=lambda row: hashlib.sha256(f"{salt}\n{row.text}".encode()).digest())


def _write(path: Path, rows: list[Row]) -> Fetched:
    data = ROWS.dump_json(rows, exclude_none=True)
    path.write_bytes(data)
    digest = files_digest({path.name: hashlib.sha256(data).hexdigest()})
    return Fetched(folder=str(path.parent), files=[path.name], digest=digest)

"""Data sets' files, and prepare on them in the caller's process."""

import csv
import io
import json

import pyarrow
import pyarrow.parquet

from enginebuild_api.resources.build import parse_build
from enginebuild_api.resources.spec import EVALUATION_DATA
from enginebuild_builder.inputs.data.draw import draw_rows
from enginebuild_builder.inputs.data.rows import ROWS, read_rows
from enginebuild_builder.inputs.sources import Sources
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare
from tests.support.cli import resource
from tests.support.models import write_model
from tests.support.tokenizers import write_tokenizer

TEXTS = ["First, with a comma", 'Second; "quoted"', "Třetí\nline", "네 번째"]


def on_volume(path, **fields):
    return {"volume": {"claimName": "data", "path": path}, **fields}


def drawn_inputs(folder, calibration=None, validation=None):
    quantization = {} if calibration is None else {"format": "fp8", "calibration": calibration}
    spec = parse_build(resource(quantization=quantization, validation=validation or {})).spec
    request = local_request(spec, folder / ".workspace", {"data": folder})
    (folder / request.run_dir).mkdir(parents=True)
    return draw_rows(Sources(request, lambda _: None))


def draw(folder, calibration=None, validation=None):
    inputs, warnings = drawn_inputs(folder, calibration, validation)
    rows = {
        field: ROWS.validate_json((folder / each.folder / each.files[0]).read_bytes()) for field, each in inputs.items()
    }
    return rows, warnings


def read(folder, name, data, **fields):
    """The evaluation rows, back in the file's order."""
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    rows = read_rows(drawn_inputs(folder, validation={"dataset": on_volume(name, **fields)})[0], EVALUATION_DATA)
    rows.sort(key=lambda row: int(row.where.rpartition(" ")[2]))
    return ROWS.validate_json(ROWS.dump_json(rows))


def as_csv(texts=TEXTS, header=("id", "text"), **options):
    output = io.StringIO()
    rows = [(number, text)[-len(header) :] for number, text in enumerate(texts)]
    csv.writer(output, **options).writerows([header, *rows])
    return output.getvalue()


def as_parquet(**columns):
    output = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), output)
    return output.getvalue()


def write_chat_model(volume, changes=None):
    return write_tokenizer(write_model(volume / "model", vocab_size=320), changes)


def calibrated_on(volume, records, **calibration):
    """The quantization part of a spec."""
    (volume / "rows.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    dataset = {"volume": {"claimName": "models", "path": "rows.jsonl"}}
    return {"format": "fp8", "calibration": {"dataset": dataset, **calibration}}


def prepared(volume, **spec):
    """The report, and the job if it was prepared."""
    spec = parse_build(resource(**{"output": "PyTorchCheckpoint"} | spec)).spec
    return prepare(local_request(spec, volume / "workspace", {"models": volume}), lambda _: None)

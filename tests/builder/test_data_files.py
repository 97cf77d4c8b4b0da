"""Nested columns, limits on size, and the parsers on seeded input."""

import gzip
import hashlib
import io
import json
import tracemalloc

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec import CALIBRATION_DATA, EVALUATION_DATA
from enginebuild_api.resources.spec.sources import Dataset
from enginebuild_builder.inputs.data import arrow_files, json_files
from enginebuild_builder.inputs.data.columns import row_of
from enginebuild_builder.inputs.data.dataset import read_records
from enginebuild_builder.inputs.data.parquet_pages import page_sizes
from enginebuild_builder.inputs.data.records import MAX_RECORD, Columns, DataError
from enginebuild_builder.inputs.data.rows import ROWS
from tests.support.data import as_csv, as_parquet, draw, on_volume, read

TURNS = [{"role": "user", "content": "Hi"}]
BATCH = {"custom_id": "1", "body": {"model": "m", "messages": TURNS}}
TEXT = Columns(("text",))
seeded = settings(max_examples=120, derandomize=True, deadline=None)


@pytest.mark.parametrize("column", [None, "body", "body.messages", "Body.Messages"])
def test_the_batch_form_is_read(tmp_path, column):
    for name, data in {"a.jsonl": json.dumps(BATCH), "a.parquet": as_parquet(id=[1], body=[BATCH["body"]])}.items():
        assert [row.messages for row in read(tmp_path, name, data, column=column)] == [TURNS]


@pytest.mark.parametrize(
    ("name", "data", "column"),
    [
        ("a.jsonl", '{"choices": [{"message": {"content": "Hi"}}]}', "choices.0.message.content"),
        ("a.jsonl", '{"a.b": {"c.d": "Hi"}, "a": {"b": "no"}}', "a.b.c.d"),
        ("a.jsonl", '{"body": null, "error": "x"}\n{"body": {"input": "Hi"}}', "body.input"),
        ("a.jsonl", '{"text": null, "prompt": "Hi"}', None),
        ("a.csv", as_csv([json.dumps(BATCH["body"])], header=("id", "body")), "body.messages"),
        ("a.csv", as_csv([json.dumps(TURNS, indent=1)], header=("id", "body.messages")), "body.messages"),
    ],
    ids=range(6),
)
def test_dotted_columns(tmp_path, name, data, column):
    assert [row.text for row in read(tmp_path, name, data, column=column)] == ["Hi"]


@pytest.mark.parametrize(
    ("record", "column", "words"),
    [
        ({"chosen": {"text": "a"}, "rejected": {"text": "b"}}, None, "chosen.text and rejected.text at line 1"),
        ({"body": {"input": "a"}}, None, "only body.input. Set column"),
        (BATCH, "body.massages", "only custom_id, body.model, body.messages. Set column"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, None, "tool call at line 1 without"),
        ({"messages": [{"role": "user", "words": "Hi"}]}, None, "message at line 1 with words and no content"),
    ],
    ids=range(5),
)
def test_what_is_unclear_is_named(tmp_path, record, column, words):
    with pytest.raises(BuildError, match=words):
        read(tmp_path, "a.jsonl", json.dumps(record), column=column)


def test_parquet_adds_no_nulls_to_tool_calls(tmp_path):
    calls = [[{"function": {"name": "f", "arguments": {key: 1}}}] for key in "ab"]
    chats = [[*TURNS, {"role": "assistant", "tool_calls": each}] for each in calls]
    lines = "\n".join(json.dumps({"messages": chat}) for chat in chats)
    assert read(tmp_path, "a.parquet", as_parquet(messages=chats)) == read(tmp_path, "a.jsonl", lines)


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "start", "piece", "words"),
    [
        ("a.jsonl.gz", '"a"\n{"text": "', "a ", "32 MiB at line 2"),
        ("a.json.gz", '["a", "', "a ", "32 MiB at item 2"),
        ("a.json.gz", '{"text": "', "a ", "one object of more than 512 MiB"),
        ("a.csv.gz", "text\n", "a ", "32 MiB at line 2"),
        ("a.csv.gz", 'text\n"', "a" * 1023 + "\n", "32 MiB at line 2"),
        ("a.csv.gz", 'text,id\n"', "a" * 1020 + '\n","', "32 MiB at line 2"),
        ("a.txt.gz", "", "a ", "32 MiB at line 1"),
        ("a.txt.gz", "a\n\n", "a" * 1023 + "\n", "32 MiB at the paragraph from line 3"),
    ],
    ids=range(8),
)
def test_an_endless_row_is_refused_without_being_held(tmp_path, name, start, piece, words):
    data = gzip.compress(start.encode()) + gzip.compress(piece.encode() * ((1 << 20) // len(piece))) * 1024

    def refused():
        with pytest.raises(BuildError, match=f"{name} .*{words}") as error:
            read(tmp_path, name, data)
        assert error.value.reason is Reason.SOURCE_CORRUPT

    assert peak_of(refused) < 7 * MAX_RECORD


def as_arrow(**columns):
    output, table = io.BytesIO(), pyarrow.table(columns)
    with pyarrow.ipc.new_stream(output, table.schema) as stream:
        stream.write_table(table)
    return output.getvalue()


@pytest.mark.parametrize(("name", "save"), [("a.parquet", as_parquet), ("a.arrow", as_arrow)])
def test_a_long_field_is_refused_only_in_a_column_that_is_read(tmp_path, name, save):
    data = save(text=["a", "b", "c"], other=["a", "b" * (MAX_RECORD + 1), "c"])
    assert len(read(tmp_path, name, data)) == 3
    with pytest.raises(BuildError, match="32 MiB at row 2"):
        read(tmp_path, name, data, column="other")


def test_parquet_is_refused_before_it_is_decompressed(tmp_path, monkeypatch):
    many_pages = as_parquet(text=[f"{number:500}" for number in range(9000)])
    one_page = as_parquet(text=["a", "b" * (2 << 20), "c"])
    monkeypatch.setattr(arrow_files, "MAX_PAGE", 3 << 19)
    assert len(read(tmp_path, "a.parquet", many_pages)) == 2048
    monkeypatch.delattr(pyarrow.parquet.ParquetFile, "iter_batches")
    with pytest.raises(BuildError, match=r"a page of more than .* in rows 1 to 3 of text"):
        read(tmp_path, "a.parquet", one_page)
    with pytest.raises(BuildError, match="32 MiB at row 1"):
        read(tmp_path, "a.parquet", as_parquet(text=["b" * (3 * MAX_RECORD)]))


@settings(seeded, max_examples=40)
@given(st.lists(st.text(max_size=300), min_size=1, max_size=40), st.sampled_from(["1.0", "2.0"]), st.booleans())
def test_page_sizes_do_not_depend_on_compression_and_add_up(texts, version, dictionary):
    found = []
    for compression in ("none", "zstd"):
        file = io.BytesIO()
        options = {"data_page_size": 64, "write_batch_size": 4, "write_page_checksum": True, "write_statistics": True}
        options |= {"data_page_version": version, "use_dictionary": dictionary, "compression": compression}
        pyarrow.parquet.write_table(pyarrow.table({"id": range(len(texts)), "text": texts}), file, **options)
        chunk = pyarrow.parquet.ParquetFile(file).metadata.row_group(0).column(1)
        found.append(list(page_sizes(file, chunk)))
        assert sum(len(text.encode()) for text in set(texts)) < sum(found[-1]) < chunk.total_uncompressed_size
    assert found[0] == found[1]


def test_only_the_start_of_the_drawn_rows_is_held(tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(b"".join(gzip.compress(b"%d" % number) + LONG_LINE for number in range(400)))
    rows = {}
    calibration = {"dataset": on_volume("a.txt.gz"), "samples": 4, "maxLength": 64}
    assert peak_of(lambda: rows.update(draw(tmp_path, calibration, {"skip": True})[0])) < 64 << 20
    assert [len(row.text) for row in rows[CALIBRATION_DATA]] == [65536 + 32 * 64] * 4


LONG_LINE = gzip.compress(b" word" * 80_000 + b"\n")


@settings(seeded, max_examples=25)
@given(st.integers(2, 700), st.integers(1, 200), st.integers(0, 9))
def test_the_rows_drawn_are_the_first_of_a_shuffle_of_all(tmp_path_factory, size, samples, seed):
    folder, texts = tmp_path_factory.mktemp("draw"), [f"row {number}" for number in range(size)]
    (folder / "a.txt").write_text("\n".join(texts * 2))
    rows, _ = draw(folder, {"dataset": on_volume("a.txt"), "samples": samples, "seed": seed})

    def shuffled(texts, salt):
        return sorted(texts, key=lambda text: hashlib.sha256(f"{salt}\n{text}".encode()).digest())

    held_out = shuffled(texts, "hold out")[: min(64, max(size // 8, 1))]
    calibrating = shuffled({*texts} - {*held_out}, f"seed {seed}")[:samples]
    assert [row.text for row in rows[CALIBRATION_DATA]] == calibrating
    # Such short rows are too few for the tokens, so all the others follow those that are held out.
    assert [row.text for row in rows[EVALUATION_DATA]] == shuffled({*texts} - {*calibrating}, "hold out")


KEYS = st.sampled_from(
    [
        "text",
        "messages",
        "role",
        "from",
        "content",
        "value",
        "type",
        "tool_calls",
        "function",
        "name",
        "arguments",
        "tools",
        "system",
        "body",
        "summary",
    ]
)
WORDS = st.sampled_from(["user", "tool", "function_call", "tool_use", "tool_result", "thinking", "\ud800", "[{"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=30) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@seeded
@given(st.lists(st.dictionaries(KEYS, JSON, max_size=3) | st.text(), max_size=5), st.sampled_from([None, 1]), st.data())
def test_a_streamed_list_is_what_json_loads_gives(tmp_path_factory, items, indent, data):
    path, text = tmp_path_factory.getbasetemp() / "a.json", json.dumps(items, indent=indent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_files, "_BLOCK", data.draw(st.integers(1, 40)))
        path.write_text(text)
        assert [record for _, record in read_records(path, TEXT)] == json.loads(text)
        path.write_text(text[: data.draw(st.integers(1, len(text) - 1))])
        with pytest.raises(DataError, match="is not JSON"):
            list(read_records(path, TEXT))


@settings(seeded, max_examples=300)
@given(JSON, st.dictionaries(KEYS, JSON, max_size=3), WORDS)
def test_any_record_gives_a_row_that_can_be_stored_or_a_named_fault(value, turn, role):
    for record in (value, {"messages": [turn | {"role": role}]}, {"messages": TURNS} | turn):
        try:
            row = row_of(record, Dataset(volume={"claimName": "data"}), "line 7")
        except DataError as error:
            fault = str(error)
        else:
            assert not row or ROWS.validate_json(ROWS.dump_json([row])) == [row.replace(left_out=())]
            continue
        assert "line 7" in fault

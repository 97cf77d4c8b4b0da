"""Calibration and evaluation rows, from files as people save them."""

import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.request import hub_token_file
from enginebuild_api.resources.spec import CALIBRATION_DATA, EVALUATION_DATA, MODEL
from hack.servers.hub import hub_server
from tests.support.data import TEXTS, as_csv, as_parquet, draw, on_volume, read

JSON_LINES = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in TEXTS)
SAME_ROWS = {
    "plain.jsonl": JSON_LINES,
    "bom-crlf-blank.jsonl": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "upper.JSONL": JSON_LINES.replace('"text"', '"Text"'),
    "zipped.jsonl.gz": gzip.compress(JSON_LINES.encode()),
    "lines.json": JSON_LINES,
    "list.jsonl": json.dumps([{"text": text} for text in TEXTS], indent=2),
    "strings.json": json.dumps(TEXTS),
    "wrapped.json": json.dumps({"version": 1, "data": [{"article": text} for text in TEXTS]}, indent=2),
    "columns.json": json.dumps({"text": TEXTS}),
    "plain.csv": as_csv(),
    "excel.csv": "\ufeffsep=;\r\n" + as_csv(header=("ID", " TEXT "), delimiter=";") + ";\r\n\r\n",
    "titled.csv": "My export\n\n" + as_csv(),
    "one-column.csv": as_csv(header=("text",), delimiter=";"),
    "unicode.tsv": as_csv(delimiter="\t").encode("utf-16"),
    "table.parquet": as_parquet(text=[*TEXTS, None, ""]),
    "paragraphs.txt": "\r\n\r\n".join(TEXTS),
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_each_way_of_saving_gives_the_same_rows(tmp_path, name):
    assert [row.text for row in read(tmp_path, name, SAME_ROWS[name])] == TEXTS


@settings(max_examples=40)
@given(
    st.lists(st.text('ab,;"\t|\n é', min_size=1).map(lambda text: f"x{text}x"), min_size=1, unique=True),
    st.sampled_from(",;\t|"),
)
def test_any_text_survives_csv(tmp_path_factory, texts, delimiter):
    rows = read(tmp_path_factory.mktemp("csv"), "a.csv", as_csv(texts, delimiter=delimiter))
    assert [row.text for row in rows] == texts


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.jsonl", '{"text": "a"}\n{"text": ', "not JSON at line 2"),
        ("a.jsonl", '{"body": "a", "id": 1}', "only body, id. Set column"),
        ("a.jsonl", '{"text": 7}', "int at line 1"),
        ("a.jsonl", '{"messages": [1]}', "not chat messages"),
        ("a.jsonl", "\n\n", "no row with text"),
        ("a.jsonl", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.jsonl.gz", gzip.compress(JSON_LINES.encode())[:-12], "gzip"),
        ("a.json", '[{"text": "a"},', "not JSON"),
        ("a.csv", "text\ncafé\n".encode("cp1252"), "Save it as UTF-8"),
        ("a.csv", "id,text\n1,one, two\n", "more cells at line 2"),
        ("a.csv", 'id,text\n1,"open\n2,b\n', "Check its quotes"),
        ("a.csv", "id,body\n1,a\n", "Set column"),
        ("a.parquet", as_parquet(text=TEXTS)[:-9], "cannot be read"),
        ("a.xlsx", "PK", "ends in .parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, data, words):
    with pytest.raises(BuildError) as error:
        read(tmp_path, name, data)
    assert error.value.reason in (Reason.SOURCE_CORRUPT, Reason.SOURCE_NOT_FOUND)
    assert str(error.value).startswith(EVALUATION_DATA)
    assert words in str(error.value)


def test_chosen_columns_and_conversations(tmp_path):
    (row,) = read(tmp_path, "a.csv", "Body,Short Form\nlong,short\n", column="body", summaryColumn="short_form")
    assert (row.text, row.summary) == ("long", "short")
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    sharegpt = [{"from": "human", "value": "Hi"}, {"from": "GPT", "value": "Hello"}]
    for record in ({"messages": turns}, {"conversations": sharegpt}, {"messages": json.dumps(turns)}):
        (row,) = read(tmp_path, "b.jsonl", json.dumps(record))
        assert (row.text, row.messages) == ("Hi\nHello", turns)


@pytest.fixture
def news(tmp_path):
    """Laid out as cnn_dailymail is, under a name that does not say so: the case calib-dataset-path."""
    (tmp_path / "news/3.0.0").mkdir(parents=True)
    (tmp_path / "news/README.txt").write_text("not data")
    for split in ("train", "test", "validation"):
        articles = [f"{split} {number}" for number in range(100)]
        data = as_parquet(article=articles, highlights=[f"summary of {article}" for article in articles])
        (tmp_path / f"news/3.0.0/{split}-00000-of-00001.parquet").write_bytes(data)
    return tmp_path / "news"


def texts(rows):
    return {row.text for row in rows}


def test_splits_summaries_and_seeds(tmp_path, news):
    dataset = on_volume("news")
    rows, warnings = draw(tmp_path, {"dataset": dataset, "samples": 20}, {"dataset": dataset})
    assert (len(rows[CALIBRATION_DATA]), warnings) == (20, [])
    assert all(text.startswith("train") for text in texts(rows[CALIBRATION_DATA]))
    assert {row.summary for row in rows[EVALUATION_DATA]} == {f"summary of test {number}" for number in range(100)}
    unvalidated = draw(tmp_path, {"dataset": dataset, "samples": 20}, {"skip": True})[0]
    assert unvalidated == {CALIBRATION_DATA: rows[CALIBRATION_DATA]}
    reseeded = draw(tmp_path, {"dataset": dataset, "samples": 20, "seed": 1})[0]
    assert texts(reseeded[CALIBRATION_DATA]) != texts(rows[CALIBRATION_DATA])


def test_evaluation_rows_are_never_calibration_rows(tmp_path, news):
    train = on_volume("news", file="*/train*")
    for calibration, validation in [({}, {}), ({"dataset": train}, {}), ({"dataset": train}, {"dataset": train})]:
        rows, (warning,) = draw(tmp_path, calibration, validation)
        assert rows[EVALUATION_DATA]
        assert not texts(rows[EVALUATION_DATA]) & texts(rows[CALIBRATION_DATA])
        assert ("not the 512" if calibration else "better scales") in warning


@pytest.mark.parametrize("tokens", [{MODEL: "hf_data"}, {MODEL: "hf_model", EVALUATION_DATA: "hf_data\n"}])
def test_a_data_set_on_the_hub_downloads_only_the_split_it_reads(tmp_path, news, monkeypatch, tokens):
    monkeypatch.setattr("enginebuild_api.protocol.request.CREDENTIALS_MOUNT", str(tmp_path / "secrets"))
    for field, token in tokens.items():
        (file := Path(hub_token_file(field))).parent.mkdir(parents=True)
        file.write_text(token)
    with hub_server({"datasets/org/news": news}, token="hf_data") as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        rows, _ = draw(tmp_path, validation={"dataset": {"huggingFace": {"repo": "org/news"}}})
    assert texts(rows[EVALUATION_DATA]) == {f"test {number}" for number in range(100)}
    assert hub.downloads == [("test-00000-of-00001.parquet", 0)]

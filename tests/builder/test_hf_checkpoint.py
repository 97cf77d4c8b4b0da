import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save, save_file

from enginebuild_api.errors import BuildError, Reason
from enginebuild_builder.checkpoint.contents import checked_source
from enginebuild_builder.checkpoint.header import read_header
from enginebuild_builder.checkpoint.hf_folder import INDEX_NAME, index_file, stored_tensors, weight_files
from tests.support.convert import shape_in
from tests.support.models import read_weights, write_model

FIRST, LAST = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
NORM = "model.norm.weight"


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path, files=2, num_hidden_layers=1)


def rewrite(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def with_tensors(change):
    return lambda folder: save_file(change(load_file(folder / LAST)), folder / LAST)


def with_config(**values):
    return rewrite("config.json", lambda data: json.dumps(json.loads(data) | values).encode())


def index_listing(file):
    return rewrite(INDEX_NAME, lambda _: json.dumps({"weight_map": {NORM: file}}).encode())


def only(*names):
    def change(folder):
        for path in folder.glob("model*"):
            path.unlink()
        for name in names:
            (folder / name).touch()

    return change


CORRUPT = {
    f"{LAST} is truncated: it has": rewrite(LAST, lambda data: data[:-1]),
    f"{LAST} is truncated: it ends inside its header": rewrite(LAST, lambda data: data[:50]),
    "after 0 bytes": rewrite(LAST, lambda _: b""),
    f"{LAST} is too long": rewrite(LAST, lambda data: data + b"\0"),
    "git lfs pull": rewrite(LAST, lambda _: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"),
    f"{LAST} is not a safetensors file": rewrite(LAST, lambda _: b"<!DOCTYPE html><p>Sign in</p>"),
    f"{LAST} has an unreadable header": rewrite(LAST, lambda data: data[:8] + b"[" + data[9:]),
    "does not fit its shape": rewrite(LAST, lambda data: data.replace(b"[256]", b"[255]")),
    f"tensor {NORM}, which no weight file": with_tensors(lambda all_: {k: v for k, v in all_.items() if k != NORM}),
    f"in both {FIRST} and {LAST}": with_tensors(lambda all_: all_ | {"model.embed_tokens.weight": all_[NORM].copy()}),
    "shape [320, 256], but config.json calls for [321, 256]": with_config(vocab_size=321),
    "model.layers.1.input_layernorm.weight": with_config(num_hidden_layers=2),
    f"{INDEX_NAME} is not JSON": rewrite(INDEX_NAME, lambda data: data[:-1]),
    "with a weight_map": index_listing(7),
    "'../model.safetensors', which is not": index_listing("../model.safetensors"),
    "'/model.safetensors', which is not": index_listing("/model.safetensors"),
}
NOT_FOUND = {
    f"{LAST} is missing": lambda folder: (folder / LAST).unlink(),
    f"but no {INDEX_NAME}": lambda folder: (folder / INDEX_NAME).unlink(),
    "there is no model.safetensors": only("training_args.bin"),
}
UNSUPPORTED = {
    "pytorch_model.bin": only("pytorch_model.bin"),
    "consolidated.safetensors": only("consolidated.safetensors"),
    f"{NORM} in {LAST} is of type I8": with_tensors(lambda all_: all_ | {NORM: np.ones(256, "int8")}),
}
FAULTS = {Reason.SOURCE_CORRUPT: CORRUPT, Reason.SOURCE_NOT_FOUND: NOT_FOUND, Reason.UNSUPPORTED_MODEL: UNSUPPORTED}


@pytest.mark.parametrize(("reason", "words"), [(reason, words) for reason in FAULTS for words in FAULTS[reason]])
def test_each_fault_has_its_reason_and_names_its_place(model, reason, words):
    checked_source(model, shape_in(model))
    FAULTS[reason][words](model)
    with pytest.raises(BuildError) as caught:
        checked_source(model, shape_in(model))
    assert words in str(caught.value)
    assert caught.value.reason is reason


def test_a_missing_folder_is_not_found(tmp_path):
    with pytest.raises(BuildError, match="there is no folder") as caught:
        stored_tensors(tmp_path / "gone")
    assert caught.value.reason is Reason.SOURCE_NOT_FOUND


def test_only_the_indexed_files_are_needed(model):
    names = [FIRST, LAST, INDEX_NAME, "consolidated.safetensors", "pytorch_model.bin", "original/model.safetensors"]
    for name in (FIRST, LAST):
        (model / name).unlink()
    assert index_file(names) == INDEX_NAME
    assert weight_files(model, names) == [FIRST, LAST]


def test_a_single_file_wins_over_an_index_as_in_transformers(tmp_path):
    names = [FIRST, INDEX_NAME, "model.safetensors"]
    assert (index_file(names), weight_files(tmp_path, names)) == (None, ["model.safetensors"])


def test_offsets_lead_to_the_librarys_bytes(model):
    tensors, expected = stored_tensors(model), read_weights(model)
    assert tensors.keys() == expected.keys()
    for name, tensor in tensors.items():
        assert tensor.path.read_bytes()[tensor.offset : tensor.offset + tensor.size] == expected[name].tobytes()


SMALL_FILE = save({"a": np.ones((2, 3), "float16"), "b": np.ones(4, "float32")})


@given(
    st.integers(0, len(SMALL_FILE)), st.integers(0, 3), st.binary(max_size=3) | st.sampled_from([b"9", b"-1", b"[]"])
)
def test_a_damaged_file_is_refused_or_stays_in_bounds(at, removed, added):
    data = SMALL_FILE[:at] + added + SMALL_FILE[at + removed :]
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(data)
        try:
            tensors = read_header(Path(file.name))
        except BuildError:
            assert data != SMALL_FILE
        else:
            assert max(tensor.offset + tensor.size for tensor in tensors.values()) == len(data)

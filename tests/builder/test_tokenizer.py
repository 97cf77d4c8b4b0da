"""A tokenizer loads whole, or is refused by its file's name."""

import base64
import json
import subprocess
from pathlib import Path

import pytest
import sentencepiece

from enginebuild_api.errors import BuildError, Reason
from enginebuild_builder.inputs.data.default_text import default_rows
from enginebuild_builder.inputs.tokenizer import read_tokenizer
from tests.support.data import prepared, write_chat_model
from tests.support.tokenizers import BROKEN, CHAT, OWN_CODE, write_tokenizer

HELLO = [{"role": "user", "content": "Hi"}]


def test_only_a_folder_without_any_tokenizer_file_has_none(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    assert read_tokenizer(tmp_path, False) is None


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_file_is_named(tmp_path, case):
    files, name, words = BROKEN[case]
    with pytest.raises(BuildError) as error:
        read_tokenizer(write_tokenizer(tmp_path, files), False)
    assert error.value.reason is Reason.SOURCE_CORRUPT
    assert str(error.value).startswith(f"spec.model: the tokenizer's {name} ")
    assert words in str(error.value)


@pytest.mark.parametrize("name", ["tokenizer.model", "spiece.model", "qwen.tiktoken", "tekken.json", "vocab.txt"])
@pytest.mark.parametrize("named_class", [None, "LlamaTokenizer", "Qwen2Tokenizer", "T5Tokenizer"])
def test_a_vocabulary_that_is_not_read_never_gives_an_empty_tokenizer(tmp_path, name, named_class):
    config = json.dumps({"tokenizer_class": named_class}) if named_class else None
    write_tokenizer(tmp_path, {"tokenizer.json": None, "tokenizer_config.json": config, name: "{}"})
    with pytest.raises(BuildError, match="tokenizer"):
        read_tokenizer(tmp_path, False)


def test_a_sentencepiece_model_alone_is_a_tokenizer(tmp_path):
    config = '{"tokenizer_class": "LlamaTokenizer", "legacy": false}'
    model = write_chat_model(tmp_path, {"tokenizer.json": None, "tokenizer_config.json": config})
    with (model / "tokenizer.model").open("wb") as file:
        texts = iter(row.text for row in default_rows()[:9])
        options = {"model_type": "bpe", "vocab_size": 200, "minloglevel": 2, "num_threads": 1}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=texts, model_writer=file, **options)
    expected = sentencepiece.SentencePieceProcessor(str(model / "tokenizer.model")).encode("the statement")
    assert read_tokenizer(model, False).encode("the statement", add_special_tokens=False) == expected
    assert prepared(tmp_path)[0].outcome == "Prepared"


def test_a_tiktoken_vocabulary_alone_is_a_tokenizer(tmp_path):
    tokens = [*(bytes([byte]) for byte in range(256)), b"Hi"]
    ranks = "".join(f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens))
    model = write_chat_model(tmp_path, {"tokenizer.json": None, "tokenizer.model": ranks})
    assert read_tokenizer(model, False).encode("Hi!") == [256, 33]
    assert prepared(tmp_path)[0].outcome == "Prepared"


def test_own_code_runs_only_when_trusted(tmp_path):
    write_tokenizer(tmp_path, OWN_CODE)
    assert read_tokenizer(tmp_path, False).encode("Hi") == [72, 105]
    assert read_tokenizer(tmp_path, False).chat_template == CHAT
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(BuildError, match=r"Set spec\.model\.trustRemoteCode"):
        read_tokenizer(tmp_path, False)
    assert read_tokenizer(tmp_path, True).encode("Hi") == [73, 106]


def test_transformers_4_reads_what_5_wrote_with_its_template(tmp_path):
    tokenizer = read_tokenizer(write_tokenizer(tmp_path / "source"), False)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<tool>"]})
    tokenizer.save_pretrained(tmp_path / "saved")
    program = (
        "import sys, pathlib; from enginebuild_builder.inputs.tokenizer import read_tokenizer;"
        "t = read_tokenizer(pathlib.Path(sys.argv[1]), False);"
        f"print([t.apply_chat_template({HELLO}, tokenize=False), t.encode('a<tool>'), sorted(t.all_special_ids)])"
    )
    command = [Path(__file__).parents[2] / "dev", "exec-compat", "python", "-c", program, tmp_path / "saved"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert printed.strip() == str(["<user>Hi\n", [97, 320], [256, 320]])

"""The tokens of rows: conversations, tool calls, long rows, and what is refused."""

import json
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from enginebuild_api.errors import BuildError
from enginebuild_api.resources.spec import CALIBRATION_DATA
from enginebuild_api.resources.spec.sources import Dataset
from enginebuild_builder.inputs.calibration import calibration_tokens
from enginebuild_builder.inputs.data.chat import render
from enginebuild_builder.inputs.data.columns import row_of
from enginebuild_builder.inputs.data.default_text import default_rows
from enginebuild_builder.inputs.data.light_tokenizer import LightTokenizer
from enginebuild_builder.inputs.data.shorten import shortened
from enginebuild_builder.inputs.data.tokenizer_files import TokenizerFiles
from enginebuild_builder.inputs.data.tokens import BUILT_IN, first_tokens, row_tokens, text_tokens
from enginebuild_builder.inputs.tokenizer import load_tokenizer, read_tokenizer
from enginebuild_builder.system.files import files_under
from tests.support.data import calibrated_on, prepared, write_chat_model
from tests.support.models import write_model
from tests.support.sources import change_json
from tests.support.sources import prepared as prepared_source
from tests.support.tokenizers import PADDED, STRICT, write_tokenizer

DATASET = Dataset(volume={"claimName": "data"})
SCHEMA = {"name": "ferry", "parameters": {"type": "object"}}
CALL = {"name": "ferry", "arguments": '{"pier": "né"}'}
ASK, ANSWER = {"role": "user", "content": "When?"}, {"role": "assistant", "content": "At 7."}
TOOL_USE = {
    "openai": {
        "tools": [{"type": "function", "function": SCHEMA}],
        "messages": [
            {"role": "system", "content": "Help."},
            {"role": "user", "content": [{"type": "text", "text": "When?"}]},
            {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function", "function": CALL}]},
            {"role": "tool", "tool_call_id": "1", "content": '{"hour": 7}'},
        ],
    },
    "older openai": {
        "functions": [SCHEMA],
        "messages": [
            {"role": "system", "content": "Help."},
            ASK,
            {"role": "assistant", "function_call": CALL},
            {"role": "function", "name": "ferry", "content": {"hour": 7}},
        ],
    },
    "anthropic": {
        "system": [{"type": "text", "text": "Help."}],
        "tools": [{"name": "ferry", "input_schema": {"type": "object"}}],
        "messages": [
            ASK,
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "1", "name": "ferry", "input": {"pier": "né"}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": '{"hour": 7}'}]},
        ],
    },
    "sharegpt": {
        "system": "Help.",
        "tools": json.dumps([SCHEMA]),
        "conversations": [
            {"from": "human", "value": "When?"},
            {"from": "function_call", "value": json.dumps(CALL)},
            {"from": "observation", "value": '{"hour": 7}'},
        ],
    },
}
TURNS = "{% for m in messages %}<{{ m.role }}>BODY{% endfor %}"
CALLS = "{% for c in m.tool_calls or [] %}{{ c.function.name }}(ARGUMENTS){% endfor %}"
AS_OBJECT = CALLS.replace("ARGUMENTS", "{{ c.function.arguments | tojson }}")
WRITTEN = '<system>Help.<user>When?<assistant>ferry({"pier": "né"})<tool>{"hour": 7}'
TEMPLATES = {
    "arguments as an object": ("{{ m.content }}" + AS_OBJECT, WRITTEN),
    "arguments as text": ("{{ m.content }}" + CALLS.replace("ARGUMENTS", "{{ '' + c.function.arguments }}"), WRITTEN),
    "only with null content": (
        "{% if m.content is none %}" + AS_OBJECT + "{% else %}{{ m.content }}{% endif %}",
        WRITTEN,
    ),
    "marked for training": ("{% generation %}{{ m.content }}" + AS_OBJECT + "{% endgeneration %}", WRITTEN),
    "no place for calls": (
        "{{ m.content }}",
        '<system>Help.<user>When?<assistant>{"name": "ferry", "arguments": {"pier": "né"}}<tool>{"hour": 7}',
    ),
}


def both_tokenizers(folder, changes):
    """The stages', and prepare's."""
    write_tokenizer(folder, changes)
    files = TokenizerFiles(files_under(folder), lambda name: (folder / name).read_bytes(), False, "spec.model")
    return read_tokenizer(folder, False), LightTokenizer(files, files.fast())


@pytest.mark.parametrize("template", TEMPLATES)
def test_tool_calls_in_any_form_reach_any_template(tmp_path, template):
    body, expected = TEMPLATES[template]
    for tokenizer in both_tokenizers(tmp_path, {"chat_template.jinja": TURNS.replace("BODY", body)}):
        written = {form: render(tokenizer, row_of(record, DATASET, "")) for form, record in TOOL_USE.items()}
        assert written == dict.fromkeys(TOOL_USE, expected)


def test_tools_choose_their_template_and_the_date_is_fixed(tmp_path):
    named = {"additional_chat_templates/tool_use.jinja": "{{ eos_token }}{{ strftime_now('%Y') }}{{ tools | tojson }}"}
    expected = "<|endoftext|>2025" + json.dumps(TOOL_USE["openai"]["tools"])
    for tokenizer in both_tokenizers(tmp_path, named):
        assert render(tokenizer, row_of({"messages": [ASK]}, DATASET, "")) == "<user>When?\n"
        for record in TOOL_USE.values():
            assert render(tokenizer, row_of(record | {"messages": [ASK]}, DATASET, "")) == expected


def test_each_part_of_tool_use_changes_the_digest_and_a_rows_place_does_not(tmp_path):
    write_chat_model(tmp_path)

    def digest(*records):
        _, job = prepared(tmp_path, quantization=calibrated_on(tmp_path, records), validation={"skip": True})
        return job.digests[CALIBRATION_DATA]

    text = json.dumps(TOOL_USE["openai"])
    changed = [json.loads(text.replace(word, "other")) for word in ("nothing", "pier", "hour", "object")]
    assert len({digest(record) for record in changed}) == 4
    assert digest(changed[0]) == digest({}, changed[0])


def test_what_is_left_out_is_named(tmp_path):
    write_chat_model(tmp_path)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    record = {
        "messages": [{"role": "user", "content": [image, {"type": "text", "text": "What?"}]}],
        "tools": ["hammer"],
    }
    _, job = prepared(tmp_path, quantization=calibrated_on(tmp_path, [record], samples=1), validation={"skip": True})
    assert row_tokens(job, CALIBRATION_DATA, load_tokenizer(job), 99) == [list(b"<user>What?\n")]
    for words in ("media", "tools"):
        assert any(words in warning and "rows.jsonl at line 1" in warning for warning in job.warnings)


@pytest.mark.parametrize(
    ("changes", "record", "words"),
    [
        (PADDED, {"text": "a <pad>"}, r"rows.jsonl at line 2 has the token '<pad>' \(id 320\)"),
        (STRICT, {"messages": [ASK, ASK]}, "refuses rows.jsonl at line 2: Turns must alternate"),
    ],
)
def test_calibration_checks_its_rows_itself(tmp_path, changes, record, words):
    model = write_chat_model(tmp_path)
    _, job = prepared(tmp_path, quantization=calibrated_on(tmp_path, [{}, record]), validation={"skip": True})
    write_tokenizer(model, changes)
    with pytest.raises(BuildError, match=f"^{CALIBRATION_DATA}: .*{words}"):
        calibration_tokens(job, load_tokenizer(job))
    with pytest.raises(BuildError, match=f"^{CALIBRATION_DATA}: spec.model has no tokenizer"):
        calibration_tokens(job, None)


@pytest.mark.parametrize("vocabulary", [8, 128, 320])
def test_a_config_alone_takes_any_text(tmp_path, vocabulary):
    config = json.loads((write_chat_model(tmp_path) / "config.json").read_text()) | {"vocab_size": vocabulary}
    quantization = calibrated_on(tmp_path, [{"text": "네번째"}])
    _, job = prepared(tmp_path, model={"config": config}, quantization=quantization, validation={"skip": True})
    tokenizer = load_tokenizer(job)
    (batch,) = calibration_tokens(job, tokenizer)
    assert batch.tolist() == [[min(byte, vocabulary - 1) for byte in "네번째".encode()]]
    assert len(text_tokens(job, tokenizer, "中文", 5, BUILT_IN)) == 5


@cache
def trained(kind):
    import transformers

    options = {
        "vocab_size": 400,
        "special_tokens": ["<unk>", "<s>", "<|a long special token|>"],
        "show_progress": False,
    }
    model, trainer, splitter = {
        "byte pairs": (models.BPE(), trainers.BpeTrainer(**options), pre_tokenizers.ByteLevel()),
        "unsplit pairs": (models.BPE(), trainers.BpeTrainer(**options), None),
        "unigram": (
            models.Unigram(),
            trainers.UnigramTrainer(unk_token="<unk>", **options),
            pre_tokenizers.Metaspace(),
        ),
        "word pieces": (
            models.WordPiece(unk_token="<unk>"),
            trainers.WordPieceTrainer(**options),
            pre_tokenizers.Whitespace(),
        ),
    }[kind]
    core = Tokenizer(model)
    core.normalizer, core.pre_tokenizer = normalizers.NFC(), splitter
    core.train_from_iterator([row.text for row in default_rows()[:8]] + [" " * 128] * 50, trainer)
    core.post_processor = processors.TemplateProcessing(single="<s> $A <s>", special_tokens=[("<s>", 1)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core)


PIECES = st.tuples(
    st.sampled_from(
        ["the ", "statement", " ", "\n", "e\u0301", "네", "<|a long special token|>", "12", default_rows()[0].text[:90]]
    ),
    st.sampled_from([1, 2, 3, 40, 300]),
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(["byte pairs", "unsplit pairs", "unigram", "word pieces"]),
    st.lists(PIECES, max_size=12).map(lambda pieces: "".join(piece * count for piece, count in pieces)),
    st.integers(1, 80),
    st.booleans(),
)
def test_the_first_tokens_are_those_of_the_whole_text(kind, text, count, special):
    whole = trained(kind).encode(text, add_special_tokens=special)
    assert first_tokens(trained(kind), text, count, special) == whole[:count]


def test_no_more_of_a_long_text_is_tokenized_than_of_a_short_one():
    class Counting:
        characters = 0

        def encode(self, text, **options):
            self.characters += len(text)
            return trained("byte pairs").encode(text, **options)

    tokenizer = Counting()
    assert len(first_tokens(tokenizer, "the statement " * 300_000, 64)) == 64
    assert tokenizer.characters < 4000


# As Mistral's moves the system's words to the last question, and Qwen's drops earlier thoughts.
REARRANGING = (
    "{% for m in messages[1:] %}<{{ m.role }}>{{ messages[0].content if loop.last }}"
    "{{ m.content if loop.last else m.content.split('</think>')[-1] }}{% endfor %}"
)
LENGTHS = st.sampled_from([0, 5, 400, 90_000])


@pytest.fixture(scope="module")
def rearranging(tmp_path_factory):
    return read_tokenizer(write_tokenizer(tmp_path_factory.mktemp("t"), {"chat_template.jinja": REARRANGING}), False)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(system=LENGTHS, turns=st.lists(st.tuples(LENGTHS, LENGTHS), min_size=1, max_size=6), count=st.integers(1, 600))
def test_a_shortened_conversation_starts_with_the_same_tokens(rearranging, system, turns, count):
    messages = [{"role": "system", "content": "s" * system}] + [
        {"role": "assistant", "content": f"{'t' * thought}</think>{str(number) * answer}"}
        for number, (thought, answer) in enumerate(turns)
    ]
    row = row_of({"messages": messages}, DATASET, "")
    short, whole = (render(rearranging, each) for each in (shortened(row, count), row))
    assert short[: 32 * count] == whole[: 32 * count]


@pytest.mark.parametrize(("template", "opening"), [("{{ bos_token }}{{ messages[0].content }}", [256]), ("User:", [])])
def test_built_in_text_starts_as_the_chat_template_does(tmp_path, template, opening):
    source = write_model(tmp_path / "model", num_hidden_layers=1)
    change_json(source / "tokenizer_config.json", bos_token="<|endoftext|>", chat_template=template)
    _, job = prepared_source(source, quantization={"format": "fp8"})
    tokenizer = load_tokenizer(job)
    assert text_tokens(job, tokenizer, "abc", 3, BUILT_IN) == (opening + tokenizer.encode("abc"))[:3]
    assert text_tokens(job, tokenizer, "abc", 3, "spec.validation.prompts[0]") == tokenizer.encode("abc")
    assert {(row[0] == 256, len(row)) for row in row_tokens(job, CALIBRATION_DATA, tokenizer, 8)} == {
        (bool(opening), 8)
    }

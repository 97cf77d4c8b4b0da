"""Tokenizers' files, sound and broken."""

import json

from enginebuild_builder.inputs.random_model import tokenizer_files

CHAT = "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}"
SOUND = {name: json.dumps(content) for name, content in tokenizer_files(320).items()} | {"chat_template.jinja": CHAT}
_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9085657\n"
_CONFIG, _FAST, _NAMED = "tokenizer_config.json", "tokenizer.json", "additional_chat_templates/tool_use.jinja"


def edited(name, **values):
    return {name: json.dumps(json.loads(SOUND[name]) | values)}


# The files that differ, the one to blame, and words of the message.
BROKEN = {
    "pointer": ({_FAST: _POINTER}, _FAST, "git lfs pull"),
    "pointer to a template": ({"chat_template.jinja": _POINTER}, "chat_template.jinja", "git lfs pull"),
    "empty": ({_FAST: ""}, _FAST, "is empty"),
    "cut short": ({_FAST: SOUND[_FAST][:-40]}, _FAST, "cannot be loaded"),
    "other JSON": ({_FAST: "{}"}, _FAST, "cannot be loaded"),
    "no tokens": (edited(_FAST, model={"type": "BPE", "vocab": {}, "merges": []}), _FAST, "vocabulary"),
    "no vocabulary": ({_FAST: None}, _CONFIG, "no vocabulary"),
    "no merges": ({_FAST: None, "vocab.json": '{"a": 0, "b": 1, "ab": 2}'}, "vocab.json", "merges.txt"),
    "config": ({_CONFIG: "{"}, _CONFIG, "line 1"),
    "SentencePiece": ({_FAST: None, "tokenizer.model": "\n\x0e\n\x05<un"}, "tokenizer.model", "neither"),
    "special tokens": ({"special_tokens_map.json": "[]"}, "special_tokens_map.json", "not a JSON object"),
    "template": ({"chat_template.jinja": "\n{% for m in %}"}, "chat_template.jinja", "line 2"),
    "named template": ({_NAMED: "{% if"}, _NAMED, "line 1"),
    "template in the config": (edited(_CONFIG, chat_template="{{") | {"chat_template.jinja": None}, _CONFIG, "line 1"),
}
# A token that was added to the tokenizer, and not to the model.
PADDED = edited(_CONFIG, pad_token="<pad>")
STRICT = {
    "chat_template.jinja": "{% for m in messages %}{% if (m.role == 'user') != loop.index0 is even %}"
    "{{ raise_exception('Turns must alternate') }}{% endif %}{{ m.content }}{% endfor %}"
}
OWN_CODE = edited(_CONFIG, tokenizer_class="Own", auto_map={"AutoTokenizer": ["tokenization_own.Own", None]}) | {
    "tokenization_own.py": """
from transformers import PreTrainedTokenizer

class Own(PreTrainedTokenizer):
    vocab_size = 300
    def get_vocab(self): return {chr(number): number + 1 for number in range(299)}
    def _tokenize(self, text): return list(text)
    def _convert_token_to_id(self, token): return ord(token[0]) + 1
    def build_inputs_with_special_tokens(self, ids, pair=None): return ids
"""
}


def write_tokenizer(folder, changes=None):
    """A token for each byte, in a vocabulary of 320. A file that is changed to None is left out."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "config.json").exists():
        (folder / "config.json").write_text('{"model_type": "llama"}')
    for name, text in (SOUND | (changes or {})).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).unlink(missing_ok=True)
        if text is not None:
            (folder / name).write_text(text)
    return folder

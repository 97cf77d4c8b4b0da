"""As much of a transformers tokenizer as prepare needs, without torch and without a model's code."""

from typing import Any

from tokenizers import Tokenizer

from enginebuild_builder.inputs.data.templates import compile_template
from enginebuild_builder.inputs.data.tokenizer_files import TokenizerFiles


class LightTokenizer:
    """It encodes only where there is a tokenizer.json."""

    def __init__(self, files: TokenizerFiles, fast: Tokenizer | None) -> None:
        self.chat_template = files.templates
        settings = files.json("special_tokens_map.json") | files.config
        named = {key: _content(value) for key, value in settings.items() if key.endswith("_token")}
        self._special = {key: text for key, text in named.items() if text}
        self._fast, self.can_encode, self.bos_token = fast, fast is not None, self._special.get("bos_token")
        if fast:
            fast.no_truncation()
            fast.no_padding()
            added = [*_added_tokens(files), *self._special.values()]
            fast.add_tokens([text for text in added if text and fast.token_to_id(text) is None])

    def has_tokens_beyond(self, vocabulary: int) -> bool:
        """Ids are consecutive, but for gaps before added tokens."""
        if not self._fast:
            return False
        ids = [self._fast.get_vocab_size(with_added_tokens=False) - 1, *self._fast.get_added_tokens_decoder()]
        return bool(max(ids) >= vocabulary)

    def encode(self, text: str, add_special_tokens: bool, **_: Any) -> list[int]:
        assert self._fast
        return list(self._fast.encode(text, add_special_tokens=add_special_tokens).ids)

    def convert_ids_to_tokens(self, token: int) -> str:
        assert self._fast
        return str(self._fast.id_to_token(token))

    def apply_chat_template(self, messages: Any, tokenize: bool, tools: Any = None, **more: Any) -> str:
        name = "tool_use" if tools and "tool_use" in self.chat_template else "default"
        if name not in self.chat_template:
            raise ValueError(f"none of {', '.join(self.chat_template)} is the default")
        # A tokenizer's class has defaults for these, so a template must not fail here for the lack of one.
        special = dict.fromkeys(("bos_token", "eos_token", "pad_token", "unk_token"), "") | self._special
        return compile_template(self.chat_template[name]).render(
            messages=messages, tools=tools, documents=None, add_generation_prompt=False, **special, **more
        )


def _added_tokens(files: TokenizerFiles) -> list[str]:
    """Those that files beside tokenizer.json list, in the order of their ids."""
    listed = files.config.get("added_tokens_decoder")
    ids = {text: str(number) for text, number in files.json("added_tokens.json").items()}
    ids |= {_content(token): number for number, token in (listed.items() if isinstance(listed, dict) else ())}
    return sorted(ids, key=lambda text: ids[text].zfill(10))


def _content(token: Any) -> str:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else ""

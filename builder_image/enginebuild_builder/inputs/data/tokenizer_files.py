"""A tokenizer's files, read and checked without transformers and without running a model's code."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from jinja2 import TemplateSyntaxError
from tokenizers import Tokenizer

from enginebuild_api.diagnosis import excerpt
from enginebuild_api.errors import BuildError, Reason
from enginebuild_builder.inputs.data.templates import compile_template
from enginebuild_builder.inputs.data.tokenizer_names import CONFIG, FAST, is_template, is_tokenizer_file, is_vocabulary
from enginebuild_builder.system.files import LFS_POINTER

_TIKTOKEN_LINE = re.compile(rb"[A-Za-z0-9+/=]+ \d+|")
# Each byte or character is a token, so these have no vocabulary file.
_WITHOUT_VOCABULARY = ("ByT5Tokenizer", "CanineTokenizer", "PerceiverTokenizer")


class TokenizerFiles:
    """Raises for a file that no loader could use. `owner` starts each message."""

    def __init__(self, names: Iterable[str], read: Callable[[str], bytes], trust_remote_code: bool, owner: str) -> None:
        self.names = sorted(name for name in names if is_tokenizer_file(name) or is_template(name))
        self.vocabularies = [name for name in self.names if is_vocabulary(name)]
        self._owner = owner
        self._contents = {name: self._checked_content(name, read(name)) for name in self.names}
        # tokenizer.json is by far the largest, and only `fast` parses it.
        self._json = {name: self._object(name) for name in self.names if name.endswith(".json") and name != FAST}
        self.config = self.json(CONFIG)
        auto_map = self.config.get("auto_map")
        names_code = bool(auto_map.get("AutoTokenizer") if isinstance(auto_map, dict) else auto_map)
        self.runs_code = names_code and trust_remote_code
        self.needs_trust = names_code and not trust_remote_code and FAST not in self.names
        self.templates = self._templates()
        if not names_code:
            self._require_vocabulary()

    def json(self, name: str) -> dict[str, Any]:
        """Empty where there is no such file."""
        return self._json.get(name, {})

    def fast(self) -> Tokenizer | None:
        """tokenizer.json, loaded. Without one, it checks the vocabulary that a loader would convert."""
        if FAST not in self.names:
            for name in () if self.runs_code else self.vocabularies:
                self._check_convertible(name)
            return None
        try:
            tokenizer: Tokenizer = Tokenizer.from_buffer(self._contents[FAST])
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in Rust is no Exception.
            raise self.broken(FAST, f"cannot be loaded: {str(error).rpartition('from buffer: ')[2]}") from None
        if not tokenizer.get_vocab_size(with_added_tokens=False):
            raise self.broken(FAST, "has an empty vocabulary")
        return tokenizer

    def broken(self, name: str, fault: str, fix: str = "Copy it again from the original model") -> BuildError:
        message = f"the tokenizer's {name} {excerpt(fault).rstrip('.')}."
        return BuildError(Reason.SOURCE_CORRUPT, self._owner, message, f"{fix}.")

    def untrusted(self) -> BuildError:
        message = f"{CONFIG} names the tokenizer's own code, and there is no {FAST} to use instead."
        remedy = "Set spec.model.trustRemoteCode if you trust that code."
        return BuildError(Reason.INVALID_SPEC, self._owner, message, remedy)

    def _check_convertible(self, name: str) -> None:
        """A .model file may be in either format."""
        content = self._contents[name]
        if name.endswith((".json", ".txt")) or all(map(_TIKTOKEN_LINE.fullmatch, content.strip().splitlines())):
            return
        from sentencepiece import SentencePieceProcessor

        try:
            SentencePieceProcessor(model_proto=content)
        except (RuntimeError, OSError, ValueError):
            raise self.broken(name, "is neither a SentencePiece model nor a tiktoken vocabulary") from None

    def _checked_content(self, name: str, content: bytes) -> bytes:
        if content.startswith(LFS_POINTER):
            raise self.broken(name, "is a Git LFS pointer", "Run git lfs pull")
        # A vocabulary of single characters has no merges.
        if not re.search(rb"\S", content) and name != "merges.txt":
            raise self.broken(name, "is empty")
        return content

    def _text(self, name: str) -> str:
        try:
            return self._contents[name].decode().replace("\r\n", "\n")
        except UnicodeError:
            raise self.broken(name, "is not UTF-8 text") from None

    def _object(self, name: str) -> dict[str, Any]:
        try:
            value = json.loads(self._text(name))
        except (ValueError, RecursionError) as error:
            raise self.broken(name, f"is not JSON: {error}") from None
        if not isinstance(value, dict):
            raise self.broken(name, "is not a JSON object")
        return value

    def _templates(self) -> dict[str, str]:
        """By name. Files replace the config's templates, and chat_template.json is read only by processors."""
        self._templates_in("chat_template.json")
        files = {
            "default" if "/" not in name else name.partition("/")[2].removesuffix(".jinja"): name
            for name in self.names
            if name.endswith(".jinja")
        }
        in_files = {key: self._compiled(name, self._text(name)) for key, name in files.items()}
        return in_files or self._templates_in(CONFIG)

    def _templates_in(self, name: str) -> dict[str, str]:
        value = self.json(name).get("chat_template") or {}
        if isinstance(value, list) and all(isinstance(each, dict) for each in value):
            value = {str(each.get("name")): each.get("template") for each in value}
        named = value if isinstance(value, dict) else {"default": value}
        return {key: self._compiled(name, text) for key, text in named.items()}

    def _compiled(self, name: str, text: Any) -> str:
        if not isinstance(text, str):
            raise self.broken(name, "has a chat template that is not text")
        try:
            compile_template(text)
        except TemplateSyntaxError as error:
            fault = f"has an error at line {error.lineno} of its chat template: {error.message}"
            raise self.broken(name, fault, "Correct it, or copy it again from the original model") from None
        return text

    def _require_vocabulary(self) -> None:
        """transformers 5 would make up an empty one."""
        fix = "Copy all of the original model's tokenizer files"
        if not self.vocabularies and self.config.get("tokenizer_class") not in _WITHOUT_VOCABULARY:
            name = next(filter(is_tokenizer_file, self.names))
            raise self.broken(name, f"has no vocabulary beside it, such as {FAST}", fix)
        if self.vocabularies == ["vocab.json"] and "merges.txt" not in self.names:
            raise self.broken("vocab.json", f"has neither merges.txt nor {FAST} beside it", fix)

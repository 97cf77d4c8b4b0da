"""Which of a model's files are its tokenizer's."""

import re

FAST = "tokenizer.json"
CONFIG = "tokenizer_config.json"

_VOCABULARY = re.compile(
    r"tokenizer\.json|vocab\.(json|txt)|tekken[^/]*\.json|[^/]*\.tiktoken"
    r"|[^/]*(token|piece|spm)[^/]*\.model(\.v\w+)?"
)
_OTHER = re.compile(r"(tokenizer_config|special_tokens_map|added_tokens)\.json|merges\.txt|tokenization_\w+\.py")
_TEMPLATE = re.compile(r"chat_template\.(jinja|json)|additional_chat_templates/[^/]+\.jinja")


def is_vocabulary(name: str) -> bool:
    return bool(_VOCABULARY.fullmatch(name))


def is_tokenizer_file(name: str) -> bool:
    """A source with any such file has a tokenizer, sound or broken."""
    return is_vocabulary(name) or bool(_OTHER.fullmatch(name))


def is_template(name: str) -> bool:
    return bool(_TEMPLATE.fullmatch(name))

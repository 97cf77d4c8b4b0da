"""Which of a source's files a loader reads. An artifact carries the others, but they are no reason to build again."""

import re

_LOADED = re.compile(
    r"""
    .*\.(safetensors|pt|pth|bin|ckpt|index\.json|py|jinja|model|tiktoken)
    | (.*/)?( [^/]*(config|cfg|token|chat_template)[^/]*\.json | (modules|dtypes)\.json | (vocab|merges)[^/]* )
    """,
    re.VERBOSE,
)


def is_loaded(name: str) -> bool:
    return bool(_LOADED.fullmatch(name))

"""Faults in what a command was given."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO


class UnreadableInputError(Exception):
    """Ends the command with exit status 2."""


class NegativeVerdictError(Exception):
    """Ends the command with exit status 1."""


@contextmanager
def reading(name: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnreadableInputError(f"cannot read {name}: {error.strerror}") from None


@contextmanager
def opened(filename: str) -> Iterator[BinaryIO]:
    """A file, or standard input for -."""
    with reading(filename), nullcontext(sys.stdin.buffer) if filename == "-" else Path(filename).open("rb") as file:
        yield file


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise UnreadableInputError(
            f"this needs {', '.join(missing)}. Install the package with its `{extra}` extra: "
            f'pip install ".[{extra}]" in its checkout.'
        )

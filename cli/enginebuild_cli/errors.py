"""Faults in what a command was given."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class UnreadableInputError(Exception):
    """Ends the command with exit status 2."""


@contextmanager
def reading(name: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnreadableInputError(f"cannot read {name}: {error.strerror}") from None


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise UnreadableInputError(
            f"this needs {', '.join(missing)}. Install the package with its `{extra}` extra: "
            f'pip install ".[{extra}]" in its checkout.'
        )

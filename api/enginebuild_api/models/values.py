"""Reads single values of a config.json, and refuses those of the wrong type or range."""

import reprlib
import sys
from collections.abc import Mapping
from typing import Any, TypeVar

from enginebuild_api.errors import BuildError, Reason

# Far beyond any model. Code that loops over layers or heads relies on the first.
MAX_COUNT = 1 << 14
_MAX_SIZE = (1 << 31) - 1

_Value = TypeVar("_Value")


def section(config: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Empty where the key holds no object."""
    value = config.get(key)
    return value if isinstance(value, Mapping) else {}


def typed(config: Mapping[str, Any], key: str, default: _Value) -> _Value:
    """The key's value, which must have the default's type. Null counts as absent."""
    value = config.get(key)
    if value is None:
        return default
    if not isinstance(value, type(default)):
        raise corrupt(f"needs a {key} of type {type(default).__name__}, not {reprlib.repr(value)}")
    return value


def size(config: Mapping[str, Any], key: str, default: int | None = None, most: int = _MAX_SIZE) -> int:
    value = default if config.get(key) is None else config[key]
    if type(value) is not int or not 1 <= value <= most:
        raise corrupt(f"needs an integer {key} from 1 to {most}, not {reprlib.repr(value)}")
    return value


def count(config: Mapping[str, Any], key: str) -> int:
    return size(config, key) if config.get(key) else 0


def number(config: Mapping[str, Any], key: str, default: float | None = None) -> float:
    value = default if config.get(key) is None else config[key]
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= sys.float_info.max:
        raise corrupt(f"needs a positive number for {key}, not {reprlib.repr(value)}")
    return float(value)


def corrupt(problem: str) -> BuildError:
    return BuildError(Reason.SOURCE_CORRUPT, "spec.model", f"config.json {problem}.")


def unsupported(message: str, remedy: str) -> BuildError:
    return BuildError(Reason.UNSUPPORTED_MODEL, "spec.model", message, remedy)

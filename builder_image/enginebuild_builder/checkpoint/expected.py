"""Compares an artifact's JSON files, and its list of files, with what they should hold. Both gates use it."""

import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath
from types import EllipsisType
from typing import Any

from enginebuild_api.protocol.manifest import MANIFEST_NAME
from enginebuild_builder.system.files import files_under

# In place of a value that another check judges: the key only has to be there.
PRESENT: EllipsisType = ...
CODE_KEYS = ("auto_map", "custom_pipelines")


class ArtifactError(Exception):
    """The artifact's files cannot be run as they are."""


def read_object(folder: Path, name: str) -> dict[str, Any]:
    try:
        value = json.loads((folder / name).read_bytes())
    except FileNotFoundError:
        raise ArtifactError(f"{name} is missing") from None
    except (OSError, RecursionError, ValueError) as error:
        raise ArtifactError(f"{name} cannot be read ({type(error).__name__})") from None
    if not isinstance(value, dict):
        raise ArtifactError(f"{name} is not a JSON object")
    return value


def key_problems(found: object, wanted: object, path: str = "") -> Iterator[str]:
    """A type in `wanted` stands for any value of that type."""
    if isinstance(found, Mapping) and isinstance(wanted, Mapping):
        for key in {**wanted, **found}:
            inner = f"{path}.{key}" if path else key
            if key not in found:
                yield f"{inner} is missing"
            elif key not in wanted:
                yield f"{inner} is unexplained"
            else:
                yield from key_problems(found[key], wanted[key], inner)
    elif isinstance(wanted, type):
        if not isinstance(found, wanted):
            yield f"{path} is {found}, not a {wanted.__name__}"
    # As text, because Python takes true for 1 and no NaN for another.
    elif wanted is not PRESENT and json.dumps(found, sort_keys=True) != json.dumps(wanted, sort_keys=True, default=str):
        yield f"{path} is {found}, not {wanted}"


def without_code(value: Any) -> Any:
    """Less the keys that name code, at any depth. A vocabulary may have such a word as a token."""
    if isinstance(value, list):
        return [without_code(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    return {key: without_code(inner) for key, inner in value.items() if key not in CODE_KEYS or isinstance(inner, int)}


def stray_files(artifact: Path, known: Collection[str]) -> Iterator[str]:
    """No loader reads a hidden file, and file systems leave some."""
    for name in files_under(artifact):
        if name not in (*known, MANIFEST_NAME) and not any(part.startswith(".") for part in PurePosixPath(name).parts):
            yield f"{name} is unexplained"

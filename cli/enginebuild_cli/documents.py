"""Reads the files that users give."""

import json
import sys
from pathlib import Path
from typing import Any

import yaml

from enginebuild_api.resource import KIND, EngineBuild, InvalidResourceError, parse_build
from enginebuild_cli.errors import UnreadableInputError, reading


def read_builds(filename: str) -> list[EngineBuild]:
    """Every EngineBuild in a file. Other kinds are passed over, and so is a status that came with one."""
    with reading(filename):
        data = sys.stdin.buffer.read() if filename == "-" else Path(filename).read_bytes()
    try:
        documents = [document for document in yaml.safe_load_all(data) if isinstance(document, dict)]
        builds = [parse_build(document | {"status": None}) for document in documents if document.get("kind") == KIND]
    except (yaml.YAMLError, RecursionError) as error:
        raise UnreadableInputError(f"{filename} is not valid YAML: {error}") from None
    except InvalidResourceError as error:
        raise UnreadableInputError("\n  ".join([f"{filename} is not a valid {KIND}:", *error.problems])) from None
    if not builds:
        raise UnreadableInputError(f"{filename} holds no document with `kind: {KIND}`")
    return builds


def read_model_config(path: Path) -> dict[str, Any]:
    try:
        with reading(path):
            config = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UnreadableInputError(f"--model-config: {path} is not valid JSON: {error}") from None
    if not isinstance(config, dict):
        raise UnreadableInputError(f"--model-config: {path} is not a JSON object")
    return config

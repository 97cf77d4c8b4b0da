"""The hash behind every key and digest."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any


def key_of(value: Any) -> str:
    return _sha256(value)[:32]


def files_digest(digests: Mapping[str, str]) -> str:
    """One digest for a set of files, from each file's name and digest."""
    return f"sha256:{_sha256(dict(digests))}"


def _sha256(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()

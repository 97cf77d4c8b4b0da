"""Reads and checks the values of Secrets, and keeps them out of messages. No error here quotes one."""

import base64
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol import request
from enginebuild_api.protocol.redaction import redact

_SECRET_NAME = re.compile(r"(^|_)(TOKEN|PASSWORD|SECRET|(ACCESS|API)_KEY)(_(?!PATH|FILE)|$)")


def read_secret(folder: Path) -> dict[str, str]:
    """A mounted Secret, by key."""
    return {path.name: _read(path) for path in folder.glob("[!.]*") if path.is_file()}


def checked(
    value: str, field: str, name: str, pattern: str = "[ -~]*", expected: str = "one line of printable ASCII"
) -> str:
    """By default, a value that an HTTP header can carry."""
    if not re.fullmatch(pattern, value):
        remedy = "Check that it is the right Secret and key, and holds nothing else."
        raise BuildError(Reason.SOURCE_ACCESS_DENIED, field, f"{name} is not {expected}.", remedy, retryable=False)
    return value


def without_secrets(text: str) -> str:
    """For what a library or a server said. Call it before the text is cut."""
    return redact(text, known_secrets())


def known_secrets() -> list[str]:
    """What this process was given, in variables and in mounted Secrets."""
    found = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    for mount in map(Path, (request.CREDENTIALS_MOUNT, request.PULL_SECRETS_MOUNT)):
        for path in mount.glob("*/*"):
            with suppress(OSError):  # The kubelet keeps folders of its own there.
                found += _logins(_read(path)) if path.name.startswith(".docker") else [_read(path)]
    return found


def _logins(text: str) -> list[str]:
    """The secret parts of Docker's file of logins. Registries' names are not among them."""
    try:
        config = json.loads(text)
        return [value for entry in config.get("auths", config).values() for value in _login(entry)]
    except (ValueError, AttributeError, RecursionError):
        return [text]


def _login(entry: dict[str, object]) -> Iterator[str]:
    for key, value in entry.items():
        if key not in ("username", "email", "serveraddress"):
            yield str(value)
    with suppress(ValueError):
        user, colon, password = os.fsdecode(base64.b64decode(str(entry.get("auth", "")))).partition(":")
        yield password if colon else user


def _read(path: Path) -> str:
    return trimmed(path.read_bytes().decode(errors="surrogateescape"))


def trimmed(value: str) -> str:
    """Without what an editor or `echo` adds."""
    return value.removeprefix("\ufeff").strip()

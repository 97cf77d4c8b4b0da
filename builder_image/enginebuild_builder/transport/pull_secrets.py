"""The logins in a pod's pull Secrets that the kubelet would try for an image."""

import base64
import json
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

Login = tuple[str, str]

DOCKER_HUB = "docker.io"
DOCKER_HUB_API = f"registry-1.{DOCKER_HUB}"
_DOCKER_HUB_NAMES = (DOCKER_HUB, f"index.{DOCKER_HUB}", DOCKER_HUB_API)
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


def logins_for(pull_secrets: Path, registry: str, repository: str) -> list[Login]:
    """The most specific first, and those of one address in the order of their Secrets."""
    hosts = _DOCKER_HUB_NAMES if registry in _DOCKER_HUB_NAMES else (registry,)
    found = [
        (f"{pattern}/{prefix}", login)
        for pattern, prefix, login in _entries(pull_secrets)
        if repository.startswith(prefix) and any(_host_matches(host, pattern) for host in hosts)
    ]
    return list(dict.fromkeys(login for _, login in sorted(found, key=lambda entry: entry[0], reverse=True)))


def _host_matches(host: str, pattern: str) -> bool:
    """A wildcard stays within one label of the name, and the ports must be the same."""
    (name, _, port), (names, _, wanted_port) = host.partition(":"), pattern.partition(":")
    labels, patterns = name.split("."), names.split(".")
    return port == wanted_port and len(labels) == len(patterns) and all(map(fnmatchcase, labels, patterns))


def _entries(pull_secrets: Path) -> Iterator[tuple[str, str, Login]]:
    """Each login after its host and path. One that is malformed does not keep the others from being tried."""
    files = [*pull_secrets.glob("*/.dockerconfigjson"), *pull_secrets.glob("*/.dockercfg")]
    for path in sorted(files, key=lambda file: int(file.parent.name)):
        with suppress(*_MALFORMED):
            config = json.loads(path.read_bytes())
            for address, entry in (config if path.name == ".dockercfg" else config["auths"]).items():
                with suppress(*_MALFORMED):
                    host, _, prefix = address.rpartition("://")[2].partition("/")
                    yield host, prefix[3:] if prefix.startswith(("v1/", "v2/")) else prefix, _login(entry)


def _login(entry: dict[str, str]) -> Login:
    if not entry.get("auth"):
        return entry["username"], entry["password"]
    user, _, password = base64.b64decode(entry["auth"] + "==").decode().partition(":")
    return user, password

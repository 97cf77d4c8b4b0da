"""Asks a registry for an image's digest and for the version of TensorRT-LLM in it, without pulling it."""

import base64
import hashlib
import json
import platform
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from enginebuild_api.errors import BuildError, Reason
from enginebuild_builder.transport.oras import Oras

# Short, because some clusters can never reach their registry from a pod.
_PAUSES_SECONDS = (0.5, 1, 2, 4)
_PATIENCE_SECONDS, _LAST_TRY_SECONDS = 30, 15

Login = tuple[str, str]

DOCKER_HUB = "docker.io"
DOCKER_HUB_API = f"registry-1.{DOCKER_HUB}"
_DOCKER_HUB_NAMES = (DOCKER_HUB, f"index.{DOCKER_HUB}", DOCKER_HUB_API)
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class ImageFacts:
    # NAME@DIGEST
    pinned: str
    tensorrt_llm_version: str | None


@dataclass(frozen=True)
class Reference:
    name: str
    registry: str
    repository: str
    tag_or_digest: str


def parse_reference(image: str) -> Reference:
    name, _, digest = image.partition("@")
    tag = "latest"
    if ":" in name.rpartition("/")[2]:
        name, _, tag = name.rpartition(":")
    registry, slash, repository = name.partition("/")
    if not slash or not (registry == "localhost" or "." in registry or ":" in registry):
        registry, repository = DOCKER_HUB, name
    if registry == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    return Reference(name, registry, repository, digest or tag)


def inspect_image(image: str, pull_secrets: Path) -> ImageFacts:
    """Tries each login in turn, and then none."""
    reference, errors = parse_reference(image), []
    for login in (*logins_for(pull_secrets, reference.registry, reference.repository), None):
        try:
            return _inspect_patiently(reference, login)
        except BuildError as error:
            errors.append(error.message.removesuffix("."))
            if error.retryable:
                break
        except (LookupError, TimeoutError, TypeError, ValueError) as error:
            errors.append(f"{reference.registry} gave no usable answer ({type(error).__name__})")
            break
    raise BuildError(Reason.SOURCE_NOT_FOUND, "spec.run.image", errors[0])


def _inspect_patiently(reference: Reference, login: Login | None) -> ImageFacts:
    host = DOCKER_HUB_API if reference.registry == DOCKER_HUB else reference.registry
    # As container runtimes do, speak plain HTTP to this machine only.
    name, plain = f"{host}/{reference.repository}", host.partition(":")[0] in ("localhost", "127.0.0.1")
    deadline = time.monotonic() + _PATIENCE_SECONDS

    def watch() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    def fetch(kind: str, version: str) -> bytes:
        words = (kind, "fetch", "--output", "-", f"{name}{'@' if ':' in version else ':'}{version}")
        for pause in _PAUSES_SECONDS:
            try:
                return oras.run(*words, watch=watch)
            except BuildError as error:
                if not error.retryable or time.monotonic() + _LAST_TRY_SECONDS > deadline:
                    raise
            time.sleep(pause)
        return oras.run(*words, watch=watch)

    with tempfile.NamedTemporaryFile("w") as logins:
        key = "https://index.docker.io/v1/" if reference.registry == DOCKER_HUB else host
        json.dump({"auths": {key: {"username": login[0], "password": login[1]}} if login else {}}, logins)
        logins.flush()
        oras = Oras("spec.run.image", name, plain_http=plain, docker_config=Path(logins.name))
        top = fetch("manifest", reference.tag_or_digest)
        if "manifests" in (manifest := json.loads(top)):
            manifest = json.loads(fetch("manifest", _for_this_platform(manifest["manifests"])))
        variables = json.loads(fetch("blob", manifest["config"]["digest"]))["config"].get("Env") or []
    version = dict(variable.partition("=")[::2] for variable in variables).get("TRT_LLM_VERSION")
    return ImageFacts(f"{reference.name}@sha256:{hashlib.sha256(top).hexdigest()}", version or None)


def _for_this_platform(manifests: list[dict[str, Any]]) -> str:
    architecture = "arm64" if platform.machine() in ("aarch64", "arm64") else "amd64"
    matching = [entry for entry in manifests if entry.get("platform", {}).get("architecture") == architecture]
    return str((matching or manifests)[0]["digest"])


def logins_for(pull_secrets: Path, registry: str, repository: str) -> list[Login]:
    """As the kubelet tries them: the most specific first, and those of one address in their Secrets' order."""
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

"""Asks a registry for an image's digest and for the version of TensorRT-LLM in it, without pulling it."""

import hashlib
import json
import platform
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enginebuild_api.errors import BuildError
from enginebuild_builder.transport.oras import Oras
from enginebuild_builder.transport.pull_secrets import DOCKER_HUB, DOCKER_HUB_API, Login, logins_for

# Short, because some clusters can never reach their registry from a pod.
_PAUSES_SECONDS = (0.5, 1, 2, 4)
_PATIENCE_SECONDS, _LAST_TRY_SECONDS = 30, 15


class RegistryError(Exception):
    pass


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
    raise RegistryError(errors[0])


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

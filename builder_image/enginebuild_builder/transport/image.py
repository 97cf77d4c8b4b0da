"""Asks a registry for an image's digest and for the version of TensorRT-LLM in it, without pulling it."""

import base64
import hashlib
import platform
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from enginebuild_builder.transport.http_client import http_client
from enginebuild_builder.transport.pull_secrets import DOCKER_HUB, DOCKER_HUB_API, Login, logins_for

# Short, because some clusters can never reach their registry from a pod.
_PAUSES_SECONDS = (0.5, 1, 2, 4)
_PATIENCE_SECONDS = 15
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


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
    with http_client(timeout=10) as http:
        for login in (*logins_for(pull_secrets, reference.registry, reference.repository), None):
            try:
                return _inspect_patiently(_Registry(http, reference, login), reference)
            except httpx.HTTPStatusError as error:
                errors.append(f"answered HTTP {error.response.status_code}")
                if _may_pass(error):
                    break
            except (httpx.HTTPError, httpx.InvalidURL, LookupError, TypeError, ValueError) as error:
                errors.append(f"gave no usable answer ({type(error).__name__})")
                break
    raise RegistryError(f"{reference.registry} {errors[0]}")


def _inspect_patiently(registry: "_Registry", reference: Reference) -> ImageFacts:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for pause in _PAUSES_SECONDS:
        try:
            return _inspect(registry, reference)
        except httpx.HTTPError as error:
            if not _may_pass(error) or time.monotonic() > deadline:
                raise
        time.sleep(pause)
    return _inspect(registry, reference)


def _may_pass(error: httpx.HTTPError) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code == httpx.codes.TOO_MANY_REQUESTS
    return isinstance(error, httpx.TransportError)


def _inspect(registry: "_Registry", reference: Reference) -> ImageFacts:
    top = registry.get(f"manifests/{reference.tag_or_digest}")
    manifest = top.json()
    if "manifests" in manifest:
        manifest = registry.get(f"manifests/{_for_this_platform(manifest['manifests'])}").json()
    variables = registry.get(f"blobs/{manifest['config']['digest']}").json()["config"].get("Env") or []
    version = dict(variable.partition("=")[::2] for variable in variables).get("TRT_LLM_VERSION")
    return ImageFacts(f"{reference.name}@sha256:{hashlib.sha256(top.content).hexdigest()}", version or None)


class _Registry:
    def __init__(self, http: httpx.Client, reference: Reference, credentials: Login | None) -> None:
        host = DOCKER_HUB_API if reference.registry == DOCKER_HUB else reference.registry
        # As container runtimes do, speak plain HTTP to this machine only.
        scheme = "http" if host.partition(":")[0] in ("localhost", "127.0.0.1") else "https"
        self._base = f"{scheme}://{host}/v2/{reference.repository}"
        self._http, self._repository, self._credentials = http, reference.repository, credentials
        self._headers = {"Accept": ", ".join(_MANIFEST_TYPES)}

    def get(self, path: str) -> httpx.Response:
        response = self._http.get(f"{self._base}/{path}", headers=self._headers)
        if response.status_code == httpx.codes.UNAUTHORIZED and (answer := self._authorization(response)):
            self._headers["Authorization"] = answer
            response = self._http.get(f"{self._base}/{path}", headers=self._headers)
        return response.raise_for_status()

    def _authorization(self, refusal: httpx.Response) -> str | None:
        challenge = refusal.headers.get("WWW-Authenticate", "")
        if not challenge.lower().startswith("bearer"):
            return self._credentials and "Basic " + base64.b64encode(":".join(self._credentials).encode()).decode()
        query = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = query.pop("realm")
        query.setdefault("scope", f"repository:{self._repository}:pull")
        grant = self._http.get(realm, params=query, auth=self._credentials).raise_for_status().json()
        return f"Bearer {grant.get('token') or grant['access_token']}"


def _for_this_platform(manifests: list[dict[str, Any]]) -> str:
    architecture = "arm64" if platform.machine() in ("aarch64", "arm64") else "amd64"
    matching = [entry for entry in manifests if entry.get("platform", {}).get("architecture") == architecture]
    return str((matching or manifests)[0]["digest"])

"""Asks a registry for an image's digest and for the version of TensorRT-LLM in it, without pulling it."""

import base64
import hashlib
import json
import platform
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from enginebuild_builder.http_client import http_client

_DOCKER_HUB = "docker.io"
_DOCKER_HUB_API = f"registry-1.{_DOCKER_HUB}"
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
        registry, repository = _DOCKER_HUB, name
    if registry == _DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    return Reference(name, registry, repository, digest or tag)


def inspect_image(image: str, pull_secrets: Path) -> ImageFacts:
    reference = parse_reference(image)
    try:
        with http_client(timeout=10) as http:
            registry = _Registry(http, reference, _credentials(pull_secrets, reference.registry))
            top = registry.get(f"manifests/{reference.tag_or_digest}")
            manifest = top.json()
            if "manifests" in manifest:
                manifest = registry.get(f"manifests/{_for_this_platform(manifest['manifests'])}").json()
            variables = registry.get(f"blobs/{manifest['config']['digest']}").json()["config"].get("Env") or []
    except httpx.HTTPStatusError as error:
        raise RegistryError(f"{reference.registry} answered HTTP {error.response.status_code}") from None
    except (httpx.HTTPError, httpx.InvalidURL, LookupError, TypeError, ValueError) as error:
        raise RegistryError(f"{reference.registry} gave no usable answer ({type(error).__name__})") from None
    version = dict(variable.partition("=")[::2] for variable in variables).get("TRT_LLM_VERSION")
    return ImageFacts(f"{reference.name}@sha256:{hashlib.sha256(top.content).hexdigest()}", version or None)


class _Registry:
    def __init__(self, http: httpx.Client, reference: Reference, credentials: tuple[str, str] | None) -> None:
        host = _DOCKER_HUB_API if reference.registry == _DOCKER_HUB else reference.registry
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


def _credentials(pull_secrets: Path, registry: str) -> tuple[str, str] | None:
    hosts = {registry} | ({f"index.{_DOCKER_HUB}", _DOCKER_HUB_API} if registry == _DOCKER_HUB else set())
    for path in sorted(pull_secrets.glob("*/.dockerconfigjson")):
        for address, entry in json.loads(path.read_bytes()).get("auths", {}).items():
            if address.rpartition("://")[2].partition("/")[0] in hosts:
                if "password" in entry:
                    return entry["username"], entry["password"]
                user, _, password = base64.b64decode(entry["auth"]).decode().partition(":")
                return user, password
    return None

"""A repository on the Hugging Face Hub or a mirror, through huggingface_hub."""

import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import huggingface_hub
from huggingface_hub import HfApi, constants, get_session, get_token, hf_hub_url
from huggingface_hub.hf_api import RepoFile

from enginebuild_api.protocol.request import EXTRA_CA_ENV, hub_token_file
from enginebuild_api.resources.spec import MODEL
from enginebuild_api.resources.spec.sources import HuggingFaceSource
from enginebuild_builder.system.credentials import checked, read_secret, trimmed
from enginebuild_builder.system.files import is_plain_name
from enginebuild_builder.transport.certificates import ca_bundle
from enginebuild_builder.transport.hub_faults import HubFaults

RANGE_BYTES = 1 << 30

_TAKES_OUR_CLIENT = hasattr(huggingface_hub, "set_client_factory")
# No byte of a download is written twice, so it can be hashed as it grows. Our client sees to that.
NEVER_REWRITES = _TAKES_OUR_CLIENT
_XET = {
    "HF_XET_TELEMETRY_ENABLED": "false",
    # Xet would take gigabytes on a large node, and prepare is a small pod.
    "HF_XET_RECONSTRUCTION_DOWNLOAD_BUFFER_SIZE": "256mb",
    "HF_XET_RECONSTRUCTION_DOWNLOAD_BUFFER_PERFILE_SIZE": "64mb",
    "HF_XET_RECONSTRUCTION_DOWNLOAD_BUFFER_LIMIT": "512mb",
}


@dataclass(frozen=True)
class RemoteFile:
    name: str
    size: int
    git_id: str
    # The Hub states this for large files only.
    sha256: str | None


class HubRepo:
    """Each method tries once, and raises the library's errors. Call it through `faults.patiently`."""

    def __init__(self, field: str, source: HuggingFaceSource, is_dataset: bool) -> None:
        self.field, self._source, self._type = f"{field}.huggingFace", source, "dataset" if is_dataset else "model"
        endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        set_up_library(endpoint)
        token = checked(_token(field), f"{self.field}.tokenSecretRef", "the token (HF_TOKEN for enginebuild run)")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._api = HfApi(endpoint, token=token or False, library_name="enginebuild")
        self.faults = HubFaults(self.field, source, httpx.URL(endpoint).host, has_token=bool(token))

    def commit(self) -> str:
        repo, revision = self._source.repo, self._source.revision
        commit = self._api.repo_info(repo, repo_type=self._type, revision=revision, timeout=timeout_seconds()).sha
        if not isinstance(commit, str) or not re.fullmatch(r"[0-9a-f]{40}", commit):
            raise self.faults.not_a_hub()
        return commit

    def files(self, commit: str) -> dict[str, RemoteFile]:
        tree = self._api.list_repo_tree(self._source.repo, repo_type=self._type, revision=commit, recursive=True)
        return {
            entry.path: RemoteFile(entry.path, entry.size, entry.blob_id, entry.lfs.sha256 if entry.lfs else None)
            for entry in tree
            if isinstance(entry, RepoFile) and is_plain_name(entry.path)
        }

    def read(self, commit: str, name: str) -> bytes:
        response = get_session().get(self._url(commit, name), headers=self._headers, timeout=timeout_seconds())
        response.raise_for_status()
        return response.content

    def offers_xet(self, commit: str, name: str) -> bool:
        """The request needs the right to download the file."""
        found = self._api.get_hf_file_metadata(url=self._url(commit, name), timeout=timeout_seconds())
        return found.xet_file_data is not None

    def download(self, commit: str, file: RemoteFile, scratch: Path) -> Path:
        """The file grows in `scratch`, under a name that ends in .incomplete. Returns where it is in the end."""
        if file.size > constants.MAX_HTTP_DOWNLOAD_SIZE and (
            constants.HF_HUB_DISABLE_XET or not self.offers_xet(commit, file.name)
        ):
            return self._download_in_ranges(commit, file, scratch / "ranges.incomplete")
        options: dict[str, Any] = {"repo_type": self._type, "revision": commit, "etag_timeout": timeout_seconds()}
        return Path(
            self._api.hf_hub_download(self._source.repo, file.name, local_dir=scratch, cache_dir=scratch, **options)
        )

    def _download_in_ranges(self, commit: str, file: RemoteFile, path: Path) -> Path:
        """Without Xet the library refuses a file over 50 GB, as the Hub refuses to send one whole."""
        url = self._url(commit, file.name)
        with _http_client(timeout_seconds()) as http, path.open("ab") as output:
            while (start := output.tell()) < file.size:
                last = min(start + RANGE_BYTES, file.size) - 1
                span = {"Range": f"bytes={start}-{last}", "Accept-Encoding": "identity"}
                with http.stream("GET", url, headers=self._headers | span) as response:
                    if response.raise_for_status().status_code != httpx.codes.PARTIAL_CONTENT:
                        raise self.faults.not_a_hub()
                    output.writelines(response.iter_bytes())
                if output.tell() == start:
                    raise self.faults.not_a_hub()
        return path

    def _url(self, commit: str, name: str) -> str:
        return hf_hub_url(self._source.repo, name, repo_type=self._type, revision=commit, endpoint=self._api.endpoint)


def _token(field: str) -> str:
    """The source's own, or else the model's, or else the one of a user's machine."""
    for file in map(hub_token_file, (field, MODEL)):
        if token := read_secret(Path(file.parent)).get(file.name):
            return token
    return trimmed(os.environ.get("HF_TOKEN", "")) or get_token() or ""


def timeout_seconds() -> float:
    return float(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT", 60))


def set_up_library(endpoint: str) -> None:
    """The settings of huggingface_hub and Xet hold for the whole process."""
    constants.HF_HUB_DISABLE_TELEMETRY = True
    # Its warnings quote signed URLs and whatever a server said.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    for name, value in _XET.items():
        os.environ.setdefault(name, value)
    if bundle := ca_bundle():
        # For Xet, and for requests, on which the library was built before 1.0.
        os.environ["SSL_CERT_FILE"] = os.environ["REQUESTS_CA_BUNDLE"] = bundle
    if _TAKES_OUR_CLIENT:
        huggingface_hub.set_client_factory(lambda: _client(httpx.URL(endpoint).host))


def _http_client(timeout: float) -> httpx.Client:
    """Honours the proxy variables, SSL_CERT_FILE and the chart's extra certificates."""
    context = httpx.create_ssl_context()
    if extra := os.environ.get(EXTRA_CA_ENV):
        context.load_verify_locations(extra)
    return httpx.Client(verify=context, timeout=timeout, follow_redirects=True, headers={"User-Agent": "enginebuild"})


def _client(host: str) -> httpx.Client:
    def before(request: httpx.Request) -> None:
        # The library lists files with no timeout, and sends the token to any host that a mirror names for a next page.
        request.extensions["timeout"] = client.timeout.as_dict()
        if request.url.host != host:
            request.headers.pop("Authorization", None)

    def after(response: httpx.Response) -> None:
        # The library would wait out some rate limits, unseen and for as long as it is asked to, and fail on others.
        if response.status_code == httpx.codes.TOO_MANY_REQUESTS:
            response.raise_for_status()
        # The library would write the file again in place. This way it starts a new one.
        if "Range" in response.request.headers and response.status_code == httpx.codes.OK:
            raise httpx.ReadError("the connection broke, and the server cannot resume")

    client = _http_client(timeout_seconds())
    client.event_hooks = {"request": [before], "response": [after]}
    return client

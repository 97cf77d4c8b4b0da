"""The three requests that we make of the Hugging Face Hub, or of a mirror.

These are plain HTTP because the Hub's own client differs between the versions that our images hold in how it takes
certificates and whether it resumes, and it does not check a download against its digest.
"""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from huggingface_hub import get_token

from enginebuild_api.reasons import BuildError, Reason
from enginebuild_api.spec.sources import HuggingFaceSource
from enginebuild_builder.files import is_plain_name
from enginebuild_builder.http_client import http_client

T = TypeVar("T")

RETRY_DELAYS = (0.5, 1.0, 2.0, 4.0, 8.0)
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class RemoteFile:
    name: str
    size: int
    git_id: str
    # The Hub states this for large files only.
    sha256: str | None


class HubClient:
    def __init__(self, field: str, source: HuggingFaceSource, token_env: str, is_dataset: bool) -> None:
        self.field, self._source, self._is_dataset = field, source, is_dataset
        self._endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self._host = httpx.URL(self._endpoint).host
        self._token = os.environ.get(token_env, "").strip() or get_token()
        self._http = http_client(timeout=float(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT", 60)))
        self._api = f"{self._endpoint}/api/{'datasets' if is_dataset else 'models'}/{source.repo}"
        self._downloads = f"{self._endpoint}/{'datasets/' * is_dataset}{source.repo}/resolve"

    def commit(self) -> str:
        answer, _ = self._json(f"{self._api}/revision/{quote(self._source.revision, safe='')}")
        commit = answer.get("sha") if isinstance(answer, dict) else None
        if not isinstance(commit, str) or not re.fullmatch(r"[0-9a-f]{40}", commit):
            raise self._not_a_hub()
        return commit

    def files(self, commit: str) -> dict[str, RemoteFile]:
        files = {}
        url: str | None = f"{self._api}/tree/{commit}" + "?recursive=true" * self._is_dataset
        while url:
            entries, url = self._json(url)
            for entry in entries:
                name = entry["path"]
                if entry["type"] == "file" and is_plain_name(name):
                    files[name] = RemoteFile(name, entry["size"], entry["oid"], (entry.get("lfs") or {}).get("oid"))
        return files

    @contextmanager
    def download(self, commit: str, name: str, start: int = 0) -> Iterator[httpx.Response]:
        """A server that ignores the range answers 200 and sends the whole file."""
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        with self._get(f"{self._downloads}/{commit}/{quote(name)}", headers) as response:
            yield response

    def patiently(self, action: Callable[[], T], headway: Callable[[], int] = lambda: 0) -> T:
        """Repeats an action through passing faults. The count starts again whenever `headway` has grown."""
        failures, best = 0, headway()
        while True:
            try:
                return action()
            except (httpx.TransportError, httpx.HTTPStatusError) as error:
                if headway() > best:
                    failures, best = 0, headway()
                if failures == len(RETRY_DELAYS) or "CERTIFICATE_VERIFY_FAILED" in str(error):
                    raise self._unreachable(error) from None
                time.sleep(RETRY_DELAYS[failures])
                failures += 1

    def _json(self, url: str) -> tuple[Any, str | None]:
        """The answer, and the address of its next page."""

        def ask() -> tuple[Any, str | None]:
            with self._get(url, {}) as response:
                response.read()
                try:
                    return response.json(), response.links.get("next", {}).get("url")
                except ValueError:
                    raise self._not_a_hub() from None

        return self.patiently(ask)

    @contextmanager
    def _get(self, url: str, headers: dict[str, str]) -> Iterator[httpx.Response]:
        # httpx drops this header when a redirect leaves the host.
        if self._token and httpx.URL(url).host == self._host:
            headers = headers | {"Authorization": f"Bearer {self._token}"}
        with self._http.stream("GET", url, headers=headers) as response:
            if response.status_code in _PASSING_STATUSES:
                response.raise_for_status()
            if not response.is_success:
                raise self._refusal(response)
            yield response

    def _refusal(self, response: httpx.Response) -> BuildError:
        repo, status, code = self._source.repo, response.status_code, response.headers.get("X-Error-Code")
        token = f"{self.field}.tokenSecretRef (HF_TOKEN for enginebuild run)"
        if code == "RevisionNotFound":
            message = f"{self.field}.revision: {repo} has no branch, tag or commit {self._source.revision!r}."
            return BuildError(Reason.SOURCE_NOT_FOUND, message)
        # To a caller with no token, the Hub gives this one answer for a private repository and for none.
        hidden = not self._token and response.headers.get("X-Error-Message") == "Invalid username or password."
        if status == 404 or code == "RepoNotFound" or hidden:
            message = f"{self.field}.repo: {self._host} has no {repo} at revision {self._source.revision!r}."
            return BuildError(Reason.SOURCE_NOT_FOUND, f"{message} Check the names. If it is private, set {token}.")
        if status in (401, 403):
            fix = f"Check that the token in {token} is valid" if self._token else f"Set {token}"
            message = f"{self.field}: {self._host} refused access to {repo} (HTTP {status})."
            return BuildError(
                Reason.SOURCE_ACCESS_DENIED, f"{message} {fix}, and accept the model's terms if it is gated."
            )
        return BuildError(Reason.SOURCE_NOT_FOUND, f"{self.field}: {self._host} answered HTTP {status} for {repo}.")

    def _unreachable(self, error: httpx.HTTPError) -> BuildError:
        # A status error's own text holds the URL, which may be signed.
        cause = f"HTTP {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else repr(error)
        return BuildError(
            Reason.SOURCE_NOT_FOUND,
            f"{self.field}: cannot download from {self._host}: {cause}. Check the mirror, proxy and CA settings.",
            retryable="CERTIFICATE_VERIFY_FAILED" not in cause,
        )

    def _not_a_hub(self) -> BuildError:
        message = (
            f"{self.field}: {self._host} does not answer as the Hugging Face Hub does. Check the mirror and proxy."
        )
        return BuildError(Reason.SOURCE_NOT_FOUND, message)

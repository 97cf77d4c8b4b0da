"""Retries the Hub's transient faults, waits out its rate limits, and explains the rest."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx
from huggingface_hub.errors import FileMetadataError, HFValidationError

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.results import Progress
from enginebuild_api.resources.spec.sources import HuggingFaceSource
from enginebuild_builder.system.credentials import without_secrets
from enginebuild_builder.system.progress import Show

T = TypeVar("T")

RETRY_DELAYS = (0.5, 1.0, 2.0, 4.0, 8.0)
# For one request. The Hub counts in windows of 5 minutes.
MAX_RATE_LIMIT_SECONDS = 900
_UNSTATED_WAIT_SECONDS = 30
_TRANSIENT_STATUSES = (408, 500, 502, 503, 504)
# What the library raises for an answer of another shape than the Hub's.
_PARSE_ERRORS = (FileMetadataError, ValueError, LookupError, TypeError, AttributeError)


@dataclass(frozen=True)
class HubFaults:
    field: str
    source: HuggingFaceSource
    host: str
    has_token: bool

    def patiently(self, action: Callable[[], T], show: Show, headway: Callable[[], int] = lambda: 0) -> T:
        """The count of failures starts again whenever `headway` has grown. `show` may raise, to end a wait."""
        failures, waited, best = 0, 0, 0
        while True:
            try:
                return action()
            except (OSError, RuntimeError, httpx.HTTPError, *_PARSE_ERRORS) as error:
                if _is_local(error):
                    raise
                if headway() > best:
                    failures, waited, best = 0, 0, headway()
                response = _response_of(error)
                if response is not None and response.status_code == httpx.codes.TOO_MANY_REQUESTS:
                    seconds = _seconds_asked(response.headers)
                    if (waited := waited + seconds) > MAX_RATE_LIMIT_SECONDS:
                        raise self._rate_limited() from None
                    self._wait(seconds, show)
                    continue
                failure = self._unreachable(error) if response is None else self._refusal(response)
                if not failure.retryable or failures == len(RETRY_DELAYS):
                    raise failure from None
                time.sleep(RETRY_DELAYS[failures])
                failures += 1

    def not_a_hub(self) -> BuildError:
        message = f"{self.host} does not answer as the Hugging Face Hub does."
        return BuildError(Reason.SOURCE_NOT_FOUND, self.field, message, "Check the mirror and proxy.")

    @property
    def _token_field(self) -> str:
        return f"{self.field}.tokenSecretRef (HF_TOKEN for enginebuild run)"

    def _wait(self, seconds: int, show: Show) -> None:
        for left in range(seconds, 0, -1):
            show(Progress(stage="prepare", message=f"Waiting {left} s for the rate limit of {self.host}"))
            time.sleep(1)

    def _rate_limited(self) -> BuildError:
        remedy = f"Set {self._token_field}: without a token, an address shares one."
        if self.has_token:
            remedy = "Run fewer builds at once, or use an account with a higher limit."
        message = f"the rate limit of {self.host} (HTTP 429) lasts over {MAX_RATE_LIMIT_SECONDS} s."
        return BuildError(Reason.SOURCE_NOT_FOUND, self.field, message, remedy, retryable=True)

    def _refusal(self, response: Any) -> BuildError:
        repo, revision = self.source.repo, self.source.revision
        status, code, token = response.status_code, response.headers.get("X-Error-Code"), self._token_field
        if status in _TRANSIENT_STATUSES:
            return self._cannot_download(f"HTTP {status}")
        if code == "RevisionNotFound":
            message = f"{repo} has no branch, tag or commit {revision!r}."
            return BuildError(Reason.SOURCE_NOT_FOUND, f"{self.field}.revision", message)
        # To a caller with no token, the Hub gives this one answer for a private repository and for none.
        hidden = not self.has_token and response.headers.get("X-Error-Message") == "Invalid username or password."
        if status == 404 or code == "RepoNotFound" or (hidden and code != "GatedRepo"):
            message = f"{self.host} has no {repo} at revision {revision!r}."
            remedy = f"Check the names. If it is private, set {token}."
            return BuildError(Reason.SOURCE_NOT_FOUND, f"{self.field}.repo", message, remedy)
        if status in (401, 403):
            fix = f"Check that the token in {token} is valid" if self.has_token else f"Set {token}"
            message = f"{self.host} refused access to {repo} (HTTP {status})."
            remedy = f"{fix}, and accept its terms if it is gated."
            return BuildError(Reason.SOURCE_ACCESS_DENIED, self.field, message, remedy)
        return BuildError(Reason.SOURCE_NOT_FOUND, self.field, f"{self.host} answered HTTP {status} for {repo}.")

    def _unreachable(self, error: Exception) -> BuildError:
        cause = list(_causes(error))[-1]
        if isinstance(cause, HFValidationError):
            message = f"{self.source.repo} cannot be a repository's name."
            return BuildError(Reason.SOURCE_NOT_FOUND, f"{self.field}.repo", message, "Check it.")
        if isinstance(cause, _PARSE_ERRORS) and not _is_about_a_certificate(str(cause)):
            return self.not_a_hub()
        return self._cannot_download(without_secrets(f"{type(cause).__name__}: {cause}")[:400].rstrip("."))

    def _cannot_download(self, cause: str) -> BuildError:
        message, remedy = f"cannot download from {self.host}: {cause}.", "Check the mirror, proxy and CA settings."
        retryable = not _is_about_a_certificate(cause)
        return BuildError(Reason.SOURCE_NOT_FOUND, self.field, message, remedy, retryable=retryable)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The library wraps the failure of a file's first request in one about its cache."""
    while error:
        yield error
        error = None if isinstance(error, httpx.HTTPError) else error.__cause__


def _response_of(error: Exception) -> Any:
    """Of httpx, or of requests."""
    responses = (getattr(cause, "response", None) for cause in _causes(error))
    return next((response for response in responses if response is not None), None)


def _is_local(error: Exception) -> bool:
    """A stop, or a fault of the workspace. The library's own OSErrors have no number, and Xet has it in the text."""
    numbered = isinstance(error, OSError) and error.errno is not None
    return numbered or isinstance(error, InterruptedError) or bool(re.search(r"\(os error (28|122)\)", str(error)))


def _is_about_a_certificate(text: str) -> bool:
    return "CERTIFICATE_VERIFY_FAILED" in text


def _seconds_asked(headers: Any) -> int:
    """A second is added, because the server rounds."""
    asked = re.findall(r"\br=0\s*;\s*t=(\d{1,9})", headers.get("RateLimit", ""))
    asked += re.findall(r"^\d{1,9}$", after := headers.get("Retry-After", ""))
    if asked:
        return max(map(int, asked)) + 1
    try:
        return max(0, int(parsedate_to_datetime(after).timestamp() - time.time())) + 1
    except ValueError:
        return _UNSTATED_WAIT_SECONDS

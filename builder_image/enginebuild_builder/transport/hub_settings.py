"""Sets huggingface_hub and Xet up. Their settings hold for the whole process."""

import logging
import os

import httpx
import huggingface_hub
from huggingface_hub import constants

from enginebuild_builder.transport.certificates import ca_bundle
from enginebuild_builder.transport.http_client import http_client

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


def timeout_seconds() -> float:
    return float(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT", 60))


def set_up_library(endpoint: str) -> None:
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

    client = http_client(timeout_seconds())
    client.event_hooks = {"request": [before], "response": [after]}
    return client

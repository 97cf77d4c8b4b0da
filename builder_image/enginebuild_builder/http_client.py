"""The HTTP client of prepare."""

import os

import httpcore
import httpx

from enginebuild_api.request import EXTRA_CA_ENV

# httpx has no setting for this. At its 64 KiB, handing the pieces on costs more than hashing them.
httpcore.HTTP11Connection.READ_NUM_BYTES = 1 << 20


def http_client(timeout: float) -> httpx.Client:
    """Honours the proxy variables, SSL_CERT_FILE and the chart's extra certificates."""
    context = httpx.create_ssl_context()
    if extra := os.environ.get(EXTRA_CA_ENV):
        context.load_verify_locations(extra)
    return httpx.Client(verify=context, timeout=timeout, follow_redirects=True, headers={"User-Agent": "enginebuild"})

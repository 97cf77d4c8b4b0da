"""The HTTP client of prepare."""

import os

import httpx

from enginebuild_api.protocol.request import EXTRA_CA_ENV


def http_client(timeout: float) -> httpx.Client:
    """Honours the proxy variables, SSL_CERT_FILE and the chart's extra certificates."""
    context = httpx.create_ssl_context()
    if extra := os.environ.get(EXTRA_CA_ENV):
        context.load_verify_locations(extra)
    return httpx.Client(verify=context, timeout=timeout, follow_redirects=True, headers={"User-Agent": "enginebuild"})

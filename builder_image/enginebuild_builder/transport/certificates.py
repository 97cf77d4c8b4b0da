"""Trusts the chart's extra certificates, in httpx and in the clients that take only one file."""

import atexit
import os
import ssl
import tempfile
from functools import cache
from pathlib import Path

import httpx

from enginebuild_api.protocol.request import EXTRA_CA_ENV


def ca_bundle() -> str | None:
    """The usual certificates and the extra ones. None where there are no extra ones, to leave the client's default."""
    extra = os.environ.get(EXTRA_CA_ENV)
    return _joined(extra) if extra else None


@cache
def _joined(extra: str) -> str:
    import certifi

    usual = ssl.get_default_verify_paths().cafile or certifi.where()
    with tempfile.NamedTemporaryFile(suffix=".pem", delete=False) as bundle:
        bundle.write(Path(usual).read_bytes() + b"\n" + Path(extra).read_bytes())
    atexit.register(os.unlink, bundle.name)
    return bundle.name


def http_client(timeout: float) -> httpx.Client:
    """Honours the proxy variables, SSL_CERT_FILE and the chart's extra certificates."""
    context = httpx.create_ssl_context()
    if extra := os.environ.get(EXTRA_CA_ENV):
        context.load_verify_locations(extra)
    return httpx.Client(verify=context, timeout=timeout, follow_redirects=True, headers={"User-Agent": "enginebuild"})

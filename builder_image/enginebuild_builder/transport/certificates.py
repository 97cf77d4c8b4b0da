"""The certificates to trust, for clients that take only one file."""

import atexit
import os
import ssl
import tempfile
from functools import cache
from pathlib import Path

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

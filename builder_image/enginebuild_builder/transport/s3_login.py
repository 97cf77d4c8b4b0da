"""Which credentials an S3 client uses, and which server they may be sent to."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import boto3

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.request import credentials_folder
from enginebuild_api.resources.spec.sources import S3Source
from enginebuild_builder.system.credentials import checked, read_secret

_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_ENDPOINT, _REGION = "AWS_ENDPOINT_URL", "AWS_REGION"
_FORMS = {
    _ENDPOINT: (r"(?ai)(https?://([-a-z0-9.]+|\[[0-9a-f:]+\])(:\d{1,5})?(/[!-~]*)?)?", "an http:// or https:// URL"),
    _REGION: (r"(?ai)[-a-z0-9]{0,63}", "a region's name"),
}


def s3_login(field: str, location: S3Source) -> tuple[Any, str | None]:
    """A boto3 session, and the endpoint if the spec or the Secret names one."""
    secret = read_secret(Path(credentials_folder(field)))
    if secret and not all(secret.get(key) for key in _KEYS[:2]):
        message = f"the Secret needs the keys {' and '.join(_KEYS[:2])}."
        raise BuildError(Reason.SOURCE_ACCESS_DENIED, f"{field}.s3.secretRef", message)
    for key, form in _FORMS.items():
        checked(secret.get(key, ""), f"{field}.s3.secretRef", key, *form)
    session = boto3.Session(*map(secret.get, _KEYS), region_name=location.region or secret.get(_REGION) or None)
    if found := session.get_credentials():
        for key, value in zip(_KEYS, (found.access_key, found.secret_key, found.token), strict=True):
            checked(value or "", f"{field}.s3{'.secretRef' * bool(secret)}", key)
    if location.endpoint:
        _require_allowed(f"{field}.s3.endpoint", location.endpoint, secret)
    return session, location.endpoint or secret.get(_ENDPOINT) or None


def _require_allowed(field: str, endpoint: str, secret: dict[str, str]) -> None:
    """A request carries the key id and the session token, but never the secret key.

    A key id is only a name, so a Secret with neither an endpoint nor a token may be used with any server.
    """
    if pinned := secret.get(_ENDPOINT):
        if _origin(endpoint) != _origin(pinned):
            message = f"it differs from the Secret's {_ENDPOINT}."
            raise BuildError(Reason.INVALID_SPEC, field, message, "Remove it, or name that server's own Secret.")
    elif secret.get("AWS_SESSION_TOKEN"):
        message = "a session token goes only to the server that its Secret names."
        raise BuildError(Reason.INVALID_SPEC, field, message, f"Add {_ENDPOINT} to it.")


def _origin(url: str) -> tuple[str, str, str]:
    parts = urlsplit(url)
    default_port = ":443" if parts.scheme == "https" else ":80"
    return parts.scheme, parts.netloc.lower().removesuffix(default_port), parts.path.rstrip("/")

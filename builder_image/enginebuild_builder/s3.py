"""A prefix in an S3 bucket, as both sources and publishing use it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, SSLError

from enginebuild_api.reasons import BuildError, Reason
from enginebuild_api.request import credentials_folder
from enginebuild_api.spec.sources import S3Source
from enginebuild_builder.certificates import ca_bundle

PART_BYTES = 16 << 20
_SECRET_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


@dataclass(frozen=True)
class S3Object:
    size: int
    etag: str


class S3Folder:
    """Names are relative to the prefix. Failures are BuildErrors with a source's reasons."""

    def __init__(self, field: str, location: S3Source) -> None:
        self.field, self.uri = f"{field}.s3", location.uri.rstrip("/")
        self._bucket, _, prefix = self.uri.removeprefix("s3://").partition("/")
        self._prefix = prefix and f"{prefix}/"
        secret = _read_secret(Path(credentials_folder(field)))
        if secret and not all(key in secret for key in _SECRET_KEYS[:2]):
            message = f"{self.field}.secretRef: the Secret needs the keys {' and '.join(_SECRET_KEYS[:2])}."
            raise BuildError(Reason.SOURCE_ACCESS_DENIED, message)
        with self._explained():
            session = boto3.Session(
                *map(secret.get, _SECRET_KEYS), region_name=location.region or secret.get("AWS_REGION")
            )
            config = Config(
                signature_version=None if session.get_credentials() else UNSIGNED,
                connect_timeout=10,
                retries={"mode": "standard"},
                max_pool_connections=64,
                # Many S3 servers refuse the checksums that boto3 adds. Our own digests cover every byte.
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
            )
            endpoint = location.endpoint or secret.get("AWS_ENDPOINT_URL")
            self._client: Any = session.client("s3", endpoint_url=endpoint, verify=ca_bundle(), config=config)
        self._transfer = TransferConfig(multipart_threshold=PART_BYTES, multipart_chunksize=PART_BYTES)

    def objects(self, *, nested: bool) -> dict[str, S3Object]:
        with self._explained():
            found = {
                entry["Key"].removeprefix(self._prefix): S3Object(entry["Size"], entry["ETag"])
                for entry in self._list(self._prefix, nested)
            }
            if not found and self._prefix:
                found = self._single_object()
        return {name: entry for name, entry in found.items() if name and not name.endswith("/")}

    def read(self, name: str) -> Iterator[bytes]:
        with self._explained():
            yield from self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"].iter_chunks(
                1 << 20
            )

    def etag(self, name: str) -> str:
        with self._explained():
            return str(self._client.head_object(Bucket=self._bucket, Key=self._prefix + name)["ETag"])

    def download(self, name: str, path: Path, on_bytes: Callable[[int], None]) -> None:
        with self._explained(), path.open("wb") as file:
            self._client.download_fileobj(
                self._bucket, self._prefix + name, file, Callback=on_bytes, Config=self._transfer
            )

    def upload(self, path: Path, name: str, on_bytes: Callable[[int], None]) -> None:
        """In parallel parts. The object appears only when all have arrived."""
        with self._explained():
            self._client.upload_file(
                str(path), self._bucket, self._prefix + name, Callback=on_bytes, Config=self._transfer
            )

    def _single_object(self) -> dict[str, S3Object]:
        """For a URI that names an object and not a prefix."""
        key = self._prefix.removesuffix("/")
        for entry in self._list(key, nested=False):
            if entry["Key"] == key:
                folder, slash, name = key.rpartition("/")
                self._prefix = folder + slash
                return {name: S3Object(entry["Size"], entry["ETag"])}
        return {}

    def _list(self, prefix: str, nested: bool) -> Iterator[dict[str, Any]]:
        options = {} if nested else {"Delimiter": "/"}
        for page in self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket, Prefix=prefix, **options
        ):
            yield from page.get("Contents", ())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError) as error:
            # A transfer wraps the server's answer in an error of its own.
            raise self._explain(error.__context__ if isinstance(error.__context__, ClientError) else error) from None

    def _explain(self, error: BaseException) -> BuildError:
        if not isinstance(error, ClientError):
            message = f"{self.field}: cannot use {self.uri}: {error}. Check the endpoint, proxy and CA settings."
            return BuildError(Reason.SOURCE_NOT_FOUND, message, retryable=not isinstance(error, SSLError))
        status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"].get("Code")
        message = f"{self.field}: S3 answered {code} for {self.uri}."
        if status in (401, 403):
            return BuildError(Reason.SOURCE_ACCESS_DENIED, f"{message} Check the credentials and the bucket's policy.")
        return BuildError(Reason.SOURCE_NOT_FOUND, f"{message} Check the uri and region.", retryable=status >= 500)


def _read_secret(folder: Path) -> dict[str, str]:
    return {path.name: path.read_text().strip() for path in folder.glob("[!.]*") if path.is_file()}

"""A prefix in an S3 bucket, as both sources and publishing use it."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    IncompleteReadError,
    ReadTimeoutError,
    ResponseStreamingError,
    SSLError,
)

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_api.resources.spec.sources import S3Source
from enginebuild_builder.system.credentials import without_secrets
from enginebuild_builder.system.incoming import CHUNK_BYTES, IncomingFile
from enginebuild_builder.system.threads import Workers
from enginebuild_builder.system.verify import DamagedError, digest_problem
from enginebuild_builder.transport.certificates import ca_bundle
from enginebuild_builder.transport.s3_login import s3_login

# The parts of an upload are held in memory. Those of a download are not.
UPLOAD_PART_BYTES, UPLOAD_THREADS = 8 << 20, 12
DOWNLOAD_PART_BYTES, DOWNLOAD_THREADS = 16 << 20, 8
_MAX_PARTS = 10_000
_READ_ATTEMPTS = 5


@dataclass(frozen=True)
class S3Object:
    size: int
    etag: str
    modified: str

    @classmethod
    def of(cls, entry: dict[str, Any]) -> Self:
        return cls(entry["Size"], entry.get("ETag", ""), str(entry.get("LastModified")))


class S3Folder:
    """Names are relative to the prefix. Failures are BuildErrors with a source's reasons."""

    def __init__(self, field: str, location: S3Source) -> None:
        self.field, self.uri = f"{field}.s3", location.uri.rstrip("/")
        self._bucket, _, prefix = self.uri.removeprefix("s3://").partition("/")
        self._prefix = prefix and f"{prefix}/"
        with self._explained():
            session, endpoint = s3_login(field, location)
            config = Config(
                signature_version=None if session.get_credentials() else UNSIGNED,
                connect_timeout=10,
                retries={"mode": "standard"},
                max_pool_connections=64,
                # Many S3 servers refuse the checksums that boto3 adds. Our own digests cover every byte.
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
            )
            self._client: Any = session.client("s3", endpoint_url=endpoint, verify=ca_bundle(), config=config)
        self.endpoint: str = self._client.meta.endpoint_url.rstrip("/")

    def objects(self, *, nested: bool) -> dict[str, S3Object]:
        with self._explained():
            entries = self._list(self._prefix, nested)
            found = {entry["Key"].removeprefix(self._prefix): S3Object.of(entry) for entry in entries}
            if not found and self._prefix:
                found = self._single_object()
        return {name: entry for name, entry in found.items() if name and not name.endswith("/")}

    def read(self, name: str) -> bytes:
        with self._explained():
            return bytes(self._client.get_object(**self._address(name))["Body"].read())

    def write_json(self, name: str, text: str) -> None:
        """For an object that is replaced, which no cache may keep."""
        with self._explained():
            headers = {"ContentType": "application/json", "CacheControl": "no-cache"}
            self._client.put_object(**self._address(name), Body=text.encode(), **headers)

    def check_access(self, name: str) -> None:
        with self._explained():
            self._client.head_object(**self._address(name))

    def listed(self, name: str) -> S3Object | None:
        """As a listing has it now. A HEAD request would round the time."""
        key = self._prefix + name
        with self._explained():
            first = next(self._list(key, nested=False), None)
        return S3Object.of(first) if first and first["Key"] == key else None

    def download(self, name: str, size: int, path: Path, on_bytes: Callable[[int], None]) -> str:
        """The object's first `size` bytes, in parallel parts. Returns their SHA-256, once they are on disk."""

        def fetch(start: int) -> int:
            offset, end = start, min(start + DOWNLOAD_PART_BYTES, size)
            for chunk in self._read_range(name, start, end):
                incoming.write_at(offset, chunk)
                offset += len(chunk)
            if offset < end:
                message = f"{name} in {self.uri} is shorter than {size} bytes. It is damaged, or has changed."
                raise BuildError(Reason.SOURCE_CORRUPT, self.field, message, retryable=True)
            return end

        path.unlink(missing_ok=True)  # What a kill left may have holes.
        with self._explained(), IncomingFile(path, on_bytes) as incoming:
            incoming.reserve(size)
            with Workers(DOWNLOAD_THREADS, DOWNLOAD_THREADS - 1, incoming.arrived) as workers:
                for start in range(0, size, DOWNLOAD_PART_BYTES):
                    workers.submit(fetch, start)
            return incoming.finish()

    def upload(self, folder: Path, file: FileEntry, on_bytes: Callable[[int], None]) -> None:
        """In parallel parts. The object appears only if the bytes that were sent have the file's digest."""
        address, part_bytes = self._address(file.path), max(UPLOAD_PART_BYTES, -(-file.size // _MAX_PARTS))
        parts = _checked_parts(folder, file, part_bytes)

        def send(number: int, data: bytes) -> dict[str, object]:
            answer = self._client.upload_part(**address, PartNumber=number, Body=data)
            on_bytes(len(data))
            return {"PartNumber": number, "ETag": answer["ETag"]}

        with self._explained():
            if file.size <= part_bytes:
                self._client.put_object(**address, Body=b"".join(parts))
                on_bytes(file.size)
                return
            address["UploadId"] = self._client.create_multipart_upload(**address)["UploadId"]
            try:
                sent: list[dict[str, object]] = []
                with Workers(UPLOAD_THREADS, UPLOAD_THREADS - 1, sent.append) as workers:
                    for number, data in enumerate(parts, 1):
                        workers.submit(send, number, data)
                self._client.complete_multipart_upload(**address, MultipartUpload={"Parts": sent})
            except BaseException:
                with suppress(BotoCoreError, ClientError):
                    self._client.abort_multipart_upload(**address)
                raise

    def _address(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    def _read_range(self, name: str, start: int, end: int) -> Iterator[bytes]:
        """Goes on after a broken connection, which boto3 does not. Ends early if the object does."""
        failures = 0
        while start < end:
            try:
                answer = self._client.get_object(**self._address(name), Range=f"bytes={start}-{end - 1}")
                with closing(answer["Body"]) as body:
                    if start and "ContentRange" not in answer:
                        raise BuildError(Reason.SOURCE_CORRUPT, self.field, f"the server of {self.uri} ignores ranges.")
                    while chunk := body.read(min(CHUNK_BYTES, end - start)):
                        start += len(chunk)
                        yield chunk
                return
            except ClientError as error:
                if error.response["Error"].get("Code") == "InvalidRange":
                    return
                raise
            except (IncompleteReadError, ReadTimeoutError, ResponseStreamingError):
                if (failures := failures + 1) == _READ_ATTEMPTS:
                    raise

    def _single_object(self) -> dict[str, S3Object]:
        """For a URI that names an object and not a prefix."""
        key = self._prefix.removesuffix("/")
        for entry in self._list(key, nested=False):
            if entry["Key"] == key:
                folder, slash, name = key.rpartition("/")
                self._prefix = folder + slash
                return {name: S3Object.of(entry)}
        return {}

    def _list(self, prefix: str, nested: bool) -> Iterator[dict[str, Any]]:
        options = {} if nested else {"Delimiter": "/"}
        paginator = self._client.get_paginator("list_objects_v2")
        for page in paginator.paginate(Bucket=self._bucket, Prefix=prefix, **options):
            yield from page.get("Contents", ())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> BuildError:
        if not isinstance(error, ClientError):
            cause = without_secrets(str(error))
            message, remedy = f"cannot use {self.uri}: {cause}.", "Check the endpoint, proxy and CA settings."
            retryable = not isinstance(error, SSLError)
            return BuildError(Reason.SOURCE_NOT_FOUND, self.field, message, remedy, retryable=retryable)
        status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"].get("Code")
        message = f"S3 answered {without_secrets(str(code))} for {self.uri}."
        if status in (401, 403):
            remedy = "Check the credentials and the bucket's policy."
            return BuildError(Reason.SOURCE_ACCESS_DENIED, self.field, message, remedy)
        remedy = "Check the uri and region."
        return BuildError(Reason.SOURCE_NOT_FOUND, self.field, message, remedy, retryable=status >= 500)


def _checked_parts(folder: Path, file: FileEntry, part_bytes: int) -> Iterator[bytes]:
    digest = hashlib.sha256()
    with (folder / file.path).open("rb") as stream:
        while part := stream.read(part_bytes):
            digest.update(part)
            yield part
    if problem := digest_problem(file, digest.hexdigest()):
        raise DamagedError(problem)

"""PREFIX/latest: a small JSON object that names one of the copies beside it."""

from pydantic import Field, ValidationError

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.records import Record
from enginebuild_api.resources.spec.publish import LATEST
from enginebuild_api.resources.spec.sources import S3Source
from enginebuild_builder.transport.s3 import S3Folder


class Pointer(Record):
    uri: str = Field(pattern=r"^s3://.+/[0-9a-f]{32}$")
    digest: str = Field(pattern=r"^sha256:[0-9a-f]{64}$")


def move_latest(prefix: S3Folder, pointer: Pointer) -> None:
    prefix.write_json(LATEST, pointer.model_dump_json() + "\n")


def follow_latest(field: str, uri: str) -> Pointer | None:
    """None if the URI names no pointer. It may still name a folder that is called `latest`."""
    prefix, _, name = uri.rstrip("/").rpartition("/")
    if name != LATEST or prefix == "s3:/":
        return None
    try:
        data = S3Folder(field, S3Source(uri=prefix)).read(LATEST)
    except BuildError as error:
        if error.retryable:
            raise
        return None
    if not data:  # Some servers answer so for a folder.
        return None
    try:
        pointer = Pointer.model_validate_json(data)
    except ValidationError:
        message = f"{uri} does not name an artifact."
        raise BuildError(Reason.SOURCE_CORRUPT, field, message, "Publish again with spec.publish.latest.") from None
    # The copy beside it, so that a mirror of the bucket works, and no pointer leads elsewhere.
    return pointer.replace(uri=f"{prefix}/{pointer.uri.rpartition('/')[2]}")

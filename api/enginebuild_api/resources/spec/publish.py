"""Where a finished artifact is copied to."""

from typing import ClassVar

from pydantic import Field

from enginebuild_api.records import Input, exactly_one_of
from enginebuild_api.resources.spec.sources import S3Source, SecretRef

PUBLISH_FIELD = "spec.publish"


class OciTarget(Input):
    repository: str = Field(
        max_length=255,
        pattern=r"^[A-Za-z0-9][-A-Za-z0-9.]*(:[0-9]+)?(/[a-z0-9][-a-z0-9_.]*)+$",
        description="REGISTRY/NAME, without a tag.",
    )
    tag: str | None = Field(
        None, max_length=128, pattern=r"^[A-Za-z0-9_][-A-Za-z0-9_.]*$", description="Unset, it is the artifact's key."
    )
    secret_ref: SecretRef | None = Field(
        None, description="A Secret of type kubernetes.io/dockerconfigjson. Only the publish pod sees it."
    )
    plain_http: bool = Field(False, description="Speak to the registry without TLS.")


class Publish(Input):
    s3: S3Source | None = Field(None, description="A bucket. Each artifact gets a folder under the prefix.")
    oci: OciTarget | None = Field(None, description="An OCI registry.")

    rules: ClassVar = (exactly_one_of("s3", "oci"),)

    @property
    def secret_ref(self) -> SecretRef | None:
        target = self.s3 or self.oci
        return target.secret_ref if target else None

"""Where a finished artifact is copied to."""

import re
from typing import ClassVar

from pydantic import Field

from enginebuild_api.records import CrossFieldRule, Input, exactly_one_of
from enginebuild_api.resources.spec.sources import S3Source, SecretRef

PUBLISH_FIELD = "spec.publish"
LATEST_FIELD = f"{PUBLISH_FIELD}.latest"
# The name of the tag, and of the object.
LATEST = "latest"

_PATH = r"(/[a-z0-9][-a-z0-9_.]*)+"
_TAG = r"[A-Za-z0-9_][-A-Za-z0-9_.]*"
_DIGEST = r"@sha256:[0-9a-f]{64}"
# As container runtimes tell a host from the first part of a name.
_HOST = r"(localhost|[A-Za-z0-9][-A-Za-z0-9]*(\.[-A-Za-z0-9.]*(:[0-9]+)?|:[0-9]+))"

_BASE = rf"^{_HOST}{_PATH}(:{_TAG}({_DIGEST})?|{_DIGEST})$"


class OciImage(Input):
    base: str | None = Field(
        None,
        max_length=512,
        description="REGISTRY/NAME:TAG or REGISTRY/NAME@DIGEST of a small image with a shell, which KServe's modelcar "
        "needs. Unset, the image holds only the artifact, which is enough for an image volume.",
    )

    rules: ClassVar = (
        CrossFieldRule(
            cel=f"!has(self.base) || self.base.matches(r'{_BASE}')",
            holds=lambda image: image.base is None or bool(re.fullmatch(_BASE, image.base)),
            message="must name its registry and a tag or digest, as in registry.example.com/mirror/busybox:1.37",
            field="base",
        ),
    )

    @property
    def base_parts(self) -> tuple[str, str] | None:
        """The base's repository, and its `@DIGEST` or else its `:TAG`."""
        if not self.base:
            return None
        tagged, at, digest = self.base.partition("@")
        host, _, rest = tagged.partition("/")
        path, colon, tag = rest.partition(":")
        return f"{host}/{path}", at + digest or colon + tag


class OciTarget(Input):
    repository: str = Field(
        max_length=255,
        pattern=rf"^[A-Za-z0-9][-A-Za-z0-9.]*(:[0-9]+)?{_PATH}$",
        description="REGISTRY/NAME, without a tag.",
    )
    tag: str | None = Field(None, max_length=128, pattern=rf"^{_TAG}$", description="Unset, it is the artifact's key.")
    secret_ref: SecretRef | None = Field(
        None, description="A Secret of type kubernetes.io/dockerconfigjson. Only the publish pod sees it."
    )
    plain_http: bool = Field(False, description="Speak to the registry without TLS.")
    image: OciImage | None = Field(
        None,
        description="Set, even to {}, the copy is a container image with the files under /models, which Kubernetes "
        "mounts as an image volume. Unset, it is an OCI artifact, which containerd does not mount.",
    )


class Publish(Input):
    s3: S3Source | None = Field(None, description="A bucket. Each artifact gets a folder under the prefix.")
    oci: OciTarget | None = Field(None, description="An OCI registry.")
    latest: bool = Field(
        False,
        description="Last of all, point the tag `latest`, or the object PREFIX/latest, at the copy. Only a validated "
        "artifact is published then.",
    )

    rules: ClassVar = (exactly_one_of("s3", "oci"),)

    @property
    def secret_ref(self) -> SecretRef | None:
        target = self.s3 or self.oci
        return target.secret_ref if target else None

"""What the objects are called, and where their pod finds the artifact."""

import re
from dataclasses import dataclass, field

from enginebuild_api.errors import BuildError
from enginebuild_api.protocol.manifest import Manifest
from enginebuild_api.resources.spec.publish import LATEST
from enginebuild_builder.transport.pull import manifest_of
from enginebuild_builder.transport.remote import open_remote
from enginebuild_cli.errors import NegativeVerdictError, UnreadableInputError

MODELS = "/models"

_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_CLAIM_URI = re.compile(r"pvc://([a-z0-9][-a-z0-9.]*)/([^/].*?)/*")
_REMOTE_URI = re.compile(r"(s3|oci)://[^/@]+/.+")
_PINNED_URI = re.compile(r"oci://[^@]+@sha256:[0-9a-f]{64}")
# How the workspace, a bucket and a registry's default tag name an artifact.
_HASH = re.compile(r"[/:]([0-9a-f]{32})/*$")


@dataclass(frozen=True)
class Placement:
    name: str
    uri: str
    pull_image: str | None = None
    secret: str | None = None
    service_account: str | None = None
    plain_http: bool = False
    # The URI is that of an image, which the kubelet mounts.
    image_volume: bool = False
    node_selector: dict[str, str] = field(default_factory=dict)
    namespace: str | None = None
    # For `pull_image`: the Secrets that it is pulled with, and its environment.
    pull_image_secrets: list[str] = field(default_factory=list)
    pull_variables: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise UnreadableInputError(
                f"--name {self.name}: use at most 63 lower-case letters, digits and hyphens, starting with a letter"
            )
        if self.image_volume:
            if not _PINNED_URI.fullmatch(self.uri):
                raise UnreadableInputError(
                    f"--image-volume: {self.uri} is no oci://REGISTRY/NAME@DIGEST. Publish the build as an image."
                )
            if self.pull_image:
                raise UnreadableInputError("--pull-image: an image volume needs none. Add --no-image-volume to pull.")
        elif self.claim:
            if self.pull_image or self.secret or self.plain_http:
                raise UnreadableInputError(
                    "--pull-image, --secret and --plain-http: a claim is mounted. Leave them out."
                )
        elif not _REMOTE_URI.fullmatch(self.uri):
            raise UnreadableInputError(
                f"--uri {self.uri}: give the build's status.artifact.uri, as pvc://CLAIM/PATH, s3://BUCKET/PREFIX or "
                "oci://REGISTRY/NAME@DIGEST"
            )
        elif re.search(f"[/:]{LATEST}/*$", self.uri):
            raise UnreadableInputError(
                f"--uri {self.uri}: it moves, and the pod is for one artifact. Give the build's status.artifact.uri."
            )
        elif not self.pull_image:
            raise UnreadableInputError("--pull-image: name your CPU builder image, which the init container pulls with")

    @property
    def path(self) -> str:
        """Of the artifact in the pod. trtllm-serve names the model after the folder."""
        return f"{MODELS}/{self.name}"

    @property
    def claim(self) -> tuple[str, str] | None:
        """Its name, and the artifact's folder in it."""
        found = _CLAIM_URI.fullmatch(self.uri)
        return (found[1], found[2]) if found and ".." not in found[2].split("/") else None


def check_uri(placement: Placement, manifest: Manifest) -> list[str]:
    """Refuses another artifact's URI. Warns of one that neither this nor the pod's `pull --digest` can check."""
    uri, doubt = placement.uri, "its folder is not named by the artifact's key"
    ours = manifest.resolved.key, manifest.digest.removeprefix("sha256:")[:32]
    if _PINNED_URI.fullmatch(uri):
        try:
            theirs = manifest_of(remote := open_remote(uri, plain_http=placement.plain_http)).digest
        except (BuildError, ValueError) as error:
            doubt = error.message if isinstance(error, BuildError) else str(error)
        else:
            if theirs != manifest.digest:
                raise _another(uri, f"has the digest {theirs}, and the manifest {manifest.digest}")
            if placement.image_volume and not remote.is_image:
                raise NegativeVerdictError(f"--image-volume: {uri} is no image. Set spec.publish.oci.image.")
            return []
    elif named := _HASH.search(uri):
        if named[1] not in ours:
            raise _another(uri, f"is another artifact's: the manifest has the key {ours[0]} and {manifest.digest}")
        return []
    return [] if placement.pull_image else [f"nothing checks that {uri} holds this artifact: {doubt}"]


def _another(uri: str, problem: str) -> NegativeVerdictError:
    return NegativeVerdictError(f"--uri: {uri} {problem}. Give the manifest and the URI of one build, or its name.")

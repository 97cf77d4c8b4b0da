"""A build's last good artifact: its published copy where the user can read that, and otherwise the workspace's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from enginebuild_api.errors import BuildError
from enginebuild_api.protocol.manifest import MANIFEST_NAME, Manifest
from enginebuild_api.resources.results import Artifact
from enginebuild_api.resources.spec.sources import S3Source
from enginebuild_builder.system.verify import NoManifestError, parse_manifest
from enginebuild_builder.transport.pull import small_file
from enginebuild_builder.transport.remote import Remote, in_bucket, open_remote, singly
from enginebuild_cli.by_name.workspace import open_workspace
from enginebuild_cli.cluster_builds import ClusterBuild
from enginebuild_cli.display import warn
from enginebuild_cli.errors import NegativeVerdictError, UnreadableInputError, require_extra
from enginebuild_cli.kubectl import Kubectl


@dataclass(frozen=True)
class Copy:
    """Its manifest has the digest that the status gives."""

    where: str
    remote: Remote
    manifest: Manifest

    def read(self, name: str) -> bytes | None:
        """None if the artifact has no such file."""
        try:
            return small_file(self.remote, name)
        except BuildError as error:
            raise UnreadableInputError(f"cannot read {name} of {self.where}: {error.message}") from None


def last_good(build: ClusterBuild) -> Artifact:
    """Warns if the build is not Ready with it."""
    name, state = build.metadata.name, build.ready.reason if build.ready else "waiting for the operator"
    if not (artifact := build.status.artifact):
        raise NegativeVerdictError(f"{name} has no artifact: it is {state}. See `enginebuild status {name}`.")
    if not build.succeeded:
        warn(f"{name} is not Ready ({state}). This is its last good artifact, {artifact.digest}.")
    return artifact


def publish_target(build: ClusterBuild, artifact: Artifact) -> dict[str, Any]:
    """spec.publish's s3 or oci, if the artifact is there. An edit may have named another since."""
    publish = build.body["spec"].get("publish", {})
    s3, oci = publish.get("s3"), publish.get("oci")
    if s3 and artifact.uri.startswith(f"{s3['uri'].rstrip('/')}/"):
        return dict(s3)
    return dict(oci) if oci and artifact.uri.startswith(f"oci://{oci['repository']}@") else {}


@contextmanager
def open_artifact(
    kubectl: Kubectl, build: ClusterBuild, artifact: Artifact, *, plain_http: bool = False, whole: bool = False
) -> Iterator[Copy]:
    """`whole` says that all its files will be read."""
    claim = artifact.uri.split("/")[2] if artifact.uri.startswith("pvc://") else None
    target = publish_target(build, artifact)
    # Whoever may edit the spec does not decide that the user's login travels without TLS.
    is_reachable = not claim and (plain_http or not target.get("plainHttp"))
    if is_reachable and (copy := _published(artifact, target, plain_http)):
        yield copy
        return
    with open_workspace(kubectl, build, claim, artifact.size_bytes * whole) as workspace:
        read_manifest = partial(workspace.read, f"{artifact.path}/{MANIFEST_NAME}")
        remote = Remote(read_manifest, singly(partial(workspace.fetch, artifact.path)))
        yield _checked(f"pvc://{workspace.claim}/{artifact.path}", remote, artifact)


def _published(artifact: Artifact, target: dict[str, Any], plain_http: bool) -> Copy | None:
    try:
        if artifact.uri.startswith("s3://"):
            return _checked(artifact.uri, _in_bucket(artifact.uri, target), artifact)
        return _checked(artifact.uri, open_remote(artifact.uri, plain_http=plain_http), artifact)
    except (BuildError, UnreadableInputError, NegativeVerdictError, ValueError) as error:
        cause = error.message if isinstance(error, BuildError) else str(error)
        warn(f"{artifact.uri} cannot be read from here, so the workspace's copy is used: {cause}")
        return None


def _in_bucket(uri: str, target: dict[str, Any]) -> Remote:
    """With the user's own credentials, on the spec's server unless the user names one."""
    require_extra("s3", "boto3")
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    endpoint = None if os.environ.get("AWS_ENDPOINT_URL") else target.get("endpoint")
    try:
        has_token = endpoint and (credentials := boto3.Session().get_credentials()) and credentials.token
    except (BotoCoreError, ClientError) as error:
        raise UnreadableInputError(str(error)) from None
    if has_token:
        raise UnreadableInputError(f"your session token goes to {endpoint} only if AWS_ENDPOINT_URL names it.")
    return in_bucket(S3Source(uri=uri, endpoint=endpoint, region=target.get("region")))


def _checked(where: str, remote: Remote, artifact: Artifact) -> Copy:
    data = remote.read_manifest()
    try:
        manifest = parse_manifest(data)
    except NoManifestError as error:
        raise UnreadableInputError(f"{where}/{error}") from None
    if manifest.digest != artifact.digest:
        raise NegativeVerdictError(f"{where} has the digest {manifest.digest}, and the status says {artifact.digest}.")
    return Copy(where, replace(remote, read_manifest=lambda: data), manifest)

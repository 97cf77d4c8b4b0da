"""Choosing from a build's earlier artifacts."""

from enginebuild_api.resources.status import PastArtifact
from enginebuild_cli.cluster_builds import ClusterBuild
from enginebuild_cli.errors import NegativeVerdictError, UnreadableInputError


def short_digest(digest: str) -> str:
    return digest.removeprefix("sha256:")[:12]


def earlier_artifact(build: ClusterBuild, start: str | None) -> PastArtifact:
    """The one whose digest starts so, or else the one before the present artifact."""
    history, present = build.status.history or [], build.status.artifact and build.status.artifact.digest
    if start is None:
        if earlier := next((history[:at] for at, each in enumerate(history) if each.digest == present), None):
            return earlier[-1]
        raise NegativeVerdictError(f"{build.metadata.name} has no earlier artifact in its history")
    found = [each for each in history if each.digest.startswith(f"sha256:{start.removeprefix('sha256:')}")]
    if len(found) != 1:
        known = ", ".join(short_digest(each.digest) for each in history) or "none"
        raise UnreadableInputError(f"{start!r} starts {len(found)} digests in the history, which has {known}")
    return found[0]

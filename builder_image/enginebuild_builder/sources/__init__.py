"""Sources of models and other inputs."""

from pathlib import Path

from enginebuild_api.reasons import BuildError, Reason
from enginebuild_api.request import SOURCES_FOLDER, BuildRequest
from enginebuild_api.spec.sources import Source
from enginebuild_builder.digests import Digests
from enginebuild_builder.progress import Show
from enginebuild_builder.sources.base import OpenSource
from enginebuild_builder.sources.volume import VolumeFiles


def open_source(field: str, source: Source, request: BuildRequest, show: Show) -> OpenSource:
    """Opening a source writes nothing."""
    workspace = Path(request.workspace)
    if source.hugging_face:
        # Imported here because an HTTP client doubles the start-up time of a build from a volume.
        from enginebuild_builder.sources.hub import HubFiles

        return HubFiles(
            f"{field}.huggingFace", source.hugging_face, workspace / SOURCES_FOLDER, Digests(workspace), show
        )
    if source.volume:
        claim = source.volume.claim_name
        if claim not in request.volumes:
            message = f"{field}.volume.claimName: {claim} is not mounted. Pass --volume {claim}=DIR."
            raise BuildError(Reason.SOURCE_NOT_FOUND, message)
        return VolumeFiles(f"{field}.volume", source.volume, request.volumes[claim], Digests(workspace), show)
    raise BuildError(Reason.INVALID_SPEC, f"{field}: this kind of source has no files. Use huggingFace or volume.")

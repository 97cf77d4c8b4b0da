"""Sources of models and other inputs."""

from collections.abc import Mapping
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.request import SOURCES_FOLDER, BuildRequest
from enginebuild_api.resources.spec import MODEL
from enginebuild_api.resources.spec.sources import DataFiles, Source
from enginebuild_builder.inputs.sources.base import OpenSource
from enginebuild_builder.inputs.sources.volume import VolumeFiles
from enginebuild_builder.system.progress import Show
from enginebuild_builder.workspace.digests import Digests


class Sources:
    """Opens each of a request's sources once. Opening writes nothing."""

    def __init__(self, request: BuildRequest, show: Show) -> None:
        self.request, self.show = request, show
        self._digests = Digests.for_request(request)
        self._downloads = Path(request.workspace, SOURCES_FOLDER)
        self.opened: dict[str, OpenSource] = {}
        # By field, each file's version. A source that could not be opened has no files.
        self.versions: dict[str, Mapping[str, str]] = {}

    @property
    def downloaded_bytes(self) -> int:
        return sum(source.downloaded_bytes for source in self.opened.values())

    def open(self, field: str) -> OpenSource:
        if field not in self.opened:
            self.versions[field] = {}
            self.opened[field] = self._open(field, self.request.spec.sources()[field])
            self.versions[field] = self.opened[field].versions
        return self.opened[field]

    def _open(self, field: str, source: Source) -> OpenSource:
        is_data = isinstance(source, DataFiles)
        is_model = field == MODEL and not self.request.spec.diffusion
        if source.hugging_face:
            # Imported here because an HTTP client doubles the start-up time of a build from a volume.
            from enginebuild_builder.inputs.sources.hub import HubFiles
            from enginebuild_builder.transport.hub_repo import HubRepo

            client = HubRepo(field, source.hugging_face, is_data)
            return HubFiles(client, self._downloads, self._digests, self.show)
        if source.s3:
            from enginebuild_builder.inputs.sources.bucket import BucketFiles
            from enginebuild_builder.transport.s3 import S3Folder

            bucket = S3Folder(field, source.s3)
            return BucketFiles(bucket, self._downloads, self._digests, self.show, nested=is_data or is_model)
        if source.volume:
            claim = source.volume.claim_name
            if claim not in self.request.volumes:
                message = f"{claim} is not mounted."
                remedy = f"Pass --volume {claim}=DIR."
                raise BuildError(Reason.SOURCE_NOT_FOUND, f"{field}.volume.claimName", message, remedy)
            mount = self.request.volumes[claim]
            files = VolumeFiles(f"{field}.volume", source.volume, mount, self._digests, self.show, nested=is_data)
            if is_model:
                files.list_beside_model(Path(self.request.workspace))
            return files
        message = "this kind of source has no files."
        raise BuildError(Reason.INVALID_SPEC, field, message, "Use huggingFace, s3 or volume.")

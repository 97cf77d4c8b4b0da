"""Artifacts in the workspace. One is written under staging/, synced, and renamed into artifacts/ with its manifest."""

import shutil
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from enginebuild_api.hashing import key_of
from enginebuild_api.protocol import workspace
from enginebuild_api.protocol.job import Job
from enginebuild_api.protocol.keys import GATE_REVISION, converter_revision, validation_key
from enginebuild_api.protocol.manifest import MANIFEST_NAME, Manifest
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.results import Artifact, ValidationResult
from enginebuild_builder.system.files import fsync, write_atomically
from enginebuild_builder.system.progress import Show
from enginebuild_builder.system.verify import NoManifestError, find_problems, read_manifest
from enginebuild_builder.workspace.digests import Digests
from enginebuild_builder.workspace.locks import holding_key
from enginebuild_builder.workspace.stage_output import keep_only


def describe(request: BuildRequest, path: str, manifest: Manifest) -> Artifact:
    """`path` is relative to the workspace."""
    return Artifact(
        uri=f"{request.workspace_uri}/{path}",
        path=path,
        digest=manifest.digest,
        output=manifest.output,
        limits=manifest.limits,
        size_bytes=sum(file.size for file in manifest.files),
        bits_per_weight=manifest.quantization and manifest.quantization.bits_per_weight,
        validated=manifest.validated,
    )


class ArtifactEntry:
    """The place in the workspace of one job's artifact. Change it only while it is `locked`."""

    def __init__(self, job: Job) -> None:
        self._job, root = job, Path(job.request.workspace)
        self._relative = f"{workspace.ARTIFACTS}/{job.key}"
        self.folder = root / self._relative
        self.staging = root / workspace.STAGING / job.key
        self.digests = Digests.for_request(job.request)

    def locked(self, stage: str, show: Show) -> AbstractContextManager[None]:
        return holding_key(self._job.request, self._job.key, "artifact", stage, show)

    def stored(self) -> Manifest | None:
        """The manifest of the stored artifact, if there is one and it is undamaged."""
        try:
            manifest = read_manifest(self.folder)
        except NoManifestError:
            return None
        # An image of an earlier release stores its own files under whatever key prepare gave it.
        made_for = manifest.resolved.key, manifest.inputs.get("converter")
        if made_for != (self._job.key, converter_revision(self._job.spec)):
            return None
        if find_problems(self.folder, manifest, self.digests.of):
            return None
        with suppress(PermissionError):
            self.folder.touch()  # Pruning goes by this time.
        return manifest

    def validation_in(self, manifest: Manifest) -> ValidationResult | None:
        """The stored result that satisfies this job, if any."""
        if self._job.spec.validation.skip:
            return manifest.validation if manifest.validated else ValidationResult(result="Skipped")
        result = manifest.passes.get(self._pass_key(manifest))
        return result if result and result.result == "Passed" else None

    def with_validation(self, manifest: Manifest, validation: ValidationResult) -> Manifest:
        passes = dict(manifest.passes) if manifest.validated else {}
        if validation.result == "Passed":
            passes[self._pass_key(manifest)] = validation
        return manifest.replace(
            files_digest=manifest.digest, validation=validation, gate_revision=GATE_REVISION, passes=passes
        )

    def describe(self, manifest: Manifest) -> Artifact:
        return describe(self._job.request, self._relative, manifest)

    def commit(self, staged: Path, manifest: Manifest) -> None:
        keep_only(staged, manifest.files)
        self._write_manifest(staged, manifest)
        self.folder.parent.mkdir(exist_ok=True)
        if self.folder.exists():  # It is damaged, or this build would not have run.
            (self.folder / MANIFEST_NAME).unlink(missing_ok=True)
            shutil.rmtree(self.folder)
        staged.rename(self.folder)
        fsync(self.folder.parent)
        for file in manifest.files:
            self.digests.moved(staged / file.path, self.folder / file.path)
        self._clear_staging()

    def revise(self, manifest: Manifest) -> None:
        """Records a new validation of the stored files."""
        self._write_manifest(self.folder, manifest)
        self._clear_staging()

    def _clear_staging(self) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)

    def _pass_key(self, manifest: Manifest) -> str:
        return key_of([manifest.digest, validation_key(self._job.spec, self._job.digests)])

    def _write_manifest(self, folder: Path, manifest: Manifest) -> None:
        # The temporary file goes elsewhere: left inside by a kill, it would count as damage.
        self.staging.mkdir(parents=True, exist_ok=True)
        text = manifest.model_dump_json(indent=2, exclude_none=True) + "\n"
        write_atomically(folder / MANIFEST_NAME, text, scratch=self.staging)

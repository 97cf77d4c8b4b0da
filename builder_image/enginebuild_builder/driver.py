"""The stage driver: runs a prepared job's stages in turn, then commits the artifact."""

import shutil
import time
from datetime import UTC, datetime
from pathlib import Path

from enginebuild_api.job import Job, StageResult
from enginebuild_api.keys import artifact_inputs, files_digest, validation_key
from enginebuild_api.manifest import FileEntry, Manifest
from enginebuild_api.plan import Stage, plan_stages
from enginebuild_api.reasons import BuildError, Reason
from enginebuild_api.report import Failure, Report
from enginebuild_api.results import Metrics, Progress, ValidationResult
from enginebuild_builder.digests import Digests
from enginebuild_builder.failures import failure_from_log, failure_of
from enginebuild_builder.machine import tool_versions
from enginebuild_builder.model_files import is_companion
from enginebuild_builder.mpirun import Launcher
from enginebuild_builder.progress import Show
from enginebuild_builder.requirements import require_gpus, require_library
from enginebuild_builder.run_folder import RunFolder
from enginebuild_builder.store import Slot
from enginebuild_builder.verify import read_manifest


def drive(job: Job, launcher: Launcher, show: Show) -> Report:
    return _Driver(job, launcher, show).run()


class _StageError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class _Driver:
    def __init__(self, job: Job, launcher: Launcher, show: Show) -> None:
        self._job, self._launcher, self._show = job, launcher, show
        self._folder, self._slot = RunFolder(job.request), Slot(job)
        self._step = "start"
        self._seconds: dict[str, float] = {}
        self._warnings: list[str] = []
        # Written and hashed by the ranks, in the artifact's folder.
        self._hashed: list[FileEntry] = []
        self._validation = ValidationResult(result="Skipped") if job.spec.validation.skip else None

    def run(self) -> Report:
        artifact = failure = None
        try:
            require_library(self._job.spec)
            gpus = [str(gpu) for gpu in require_gpus(self._job.spec)]
            self._launcher.wait_for_peers()
            manifest = self._revalidate() if self._job.validate_only else self._build(gpus)
            artifact, self._validation = self._slot.describe(manifest), manifest.validation
        except _StageError as error:
            failure = error.failure
        except Exception as error:
            failure = failure_of(error, self._step)
        return Report(
            run_id=self._job.request.run_id,
            outcome="Failed" if failure else "Built",
            failure=failure,
            resolved=self._job.resolved,
            warnings=[*self._job.warnings, *self._warnings],
            metrics=self._job.metrics.merged(Metrics(stage_seconds=self._seconds)),
            validation=self._validation,
            artifact=artifact,
        )

    def _build(self, gpus: list[str]) -> Manifest:
        job = self._job
        with self._slot.staging() as staged:
            for name in filter(is_companion, job.source_files):
                shutil.copyfile(Path(job.source_dir, name), staged / name)
            validation = self._run_stages()
            self._require_unchanged_source()
            manifest = Manifest(
                output=job.spec.output,
                created_at=datetime.now(UTC).replace(microsecond=0),
                inputs=artifact_inputs(job.spec, job.resolved),
                resolved=job.resolved,
                tools=tool_versions(),
                gpus=gpus,
                files=self._slot.seal(staged, self._hashed),
                warnings=self._warnings,
                validation=validation,
                validation_key=None if job.spec.validation.skip else validation_key(job.spec),
            )
            return self._slot.commit(staged, manifest)

    def _revalidate(self) -> Manifest:
        stored = read_manifest(self._slot.folder)
        manifest = stored.replace(validation=self._run_stages(), validation_key=validation_key(self._job.spec))
        self._require_unchanged_source()
        self._slot.revise(manifest)
        self._warnings = list(dict.fromkeys([*stored.warnings, *self._warnings]))
        return manifest

    def _run_stages(self) -> ValidationResult:
        for stage in plan_stages(self._job):
            for result in self._run_stage(stage):
                self._warnings += [warning for warning in result.warnings if warning not in self._warnings]
                self._validation = result.validation or self._validation
                if self._job.checkpoint_dir == self._job.artifact_dir:
                    self._hashed += result.files
            if stage.name == "build":
                self._require_engines()
        validation = _passed(self._validation, skip=self._job.spec.validation.skip)
        self._step = "commit"
        return validation

    def _run_stage(self, stage: Stage) -> list[StageResult]:
        self._step = stage.name
        self._show(Progress(stage=stage.name, message=f"Starting {stage.ranks} rank{'s' * (stage.ranks > 1)}"))
        started, log = time.monotonic(), self._folder.log(stage.name)
        status = self._launcher.run(stage, log, self._show)
        self._seconds[stage.name] = round(time.monotonic() - started, 2)
        if failure := self._folder.first_failure(stage.name):
            raise _StageError(failure)
        if status != 0:
            raise _StageError(failure_from_log(stage.name, status, log, f"{self._job.request.run_path}/{log.name}"))
        results = self._folder.read_results(stage.name)
        if stage.reports and len(results) != stage.ranks:
            raise BuildError(Reason.BUILD_FAILED, f"Only {len(results)} of {stage.ranks} ranks finished {stage.name}.")
        return results

    def _require_engines(self) -> None:
        """trtllm-build writes config.json before the engines, so that file alone shows nothing."""
        for name in ("config.json", *(f"rank{rank}.engine" for rank in range(self._job.spec.parallelism.layout.world))):
            path = Path(self._job.artifact_dir, name)
            if not path.is_file() or not path.stat().st_size:
                raise BuildError(Reason.BUILD_FAILED, f"trtllm-build ended without an error, but wrote no {name}.")

    def _require_unchanged_source(self) -> None:
        """Otherwise the artifact would be stored under the key of other weights."""
        job = self._job
        digests = Digests(Path(job.request.workspace)).of_all(Path(job.source_dir), job.source_files)
        if files_digest(digests) != job.resolved.source_digest:
            raise BuildError(Reason.SOURCE_CORRUPT, "spec.model: its files changed during the build. Build it again.")


def _passed(validation: ValidationResult | None, *, skip: bool) -> ValidationResult:
    """The one gate before an artifact is stored."""
    if validation and skip:
        return validation
    checks = validation.checks if validation else []
    failed = [f"{check.name}: {check.message}" for check in checks if check.result == "Failed"]
    if validation and validation.result == "Passed" and not failed and any(c.result == "Passed" for c in checks):
        return validation
    raise BuildError(Reason.VALIDATION_FAILED, " ".join(failed) or "No check of the model's output could run.")

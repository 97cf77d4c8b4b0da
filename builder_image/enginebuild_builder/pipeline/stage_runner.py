"""Runs a job's stages, skipping those that an earlier attempt or another build has finished."""

import time
from contextlib import ExitStack, nullcontext
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.hashing import key_of
from enginebuild_api.planning.stages import (
    BASELINE,
    SCREEN,
    Stage,
    needs_baseline,
    own_stage,
    plan_stages,
    validation_starts_early,
)
from enginebuild_api.protocol.choices import Choices, Trial
from enginebuild_api.protocol.job import Fetched, Job, StageResult
from enginebuild_api.protocol.keys import validation_key
from enginebuild_api.protocol.manifest import FileEntry, digest_of
from enginebuild_api.protocol.perplexities import uncompared
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.protocol.workspace import REFERENCES
from enginebuild_api.resources.results import Progress, ValidationResult
from enginebuild_builder.convert.companions import add_companions
from enginebuild_builder.engine.build import adapters_copied, finish_engine
from enginebuild_builder.pipeline.budget import closest, first_target, next_target, trial_of
from enginebuild_builder.pipeline.failures import StageError, failure_from_log
from enginebuild_builder.pipeline.verdicts import require_passed
from enginebuild_builder.system.mpirun import Launcher, Process
from enginebuild_builder.system.oom import watch_memory
from enginebuild_builder.system.progress import Show
from enginebuild_builder.workspace.digests import Digests
from enginebuild_builder.workspace.locks import holding_key
from enginebuild_builder.workspace.run_folder import RunFolder, keep_references
from enginebuild_builder.workspace.stage_output import StageOutput
from enginebuild_builder.workspace.unchanged import changed, unchanged


class StageRunner:
    """Its attributes say how far it came, also after an exception."""

    def __init__(self, job: Job, launcher: Launcher, digests: Digests, show: Show) -> None:
        self._job = job.replace(new_references_dir=str(job.request.run_dir / REFERENCES))
        self._launcher, self._digests, self._show = launcher, digests, show
        self._folder = RunFolder(job.request)
        self.step = "start"
        self.seconds: dict[str, float] = {}
        self.warnings: list[str] = []
        self.validation = ValidationResult(result="Skipped") if job.spec.validation.skip else None
        # The artifact's files.
        self.files: list[FileEntry] = []
        # The files of an engine's checkpoint.
        self._checkpoint: list[FileEntry] = []
        self.quantization: Choices | None = None
        self._held: dict[str, Process] = {}

    def with_baseline(self) -> BuildRequest:
        """The request, with the last good artifact's perplexity if that can be had."""
        if (last := self._job.request.last_good) and needs_baseline(self._job):
            self.step = BASELINE
            self._folder.write_job(self._job)
            if found := self._launch(own_stage(BASELINE, self._job, writes="")).baseline:
                request = self._job.request.replace(last_good=last.replace(perplexities=[found]))
                self._job = self._job.replace(request=request)
            elif (check := uncompared(self._job.spec)).result == "Failed":
                self.validation = ValidationResult(result="Failed", runtime="reference", checks=[check])
                require_passed(self.validation, self._job.spec, BASELINE)
        return self._job.request

    def run(self) -> None:
        if (first := plan_stages(self._job)[0]).name == SCREEN:
            self._screen(first)
        if self._job.spec.quantization.is_auto and not self._job.validate_only:
            self._meet_budget()
        else:
            self._run_all()
        self.step = "commit"

    def _screen(self, stage: Stage) -> None:
        self.step = stage.name
        self._folder.write_job(self._job)
        self._add_result(self._execute(stage))
        if self.validation:
            require_passed(self.validation, self._job.spec, stage.name)

    def _meet_budget(self) -> None:
        """Validation judges each mixture, and a wider one follows a failure."""
        trials, target = list[Trial](), first_target(self._job.spec)
        while True:
            self._job, self.files, self.validation, failure = self._job.replace(loss_target=target), [], None, None
            try:
                self._run_all()
            except StageError as error:
                if error.failure.reason is not Reason.VALIDATION_FAILED or not self.validation:
                    raise
                failure = error.failure
            assert self.validation
            assert self.quantization
            assert self.quantization.estimate
            trials.append(trial_of(self.quantization.estimate, self.validation))
            self.quantization = self.quantization.replace(trials=trials)
            if not failure:
                return
            if (wider := next_target(trials, self.validation)) is None:
                raise StageError(failure.replace(message=f"{closest(trials)} {failure.message}"))
            target = wider

    def _run_all(self) -> None:
        self._folder.write_job(self._job)
        stages = [stage for stage in plan_stages(self._job) if stage.name != SCREEN]
        with ExitStack() as stack:
            if validation_starts_early(self._job.spec) and not self._job.validate_only:
                self._held[stages[-1].name] = stack.enter_context(self._launcher.held(stages[-1], self._folder.path))
            self._run(stages)

    def _run(self, stages: list[Stage]) -> None:
        for stage in stages:
            self.step = stage.name
            if self._job.validate_only and stage.name == "validate":
                self._add_result(self._execute(stage))
            elif stage.writes == self._job.artifact_dir:
                self._add_result(self._finished_or_run(stage))
            else:
                key = Path(stage.writes).parent.name
                with holding_key(self._job.request, key, "checkpoint", stage.name, self._show):
                    self._add_result(self._finished_or_run(stage))

    def _add_result(self, result: StageResult) -> None:
        self.warnings += [warning for warning in result.warnings if warning not in self.warnings]
        self.validation = result.validation or self.validation
        self.quantization = result.quantization or self.quantization

    def _finished_or_run(self, stage: Stage) -> StageResult:
        in_artifact = stage.writes == self._job.artifact_dir
        earlier = self.files if in_artifact else []
        name = stage.name if self._job.loss_target is None else f"{stage.name}-{self._job.loss_target!r}"
        if earlier:
            # A stage that adds to earlier ones' files has finished only for those very files.
            settings = stage.name == "validate" and validation_key(self._job.spec, self._job.digests)
            name += "-" + key_of([[file.sha256 for file in earlier], settings])
        output = StageOutput(Path(stage.writes), name, self._digests)
        if result := output.finished():
            self._show(Progress(stage=stage.name, message="Already done"))
        else:
            with output.writing(keep=earlier):
                result = output.finish(self._execute(stage, with_companions=in_artifact and not earlier))
        if any(file not in result.files for file in earlier):
            raise changed("The artifact")
        if in_artifact:
            self.files = result.files
        else:
            self._checkpoint = result.files
        return result

    def _execute(self, stage: Stage, *, with_companions: bool = False) -> StageResult:
        with unchanged(self._reads(), self._digests):
            result = self._launch(stage)
            if with_companions:
                add_companions(self._job)
        if stage.name == "validate":
            keep_references(self._job)
            self._add_result(result)
            require_passed(result.validation, self._job.spec)
        return result

    def _reads(self) -> dict[str, Fetched]:
        """The inputs, and what the stages so far have made of them."""
        job = self._job
        made = ("The checkpoint", job.checkpoint_dir, self._checkpoint), ("The artifact", job.artifact_dir, self.files)
        return job.inputs | {
            name: Fetched(folder=folder, files=[file.path for file in files], digest=digest_of(files))
            for name, folder, files in made
            if files
        }

    def _launch(self, stage: Stage) -> StageResult:
        self._show(Progress(stage=stage.name, message=f"Starting {stage.ranks} rank{'s' * (stage.ranks > 1)}"))
        started, log = time.monotonic(), self._folder.log(stage.name)
        memory_kill = watch_memory(self._launcher, self._folder.log("oom"))
        with adapters_copied(self._job) if stage.name == "build" else nullcontext():
            status = self._launcher.run(stage, log, self._show, self._held.get(stage.name))
        self.seconds[stage.name] = round(self.seconds.get(stage.name, 0) + time.monotonic() - started, 2)
        failure = self._folder.first_failure(stage.name)
        # A rank that lost a peer cannot know why. The log may.
        if failure and (status == 0 or failure.reason is not Reason.COMMUNICATION_FAILED):
            raise StageError(failure)
        if status != 0:
            shown_as = f"{self._job.request.run_path}/{log.name}"
            raise StageError(failure_from_log(stage.name, status, log, shown_as, memory_kill))
        results = self._folder.read_results(stage.name) if stage.reports else [finish_engine(self._job)]
        if stage.reports and len(results) != stage.ranks:
            message = f"Only {len(results)} of {stage.ranks} ranks finished {stage.name}."
            raise BuildError(Reason.BUILD_FAILED, "", message)
        return StageResult(
            files=[file for result in results for file in result.files],
            warnings=list(dict.fromkeys(warning for result in results for warning in result.warnings)),
            validation=next((result.validation for result in results if result.validation), None),
            quantization=results[0].quantization,
            baseline=results[0].baseline,
        )

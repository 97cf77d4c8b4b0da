"""Runs the validate stage on an artifact in any folder, as it now is. Nothing is written there, and nothing stored."""

from pathlib import Path

from enginebuild_api.errors import Reason
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.results import ValidationResult
from enginebuild_builder.pipeline.failures import StageError, failure_of
from enginebuild_builder.pipeline.gpus import require_gpus
from enginebuild_builder.pipeline.prepare import prepare_validation
from enginebuild_builder.pipeline.requirements import require_library
from enginebuild_builder.pipeline.stage_runner import StageRunner
from enginebuild_builder.system.mpirun import Launcher
from enginebuild_builder.system.progress import Show
from enginebuild_builder.workspace.digests import Digests
from enginebuild_builder.workspace.locks import holding_run


def validate_folder(request: BuildRequest, artifact: Path, show: Show) -> tuple[ValidationResult, list[str]]:
    """The verdict, and warnings. A StageError says why there is no verdict."""
    request = request.replace(spec=request.spec.replace(validation=request.spec.validation.replace(skip=False)))
    with holding_run(request):
        stages = None
        try:
            job = prepare_validation(request, artifact.resolve(), show)
            require_library(job.spec, job.resolved.tensorrt_llm_version)
            require_gpus(request)
            stages = StageRunner(job, Launcher(job.spec.ranks), Digests.for_request(request), show)
            stages.run()
        except Exception as error:
            failure = failure_of(error, "validate")
            if not (failure.reason is Reason.VALIDATION_FAILED and stages and stages.validation):
                raise StageError(failure) from None
    assert stages
    assert stages.validation
    return stages.validation, stages.warnings

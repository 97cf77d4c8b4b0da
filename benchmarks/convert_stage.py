"""The convert stage alone, started as the stage driver starts it: `python -m benchmarks.convert_stage JOB_JSON`."""

import json
import sys
from pathlib import Path

from enginebuild_api.models.shape import read_shape
from enginebuild_api.planning.stages import plan_stages
from enginebuild_api.protocol.job import Fetched, Job
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.results import Resolved
from enginebuild_api.resources.spec import MODEL, Dtype, EngineBuildSpec
from enginebuild_builder.system.mpirun import Launcher
from enginebuild_builder.workspace.run_folder import RunFolder


def write_job(source: Path, workspace: Path, dtype: Dtype, **spec: object) -> Job:
    """What prepare would leave, without its pass over the source for a digest."""
    spec = {"model": {"volume": {"claimName": "models"}}, "output": "TensorRTCheckpoint", **spec}
    request = BuildRequest(
        run_id="convert",
        spec=EngineBuildSpec.model_validate(spec),
        workspace=str(workspace),
        workspace_uri=workspace.as_uri(),
    )
    job = Job(
        request=request,
        resolved=Resolved(),
        shape=read_shape(json.loads((source / "config.json").read_text())),
        dtype=dtype,
        inputs={MODEL: Fetched(folder=str(source))},
        artifact_dir=str(workspace / "checkpoint"),
    )
    RunFolder(request).write_job(job)
    return job


def main() -> int:
    job = Job.model_validate_json(Path(sys.argv[1]).read_bytes())
    stage = plan_stages(job)[0]
    launcher = Launcher(job.spec.ranks_per_pod, echo=True)
    return launcher.run(stage, RunFolder(job.request).log(stage.name), lambda progress: print(progress.dump()))


if __name__ == "__main__":
    sys.exit(main())

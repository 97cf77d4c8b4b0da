"""Validates many artifacts in one MPI job, because each rank's imports cost more than a tiny model's checks."""

import json
import sys
from pathlib import Path

from enginebuild_api.planning.stages import Stage
from enginebuild_api.protocol.job import Fetched, Job, StageResult
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.results import Resolved
from enginebuild_api.resources.spec import MODEL, EngineBuildSpec
from enginebuild_builder.system.files import files_under
from enginebuild_builder.system.mpirun import Launcher
from tests.support.convert import parallelism_of, shape_in

ROOT = Path(__file__).parents[2]


def job_for(model, artifact, layout, dtype="bfloat16", **spec):
    spec = EngineBuildSpec.model_validate(
        {
            "model": {"volume": {"claimName": "models"}},
            "output": "TensorRTCheckpoint",
            "parallelism": parallelism_of(layout),
            **spec,
        }
    )
    shape = shape_in(model)
    return Job(
        request=BuildRequest(run_id="test", spec=spec, workspace=str(artifact.parent), workspace_uri="file:///"),
        resolved=Resolved(limits=spec.limits.explicit(shape.max_positions) if spec.gpus else None),
        shape=shape,
        dtype=dtype,
        inputs={MODEL: Fetched(folder=str(model), files=files_under(model))},
        artifact_dir=str(artifact),
    )


def validate_all(jobs, folder):
    """From jobs by name to rank 0's results by name. Each job runs on as many of the ranks as its spec has."""
    cases, log = folder / "cases.json", folder / "validate.log"
    cases.write_text(json.dumps({name: job.dump() for name, job in jobs.items()}))
    ranks = max(job.spec.ranks for job in jobs.values())
    argv = ["env", "-C", str(ROOT), sys.executable, "-m", "mpi4py", "-m", __name__, str(cases)]
    status = Launcher(ranks).run(Stage(name="validate", ranks=ranks, argv=argv, writes=str(folder)), log, print)
    assert status == 0, log.read_text()
    return {name: StageResult.model_validate_json(text) for name, text in json.loads(cases.read_text()).items()}


def checks_of(result):
    return {check.name: check for check in result.validation.checks}


def _run_cases(cases):
    from mpi4py import MPI

    from enginebuild_builder.diffusion.gate import validate as validate_dit
    from enginebuild_builder.modeling.group import Group
    from enginebuild_builder.validate.gate import validate

    world, results = Group(MPI.COMM_WORLD.Dup()), {}
    for name, data in json.loads(cases.read_text()).items():
        job = Job.model_validate(data)
        group = world.split(int(world.rank < job.spec.ranks))
        if world.rank < job.spec.ranks:
            gate = validate_dit if job.spec.diffusion else validate
            results[name] = gate(job, group, lambda message, name=name: print(name, message)).model_dump_json()
    world.collect(None)
    if world.rank == 0:
        cases.write_text(json.dumps(results))


if __name__ == "__main__":
    _run_cases(Path(sys.argv[1]))

"""Prepares builds in the test's process, and validates stand-in engines in one other process."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

from enginebuild_api.planning.trtllm_build import trtllm_build_argv
from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_api.resources.build import parse_build
from enginebuild_api.resources.spec import Output
from enginebuild_builder.checkpoint.rank_config import checkpoint_config
from enginebuild_builder.convert.companions import add_companions
from enginebuild_builder.convert.hugging_face import copy_model
from enginebuild_builder.engine.build import adapters_copied
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare
from tests.stand_in import GPU_PRODUCT, stand_in_environment
from tests.support.cli import resource
from tests.support.convert import convert
from tests.support.validation import ROOT


def prepare_in(folder, **spec):
    """The report and the job of a validated build, with `folder` as the claim `models`."""
    spec = parse_build(resource(**{"validation": {}} | spec)).spec
    with mock.patch.dict(os.environ, stand_in_environment()), mock.patch.object(sys, "path", _with_stand_in()):
        return prepare(local_request(spec, folder / "workspace", {"models": folder}), lambda _: None)


def checkpoint_job(folder, artifact, **spec):
    """A job whose checkpoint, adapters included, is in `artifact`."""
    job = _prepared(folder, artifact, spec)
    if job.spec.output is Output.PYTORCH_CHECKPOINT:
        artifact.mkdir()
        copy_model(job, 0, 1, lambda *_: None)
    else:
        convert(Path(job.source_dir), artifact, job.spec.parallelism.layout, job.dtype)
    add_companions(job)
    return job


def engine_job(folder, artifact, **spec):
    """A job of one rank whose checkpoint is written. `validate_engines` builds it."""
    job = _prepared(folder, artifact, {"output": "TensorRTEngine", "gpu": {"product": GPU_PRODUCT}} | spec)
    checkpoint, layout = Path(job.checkpoint_dir), job.spec.parallelism.layout
    if job.spec.weightless:
        checkpoint.mkdir(parents=True, exist_ok=True)
        (checkpoint / "config.json").write_text(json.dumps(checkpoint_config(job.shape, layout, job.dtype, 1)))
    else:
        convert(Path(job.source_dir), checkpoint, layout, job.dtype)
    return job


def validate_engines(cases, folder):
    """From each name's job and STAND_IN_FAULT to its result, and the class and options of each runner loaded."""
    path = folder / "engines.json"
    path.write_text(json.dumps({name: [job.dump(), fault] for name, (job, fault) in cases.items()}))
    environment = os.environ | stand_in_environment() | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", __name__, path], cwd=ROOT, env=environment, check=True)
    found = json.loads(path.read_text())
    return {name: (StageResult.model_validate(result), loaded) for name, (result, loaded) in found.items()}


def _with_stand_in():
    return [stand_in_environment()["PYTHONPATH"].split(os.pathsep)[0], *sys.path]


def _prepared(folder, artifact, spec):
    report, job = prepare_in(folder, **spec)
    assert job, report.failure
    return job.replace(artifact_dir=str(artifact))


def _run_cases(path):
    from mpi4py import MPI
    from tensorrt_llm import runtime
    from tensorrt_llm.commands.build import build_ranks, parse_arguments

    from enginebuild_builder.modeling.group import Group
    from enginebuild_builder.validate.gate import validate

    results = {}
    for name, (data, fault) in json.loads(path.read_text()).items():
        job, os.environ["STAND_IN_FAULT"] = Job.model_validate(data), fault
        with adapters_copied(job):
            build_ranks(parse_arguments(trtllm_build_argv(job)[1:]))
        add_companions(job)
        runtime.LOADED.clear()
        results[name] = [validate(job, Group(MPI.COMM_WORLD.Dup()), lambda _: None).dump(), list(runtime.LOADED)]
    path.write_text(json.dumps(results))


if __name__ == "__main__":
    _run_cases(Path(sys.argv[1]))

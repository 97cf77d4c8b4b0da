"""Quantized builds and their validation on one rank, inside the test's process."""

import json
import shutil
import tempfile
from pathlib import Path

from mpi4py import MPI

from benchmarks.corruptions import edit_tensor, scaled
from benchmarks.gate_builds import build_here
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.validate.gate import validate
from tests.support.validation import checks_of

HF, RANKS = "PyTorchCheckpoint", "TensorRTCheckpoint"
QUICK = {"prompts": ["The ferry leaves the north pier at seven.", "A quarter of 96 is"], "newTokens": 6}


def build(source, name, kv_cache="none", output=HF, *, quantization=None, **spec):
    settings = {"format": name, "kvCache": kv_cache, "calibration": {"samples": 4, "maxLength": 64}}
    spec = {"output": output, "quantization": settings | (quantization or {}), "validation": QUICK} | spec
    return build_here(source, source.parent / "workspace", **spec)


def validated(job):
    return validate(job, Group(MPI.COMM_SELF), lambda _: None)


def checks(job, **settings):
    """By name. `settings` are those of spec.validation."""
    spec = job.spec.replace(validation=job.spec.validation.replace(**settings))
    result = validated(job.replace(request=job.request.replace(spec=spec)))
    assert (result.validation.result == "Passed") == (not failures(checks_of(result)))
    return checks_of(result)


def failures(found):
    return {name: check.message for name, check in found.items() if check.result == "Failed"}


def damaged(job, damage):
    """The job with a damaged copy of its artifact."""
    copy = Path(tempfile.mkdtemp(dir=job.request.workspace), "copy")
    damage(shutil.copytree(job.artifact_dir, copy))
    return job.replace(artifact_dir=str(copy))


def with_tensor(name, change):
    return lambda folder: edit_tensor(min(folder.glob("*.safetensors")), name, change)


def times(name, factor):
    return with_tensor(name, lambda tensor: scaled(tensor, factor))


def with_setting(file, *path, value):
    def damage(folder):
        section = config = json.loads((folder / file).read_text())
        for key in path[:-1]:
            section = section[key]
        section[path[-1]] = value
        (folder / file).write_text(json.dumps(config))

    return damage

"""Writes stored.tar.xz beside this file, with the code of the first release:

mkdir /tmp/first && git archive a436122 | tar -x -C /tmp/first && cd /tmp/first
./dev exec env PYTHONPATH=. python CHECKOUT/tests/data/first_release/write.py
"""

import json
import os
import shutil
import tarfile
from pathlib import Path

import yaml

from enginebuild_api.protocol import keys
from enginebuild_api.resources.build import parse_build
from enginebuild_builder.pipeline.driver import drive
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.system.mpirun import Launcher
from enginebuild_builder.workspace.run_folder import RunFolder
from tests.stand_in import GPU_PRODUCT, stand_in_environment
from tests.support import dit
from tests.support.children import EVERY_RUN_FIELD
from tests.support.cli import resource, run_build
from tests.support.models import write_model
from tests.support.world import World

ROOT = Path("/tmp/stored")
TINY = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 32, "num_attention_heads": 2}
ENGINE = {"output": "TensorRTEngine", "gpu": {"product": GPU_PRODUCT}}
# By run id: the namespace and the spec. The last is only prepared.
RUNS = {
    "pytorch-0000000a-1": ("team-a", {"output": "PyTorchCheckpoint", "validation": {}}),
    "ranks-0000000b-1": ("team-b", {"parallelism": {"tensor": 2}}),
    "dit-0000000c-1": ("team-b", dit.SPEC | {"model": {"volume": {"claimName": "models", "path": "dit/model"}}}),
    "prepared-0000000d-1": ("team-b", {"dtype": "float16"}),
}
EDITS = [
    {},
    {"output": "PyTorchCheckpoint", "quantization": {"format": "fp8", "kvCache": "fp8"}},
    {"validation": {"maxKlDivergence": 0.25, "maxPerplexityRatio": 1.25}},
    {"quantization": {"format": "int4_awq", "calibration": {"samples": 512, "maxLength": 512}}},
    {"run": EVERY_RUN_FIELD | {"serviceAccountName": None}},
]


def write_workspace():
    write_model(ROOT / "model", num_key_value_heads=2, **TINY)
    (ROOT / "dit").mkdir()
    dit.write_sources(ROOT / "dit")
    dit.DIFFUSION["vae"]["volume"]["path"] = "dit/vae"
    assert run_build(ROOT, env=stand_in_environment(), **ENGINE)["artifact"]
    for run_id, (namespace, spec) in RUNS.items():
        request = local_request(parse_build(resource(**spec)).spec, ROOT / "workspace", {"models": ROOT})
        request = request.replace(run_id=run_id, namespace=namespace, workspace_uri="pvc://work")
        report, job = prepare(request, lambda _: None)
        if not run_id.startswith("prepared"):
            report = drive(job, Launcher(job.spec.ranks), lambda _: None)
        assert not report.failure, report.failure
        RunFolder(request).write_report(report)
    (ROOT / "specs.json").write_text(json.dumps({run_id: spec for run_id, (_, spec) in RUNS.items()}))


def write_ready_builds():
    """Each with the status that the operator gave it."""
    documents = [each for path in Path("examples").rglob("*.yaml") for each in yaml.safe_load_all(path.read_text())]
    examples = [each["spec"] for each in documents if each and each.get("kind") == "EngineBuild"]
    builds = []
    for spec in (*EDITS, *examples):
        world = World(**spec)
        if spec in examples:
            world.document["spec"] = spec
        world.document["spec"].setdefault("gpu", {}).setdefault("product", GPU_PRODUCT)
        builds.append(world.document | {"status": world.succeed().status.dump()})
    (ROOT / "ready.json").write_text(json.dumps(builds))


def anonymous(member):
    """Leaves out the logs, and the references, which are large."""
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.name.endswith((".log", "/references")) else member


if __name__ == "__main__":
    assert not hasattr(keys, "GATE_REVISION"), "this is not the first release"
    shutil.rmtree(ROOT, ignore_errors=True)
    write_workspace()
    write_ready_builds()
    with tarfile.open(Path(__file__).with_name("stored.tar.xz"), "w:xz", preset=9) as archive:
        for name in sorted(os.listdir(ROOT)):  # noqa: PTH208
            archive.add(ROOT / name, name, filter=anonymous)

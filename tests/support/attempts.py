"""Builds in this process, with real ranks, and what the first release stored."""

import json
import tarfile
from contextlib import nullcontext
from pathlib import Path

from enginebuild_api.resources.build import parse_build
from enginebuild_builder.pipeline.driver import drive
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.system.mpirun import Launcher
from enginebuild_builder.workspace.run_folder import RunFolder
from tests.support.cli import resource

FIRST_RELEASE = Path(__file__).parents[1] / "data/first_release/stored.tar.xz"
TINY = {"num_hidden_layers": 1, "hidden_size": 64, "num_attention_heads": 2, "num_key_value_heads": 2}


def unpack_first_release(folder):
    """The folder becomes the claim `models`, with a workspace in it."""
    with tarfile.open(FIRST_RELEASE) as archive:
        archive.extractall(folder, filter="data")
    for path in folder.glob("workspace/runs/*/job.json"):
        path.write_text(path.read_text().replace("/tmp/stored", str(folder)))
    return folder


def request_in(folder, **spec):
    return local_request(parse_build(resource(**spec)).spec, folder / "workspace", {"models": folder})


def attempt(request, around=None):
    """The report. `around` has, by stage, a context to run its ranks in, and under "start" what to do after prepare."""
    around = around or {}

    class Surrounded(Launcher):
        def run(self, stage, log, show, held=None):
            with around.get(stage.name, nullcontext)():
                return super().run(stage, log, show, held)

    report, job = prepare(request, lambda _: None)
    if job:
        around.get("start", lambda: None)()
        report = drive(job, Surrounded(job.spec.ranks), lambda _: None)
    return RunFolder(request).write_report(report)


def build_in(folder, around=None, **spec):
    return attempt(request_in(folder, **spec), around)


def ran(report):
    """How it ended, and the stages that ran."""
    return report.verdict()[0].value, [stage for stage in report.metrics.stage_seconds if stage != "prepare"]


def lose(folder, name, listing):
    """Removes a file together with its entry in a manifest or a stage's record."""
    (folder / name).unlink()
    record = json.loads(listing.read_text())
    listing.write_text(json.dumps(record | {"files": [file for file in record["files"] if file["path"] != name]}))

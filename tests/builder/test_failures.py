import errno
import sys
from contextlib import redirect_stdout
from types import SimpleNamespace

import pytest

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.stages import Stage
from enginebuild_api.protocol.report import Report, last_progress
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.build import parse_build
from enginebuild_api.resources.results import Progress
from enginebuild_builder.pipeline.failures import failure_from_log, failure_of
from enginebuild_builder.system.mpirun import Launcher
from enginebuild_builder.system.oom import watch_memory
from enginebuild_builder.system.progress import log_progress
from enginebuild_builder.workspace.run_folder import RunFolder
from tests.support.cli import resource


@pytest.mark.parametrize(
    ("error", "reason", "retryable"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "StorageFull", False),
        (MemoryError(), "HostOutOfMemory", False),
        (RuntimeError("CUDA out of memory."), "GPUOutOfMemory", False),
        (OSError(errno.ESTALE, "Stale file handle"), "BuildFailed", True),
        (KeyError("x"), "BuildFailed", False),
        (BuildError(Reason.SOURCE_NOT_FOUND, "", "m", retryable=True), "SourceNotFound", True),
    ],
)
def test_an_exception_is_diagnosed(error, reason, retryable):
    failure = failure_of(error, "convert", 1)
    assert (failure.reason, failure.retryable, failure.stage, failure.rank) == (reason, retryable, "convert", 1)


def test_a_killed_rank_is_out_of_memory_only_on_the_kernels_word(tmp_path):
    program = (
        "import os, time\n"
        "from enginebuild_builder.system.progress import Progress, log_progress\n"
        "log_progress(Progress(stage='convert')); time.sleep(0.5)\n"
        "os.kill(os.getpid(), 9) if os.environ['OMPI_COMM_WORLD_RANK'] == '1' else time.sleep(60)"
    )
    launcher, log, shown = Launcher(2), tmp_path / "convert.log", []
    no_kill = watch_memory(launcher, tmp_path / "oom.log")
    stage = Stage(name="convert", ranks=2, argv=[sys.executable, "-c", program], writes="")
    status = launcher.run(stage, log, shown.append)
    assert Progress(stage="convert") in shown

    preempted = failure_from_log("convert", status, log, "convert.log", no_kill)
    assert (preempted.reason, preempted.retryable, preempted.rank) == ("BuildFailed", True, 1)
    starved = failure_from_log("convert", status, log, "convert.log", lambda: "counts 1 oom_kill event")
    assert (starved.reason, starved.retryable, starved.rank) == ("HostOutOfMemory", False, 1)
    assert "spec.run.resources.limits.memory" in starved.text()


def test_progress_is_one_write_so_that_no_other_output_splits_its_line():
    with redirect_stdout(SimpleNamespace(write=(written := []).append, flush=lambda: None)):
        log_progress(Progress(stage="convert"))
    assert [last_progress(text) for text in written if text.endswith("\n")] == [Progress(stage="convert")]


def test_a_report_loses_the_tokens_that_its_pod_was_given(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "open-sesame")
    request = BuildRequest(run_id="r", spec=parse_build(resource()).spec, workspace=str(tmp_path), workspace_uri="")
    failure = failure_of(ValueError("bad header open-sesame"), "prepare")
    report = RunFolder(request).write_report(
        Report(run_id="r", outcome="Failed", failure=failure, warnings=["open-sesame"])
    )
    for text in (report.encode(), (tmp_path / report.full_report).read_text()):
        assert "bad header" in text
        assert "sesame" not in text

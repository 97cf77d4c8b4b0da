"""What the pods run: `prepare`, `publish` and `refresh` in their Jobs, and `launch` in the MPIJob's launcher."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from enginebuild_api.protocol.report import Report
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_builder.pipeline.driver import drive
from enginebuild_builder.pipeline.failures import failure_of
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.pipeline.publish import publish
from enginebuild_builder.pipeline.refresh import look_up
from enginebuild_builder.system.mpirun import Launcher
from enginebuild_builder.system.process import exit_on_sigterm
from enginebuild_builder.system.progress import log_progress
from enginebuild_builder.workspace.run_folder import RunFolder

HOSTFILE = Path("/etc/mpi/hostfile")


def _launch(request: BuildRequest) -> Report:
    job = RunFolder(request).read_job()
    per_pod = job.spec.ranks_per_pod
    hostfile = HOSTFILE if per_pod < job.spec.ranks else None
    launcher = Launcher(per_pod, hostfile, echo=True, start_timeout_seconds=request.start_timeout_seconds)
    return drive(job, launcher, log_progress)


COMMANDS: dict[str, Callable[[BuildRequest], Report]] = {
    "prepare": lambda request: prepare(request, log_progress)[0],
    "refresh": lambda request: look_up(request, log_progress),
    "launch": _launch,
    "publish": lambda request: publish(request, RunFolder(request).read_report(), log_progress),
}


def main(command: str) -> int:
    exit_on_sigterm()
    request = BuildRequest.from_env(os.environ)
    try:
        report = COMMANDS[command](request)
    except (OSError, ValueError) as error:  # What the pod before this one left cannot be read.
        report = Report(run_id=request.run_id, outcome="Failed", failure=failure_of(error, command))
    report = RunFolder(request).write_report(report)
    found = report.sighting.message if report.sighting else report.outcome
    print(found if report.outcome == "Prepared" else ": ".join(report.verdict()), flush=True)
    Path(os.environ.get("ENGINEBUILD_TERMINATION_LOG", "/dev/termination-log")).write_text(report.encode(), "utf-8")
    return int(report.outcome == "Failed")


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in COMMANDS:
        sys.exit(f"usage: python3 -m enginebuild_builder {'|'.join(COMMANDS)}")
    sys.exit(main(sys.argv[1]))

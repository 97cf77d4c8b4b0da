"""What the pods run: `prepare` in the prepare Job and `launch` in the MPIJob's launcher."""

import os
import sys
from pathlib import Path

from enginebuild_api.report import Report
from enginebuild_api.request import REQUEST_ENV, BuildRequest
from enginebuild_builder.driver import drive
from enginebuild_builder.failures import failure_of
from enginebuild_builder.mpirun import Launcher
from enginebuild_builder.prepare import prepare
from enginebuild_builder.progress import log_progress
from enginebuild_builder.run_folder import RunFolder
from enginebuild_builder.signals import exit_on_sigterm

HOSTFILE = Path("/etc/mpi/hostfile")


def launch(request: BuildRequest) -> Report:
    try:
        job = RunFolder(request).read_job()
    except (OSError, ValueError) as error:
        return Report(run_id=request.run_id, outcome="Failed", failure=failure_of(error, "start"))
    per_pod = job.spec.ranks_per_pod
    return drive(job, Launcher(per_pod, HOSTFILE if per_pod < job.spec.ranks else None, echo=True), log_progress)


def main(command: str) -> int:
    exit_on_sigterm()
    request = BuildRequest.model_validate_json(os.environ[REQUEST_ENV])
    report = prepare(request, log_progress)[0] if command == "prepare" else launch(request)
    report = RunFolder(request).write_report(report)
    print(report.outcome if report.outcome == "Prepared" else ": ".join(report.verdict()), flush=True)
    Path(os.environ.get("ENGINEBUILD_TERMINATION_LOG", "/dev/termination-log")).write_text(report.encode(), "utf-8")
    return int(report.outcome == "Failed")


if __name__ == "__main__":
    if sys.argv[1:] not in (["prepare"], ["launch"]):
        sys.exit("usage: python3 -m enginebuild_builder prepare|launch")
    sys.exit(main(sys.argv[1]))

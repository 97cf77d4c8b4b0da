"""What every stage program does around its work: read the job, report progress, and hand back a result or a failure."""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mpi4py import MPI

from enginebuild_api.job import Job, StageResult
from enginebuild_api.reasons import BuildError, Reason
from enginebuild_api.report import encode_progress
from enginebuild_api.results import Progress
from enginebuild_builder.failures import failure_of
from enginebuild_builder.run_folder import RunFolder


@dataclass(frozen=True)
class Rank:
    stage: str
    job: Job
    comm: MPI.Intracomm

    def progress(
        self, message: str, done: int | None = None, total: int | None = None, unit: str | None = None
    ) -> None:
        """Shows rank 0's progress in the status; does nothing on the other ranks."""
        if self.comm.rank == 0:
            progress = Progress(stage=self.stage, message=message, done=done, total=total, unit=unit)
            print(encode_progress(progress), flush=True)

    def require_world(self) -> None:
        layout, ranks = self.job.spec.parallelism.layout, self.job.spec.ranks
        if self.comm.size != ranks:
            message = f"spec.parallelism: {layout} needs {ranks} ranks, but {self.comm.size} were started."
            raise BuildError(Reason.WORLD_SIZE_MISMATCH, message)


def run_stage(stage: str, work: Callable[[Rank], StageResult]) -> None:
    """Runs `work` on this rank. An exception on any rank ends them all, so that none waits on a collective for ever."""
    comm = MPI.COMM_WORLD
    job = Job.model_validate_json(Path(sys.argv[1]).read_bytes())
    folder = RunFolder(job.request)
    try:
        folder.write_result(stage, comm.rank, work(Rank(stage, job, comm)))
    except Exception as error:
        traceback.print_exc()
        try:
            failure = failure_of(error, stage, comm.rank)
            # The traceback of a BuildError does not show its reason, which `enginebuild diagnose` needs.
            if isinstance(error, BuildError):
                sys.stderr.write(f"{failure.reason}: {failure.message}\n")
            folder.write_failure(failure)
        finally:
            sys.stderr.flush()
            comm.Abort(1)

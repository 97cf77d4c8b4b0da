"""What every stage program does around its work: read the job, report progress, and hand back a result or a failure."""

import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from enginebuild_api.errors import BuildError
from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_api.resources.results import Progress
from enginebuild_builder.pipeline.failures import failure_of
from enginebuild_builder.system.progress import log_progress
from enginebuild_builder.workspace.run_folder import RunFolder

if TYPE_CHECKING:
    from mpi4py import MPI


@dataclass(frozen=True)
class Rank:
    stage: str
    job: Job
    number: int
    count: int
    _world: "MPI.Intracomm | None"

    @property
    def comm(self) -> "MPI.Intracomm":
        assert self._world, "this stage runs without MPI"
        return self._world

    def progress(
        self, message: str, done: int | None = None, total: int | None = None, unit: str | None = None
    ) -> None:
        """Shows rank 0's progress in the status; does nothing on the other ranks."""
        if self.number == 0:
            log_progress(Progress(stage=self.stage, message=message, done=done, total=total, unit=unit))


def run_stage(
    stage: str, work: Callable[[Rank], StageResult], uses_mpi: Callable[[Job], bool] = lambda _: True
) -> None:
    """Runs `work` on this rank. An exception on any rank ends them all, so that none waits on a collective for ever.

    Loading MPI can cost each rank half a second, so ranks that never talk take their numbers from mpirun instead.
    """
    job = Job.model_validate_json(Path(sys.argv[1]).read_bytes())
    if uses_mpi(job) or "OMPI_COMM_WORLD_RANK" not in os.environ:
        from mpi4py import MPI

        comm, number, count = MPI.COMM_WORLD, MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
    else:
        comm, number, count = None, int(os.environ["OMPI_COMM_WORLD_RANK"]), int(os.environ["OMPI_COMM_WORLD_SIZE"])
    folder = RunFolder(job.request)
    try:
        folder.write_result(stage, number, work(Rank(stage, job, number, count, comm)))
    except Exception as error:
        traceback.print_exc()
        try:
            failure = failure_of(error, stage, number)
            # The traceback of a BuildError does not show its reason, which `enginebuild diagnose` needs.
            if isinstance(error, BuildError):
                sys.stderr.write(f"{failure.reason}: {failure.text()}\n")
            folder.write_failure(failure)
        finally:
            sys.stderr.flush()
            if comm:
                comm.Abort(1)
            sys.exit(1)

"""Runs one stage as one MPI job. The driver itself never initialises MPI, so each stage starts clean and frees all."""

import ctypes
import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from enginebuild_api.diagnosis.lines import RANK_TAG
from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.stages import Stage
from enginebuild_api.protocol.report import PROGRESS_PREFIX, last_progress
from enginebuild_api.protocol.request import REQUEST_ENV
from enginebuild_builder.system.machine import find_program, search_path, usable_cores
from enginebuild_builder.system.progress import Show

Process = subprocess.Popen[bytes]

HELD_ENV = "ENGINEBUILD_HELD"
SSH_PORT = 2222
PEER_TIMEOUT_SECONDS = 120
_PR_SET_PDEATHSIG = 1
_MAX_LINE = 1 << 16
# Credentials, and mpi-operator's hostfile, which `--host` replaces.
_WITHHELD = (REQUEST_ENV, "OMPI_MCA_orte_default_hostfile", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "AWS_")
# Right for this pod only, or passed on by mpirun itself.
_NOT_FORWARDED = (
    *("HOSTNAME", "NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "K_MPI_JOB_ROLE", "BASH_FUNC_"),
    *("OMPI_", "PMIX_", "PRTE_"),
)


@dataclass(frozen=True)
class Launcher:
    ranks_per_host: int
    # mpi-operator's list of pods. None runs every rank on this machine.
    hostfile: Path | None = None
    # Also copy the ranks' output to ours, for `kubectl logs`.
    echo: bool = False
    start_timeout_seconds: int = 0

    def workers(self) -> list[str]:
        """The first host is the launcher itself."""
        lines = self.hostfile.read_text().splitlines() if self.hostfile else []
        return [line.split()[0] for line in lines if line.strip()][1:]

    def wait_for_peers(self) -> None:
        """mpirun gives up at the first failure.

        A worker's pod has the start timeout. Once it runs, only DNS can lag, and GPUs do not wait long for that.
        """
        start_by = time.monotonic() + self.start_timeout_seconds + PEER_TIMEOUT_SECONDS
        for host in self.workers():
            answer_by = math.inf
            while error := _unreachable(host):
                now = time.monotonic()
                if answer_by == math.inf and host in self._running_hosts():
                    answer_by = now + PEER_TIMEOUT_SECONDS
                if now > answer_by:
                    message = f"Cannot reach {host} on port {SSH_PORT}: {error}."
                    raise BuildError(Reason.COMMUNICATION_FAILED, "", message, "Check DNS and NetworkPolicies.")
                if now > start_by and answer_by == math.inf:
                    message = f"The pod of {host} has not started in time (spec.run.startTimeoutSeconds)."
                    raise BuildError(Reason.START_TIMEOUT, "", message)
                time.sleep(0.2)

    def _running_hosts(self) -> list[str]:
        """mpi-operator keeps this script to the pods that run, as lines of `echo HOST`."""
        assert self.hostfile
        try:
            return self.hostfile.with_name("discover_hosts.sh").read_text().split()
        except FileNotFoundError:  # The kubelet is replacing the folder's contents.
            return []

    @contextmanager
    def held(self, stage: Stage, folder: Path) -> Iterator[Process]:
        """Starts ranks that load their libraries, and then wait in `wait_for_release` until `run` is given them."""
        with self._started(stage, folder, {HELD_ENV: "1"}) as process:
            yield process

    def run(self, stage: Stage, log: Path, show: Show, held: Process | None = None) -> int:
        """Returns mpirun's exit status. The log's folder is the working directory."""
        with log.open("wb") as log_file, nullcontext(held) if held else self._started(stage, log.parent, {}) as process:
            assert process.stdout
            if process.stdin:
                with suppress(BrokenPipeError), process.stdin:
                    process.stdin.write(b"\n")
            while data := process.stdout.readline(_MAX_LINE):
                line = data.decode(errors="replace")
                if PROGRESS_PREFIX in line and (progress := last_progress(RANK_TAG.sub("", line))):
                    show(progress)
                    continue
                log_file.write(data)
                log_file.flush()
                if self.echo:
                    print(line, end="", flush=True)
            return process.wait()

    @contextmanager
    def _started(self, stage: Stage, folder: Path, settings: dict[str, str]) -> Iterator[Process]:
        """Ranks that still run at the block's end are stopped."""
        environment = self._environment(stage) | settings
        with subprocess.Popen(
            self._command(stage, environment),
            env=environment,
            cwd=folder,
            stdin=subprocess.PIPE if HELD_ENV in settings else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=_end_with_parent if sys.platform == "linux" else None,
        ) as process:
            try:
                yield process
            finally:
                if process.poll() is None and process.stdout:
                    process.terminate()
                    process.stdout.read()

    def _command(self, stage: Stage, environment: dict[str, str]) -> list[str]:
        mpirun = find_program("mpirun")
        if not mpirun:
            message = "mpirun is not on PATH."
            raise BuildError(Reason.BUILD_FAILED, "", message, "Install Open MPI, or this package's `local` extra.")
        command = [mpirun, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(stage.ranks)]
        command.append("--tag-output")  # For the diagnosis and for `enginebuild logs --rank`.
        if self.hostfile:
            # mpirun does not know the hostfile's name for this pod as its own, and would try SSH to reach it.
            hosts = ",".join(f"{host}:{self.ranks_per_host}" for host in (socket.gethostname(), *self.workers()))
            command += ["--host", hosts, "--map-by", "slot"]
            # Ranks started over SSH see neither pod's environment.
            command += [word for name in environment if not name.startswith(_NOT_FORWARDED) for word in ("-x", name)]
        program, *arguments = stage.argv
        return [*command, sys.executable if program == "python3" else find_program(program) or program, *arguments]

    def _environment(self, stage: Stage) -> dict[str, str]:
        ranks_here = min(stage.ranks, self.ranks_per_host) if self.hostfile else stage.ranks
        defaults = {
            "OMP_NUM_THREADS": str(max(1, usable_cores() // ranks_here)),
            "OMPI_MCA_mpi_yield_when_idle": "1",
            # TensorRT-LLM moves tensors with NCCL, so MPI needs only the transports that work in any container.
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,vader,tcp" if self.hostfile else "self,vader",
            "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
            "PRTE_MCA_prte_keep_fqdn_hostnames": "1",
            "TOKENIZERS_PARALLELISM": "false",
        }
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
        fixed = {"PATH": search_path(), "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
        if not os.access(Path.home(), os.W_OK):
            fixed["HOME"] = tempfile.gettempdir()  # Libraries keep their caches there.
        return defaults | inherited | fixed


def wait_for_release() -> None:
    """For rank 0, to which mpirun hands its standard input."""
    if HELD_ENV in os.environ and not sys.stdin.readline():
        raise BuildError(Reason.BUILD_FAILED, "", "The driver has ended.")


def _unreachable(host: str) -> str | None:
    try:
        socket.create_connection((host, SSH_PORT), timeout=5).close()
    except OSError as error:
        return str(error)
    return None


def _end_with_parent() -> None:
    """Ranks must not go on holding GPUs after the driver is killed."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)

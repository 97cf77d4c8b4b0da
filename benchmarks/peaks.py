"""Runs a command, and samples the memory of its processes and of the first GPU meanwhile."""

import math
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile

import psutil

from benchmarks.harness import ROOT

_INTERVAL_SECONDS = 0.1
# Where a sample is slow, sampling takes no more than this share of the time.
_SAMPLING_SHARE = 0.2
_GRACE_SECONDS = 10
_STAGE_PREFIX = "enginebuild_builder.pipeline.stages."
_OWN_TOTALS = re.compile(r"^Rss(?:Anon|Shmem):\s+(\d+) kB", re.MULTILINE)
_MAPPING = re.compile(
    r"^\w+-\w+ (?:\S+ +){3}\d+ *([^\n]*)$.*?^Rss: +(\d+).*?^Anonymous: +(\d+)", re.MULTILINE | re.DOTALL
)
_NOT_FILES = ("[", "/dev/zero", "/dev/shm/", "/memfd:", "/SYSV")


@dataclass
class Peaks:
    """In bytes. `host` is what the processes own, pinned and shared memory too. `resident` adds mapped files."""

    host: int = 0
    resident: int = 0
    gpu: int = 0


@dataclass
class Watched:
    seconds: float = 0.0
    status: int = 0
    stopped: bool = False
    printed: str = ""
    # Standard error, each line after its seconds since the start.
    log: list[str] = field(default_factory=list)
    # By the stage's module that was running. All other time counts under "".
    peaks: dict[str, Peaks] = field(default_factory=dict)


def watch(
    command: Sequence[str | Path],
    gpu: bool,
    env: Mapping[str, str] | None = None,
    timeout: float = math.inf,
    echo: bool = True,
) -> Watched:
    if gpu:
        import pynvml

        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByIndex(0)
    watched, started = Watched(), time.perf_counter()
    with TemporaryFile("w+") as printed:
        streams = {"stdin": subprocess.DEVNULL, "stdout": printed, "stderr": subprocess.PIPE}
        process = psutil.Popen(list(map(str, command)), cwd=ROOT, env=env, **streams)
        reader = threading.Thread(target=_keep_lines, args=(process.stderr, started, watched.log, echo), daemon=True)
        reader.start()
        deadline, signals = started + timeout, [signal.SIGKILL, signal.SIGTERM]
        while process.poll() is None:
            now = time.perf_counter()
            if signals and now > deadline:
                process.send_signal(signals.pop())
                deadline, watched.stopped = deadline + _GRACE_SECONDS, True
            with suppress(psutil.Error, OSError):
                family = [process, *process.children(recursive=True)]
                words = (word for member in family for word in member.cmdline())
                stages = (word.removeprefix(_STAGE_PREFIX) for word in words if word.startswith(_STAGE_PREFIX))
                # Validation's ranks may already wait while convert runs.
                stage = min(stages, default="")
                peaks = watched.peaks.setdefault(stage, Peaks())
                peaks.host = max(peaks.host, sum(_own_bytes(member.pid) for member in family))
                peaks.resident = max(peaks.resident, sum(member.memory_info().rss for member in family))
                if gpu:
                    used = {each.pid: each.usedGpuMemory for each in pynvml.nvmlDeviceGetComputeRunningProcesses(card)}
                    # In a container, the driver numbers processes as the host does.
                    visible = all(map(psutil.pid_exists, used))
                    own = [member.pid for member in family] if visible else used
                    peaks.gpu = max(peaks.gpu, sum(used.get(pid) or 0 for pid in own))
            time.sleep(max(_INTERVAL_SECONDS, (time.perf_counter() - now) / _SAMPLING_SHARE))
        watched.seconds, watched.status = time.perf_counter() - started, process.returncode
        reader.join(_GRACE_SECONDS)
        printed.seek(0)
        watched.printed = printed.read()
    return watched


def own_bytes_of_mappings(smaps: str) -> int:
    """From the text of /proc/PID/smaps. Of a mapped file, only the pages that were copied on a write count."""
    return 1024 * sum(
        int(resident if not path or path.startswith(_NOT_FILES) else copied)
        for path, resident, copied in _MAPPING.findall(smaps)
    )


def _own_bytes(pid: int) -> int:
    if totals := _OWN_TOTALS.findall(Path(f"/proc/{pid}/status").read_text()):
        return 1024 * sum(map(int, totals))
    # gVisor keeps no totals.
    return own_bytes_of_mappings(Path(f"/proc/{pid}/smaps").read_text())


def _keep_lines(stream: Iterable[bytes], started: float, log: list[str], echo: bool) -> None:
    for data in stream:
        # Of a progress bar, only the last state.
        if line := data.decode(errors="replace").rstrip().rpartition("\r")[2]:
            log.append(f"{time.perf_counter() - started:6.1f} {line}")
            if echo:
                print(log[-1], file=sys.stderr, flush=True)

"""Runs a command, and samples the memory of its processes and of the first GPU meanwhile."""

import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile

import psutil

from benchmarks.harness import ROOT

_INTERVAL_SECONDS = 0.1
_STAGE_PREFIX = "enginebuild_builder.pipeline.stages."


@dataclass
class Peaks:
    """In bytes. `host` is what the processes own, and `resident` adds the files that they have mapped."""

    host: int = 0
    resident: int = 0
    gpu: int = 0


@dataclass
class Watched:
    seconds: float = 0.0
    printed: str = ""
    # By the stage's module that was running. All other time counts under "".
    peaks: dict[str, Peaks] = field(default_factory=dict)


def watch(command: Sequence[str | Path], gpu: bool) -> Watched:
    if gpu:
        import pynvml

        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByIndex(0)
    watched, started = Watched(), time.perf_counter()
    with TemporaryFile("w+") as printed:
        process = psutil.Popen(list(map(str, command)), cwd=ROOT, stdout=printed, stdin=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                words = (word for member in family for word in member.cmdline())
                stage = next((word.removeprefix(_STAGE_PREFIX) for word in words if word.startswith(_STAGE_PREFIX)), "")
                memory, peaks = [member.memory_info() for member in family], watched.peaks.setdefault(stage, Peaks())
                peaks.host = max(peaks.host, sum(each.rss - each.shared for each in memory))
                peaks.resident = max(peaks.resident, sum(each.rss for each in memory))
                if gpu:
                    peaks.gpu = max(peaks.gpu, pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2).used)
            time.sleep(_INTERVAL_SECONDS)
        watched.seconds = time.perf_counter() - started
        printed.seek(0)
        watched.printed = printed.read()
    return watched

"""Whether the kernel has killed a process here for memory. A rank's signal 9 alone may be a preemption.

As a program, it prints its pod's count for the driver.
"""

import re
import socket
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from enginebuild_api.planning.stages import Stage
from enginebuild_builder.system.mpirun import Launcher

_CGROUPS = Path("/sys/fs/cgroup")


def watch_memory(launcher: Launcher, log: Path) -> Callable[[], str]:
    """Returns a function that gives the proof of a kill since now, or nothing."""
    before = memory_kills()

    def proof() -> str:
        if (kills := memory_kills() - before) > 0:
            return _kills_text(kills)
        if not (workers := launcher.workers()):
            return ""
        # Under cgroup v1 a worker outlives its rank, and Kubernetes sees nothing. So each pod is asked.
        probe = Stage(name="oom", ranks=1 + len(workers), argv=["python3", "-m", __name__], writes="")
        replace(launcher, ranks_per_host=1, echo=False).run(probe, log, lambda _: None)
        return next((line for line in log.read_text(errors="replace").splitlines() if "oom_kill event" in line), "")

    return proof


def memory_kills() -> int:
    """The count of our own cgroup, or 0 where it cannot be read."""
    try:
        rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return 0
    own = {controllers: path.lstrip("/") for _, controllers, path in rows}
    mount, name = (_CGROUPS / "memory", "memory.oom_control") if "memory" in own else (_CGROUPS, "memory.events")
    # A container may have its own cgroup mounted as the root.
    for folder in (mount / own.get("memory", own.get("", "")), mount):
        try:
            count = re.search(r"^oom_kill (\d+)", (folder / name).read_text(), re.MULTILINE)
        except OSError:
            continue
        return int(count[1]) if count else 0
    return 0


def _kills_text(count: int) -> str:
    return f"The memory cgroup of {socket.gethostname()} counts {count} oom_kill event{'s' * (count > 1)}"


if __name__ == "__main__":
    if kills := memory_kills():
        print(_kills_text(kills), flush=True)

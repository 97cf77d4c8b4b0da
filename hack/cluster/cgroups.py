"""The cluster's cgroups, one in each hierarchy."""

import os
import zlib
from pathlib import Path

from hack.cluster.shell import HOME

MOUNT = Path("/sys/fs/cgroup")
NAME = f"enginebuild-{zlib.crc32(bytes(HOME)):08x}"


def is_unified() -> bool:
    return (MOUNT / "cgroup.controllers").exists()


def hierarchies() -> dict[str, str]:
    """Each version 1 hierarchy's controllers, and this process's cgroup in it."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {controllers: path for _, controllers, path in rows if controllers}


def mount_point(controllers: str) -> Path:
    return MOUNT / controllers.removeprefix("name=")


def parents() -> list[Path]:
    """The caller's own cgroups, so that its limits cover the cluster.

    Version 2 gives no controllers to the children of a cgroup that has processes, so there it is the root.
    """
    if is_unified():
        return [MOUNT]
    found = []
    for controllers, path in hierarchies().items():
        own = mount_point(controllers) / path.lstrip("/")
        # A container may have its own cgroup mounted as the root.
        found.append(own if own.exists() else mount_point(controllers))
    return found


def create(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    if not is_unified():
        # A new cpuset admits no process until it has these.
        for name in ("cpuset.cpus", "cpuset.mems"):
            if (folder / name).exists():
                (folder / name).write_text((folder.parent / name).read_text())


def join(folder: Path) -> None:
    (folder / "cgroup.procs").write_text("0")


def remove(folder: Path) -> bool:
    """Whether it is gone. It stays while a process is in it."""
    try:
        for path, _, _ in os.walk(folder, topdown=False):
            Path(path).rmdir()
    except OSError:
        return False
    return True

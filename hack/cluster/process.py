"""Starts, finds and ends the one process that holds the local cluster."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from hack.cluster import cgroups, tools
from hack.cluster.components import CONFIG, Component
from hack.cluster.credentials import write_credentials
from hack.cluster.init import LOGS, PIDS, PLAN, WANTED
from hack.cluster.shell import HOME, ROOT, STATE, wait_for

ADMIN = "admin"
_RECORD = STATE / "process.json"


def _start_time(pid: int) -> str | None:
    """With its id, this names a process for good. None once the process has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if fields[0] == "Z" else Path("/proc/sys/kernel/random/boot_id").read_text() + fields[19]


def find() -> int | None:
    if not _RECORD.exists():
        return None
    record = json.loads(_RECORD.read_text())
    return int(record["pid"]) if _start_time(record["pid"]) == record["started"] else None


def _plan(components: Sequence[Component]) -> str:
    return json.dumps([asdict(component) for component in components], indent=1)


def runs(components: Sequence[Component]) -> bool:
    """Whether the cluster is running, with exactly these components."""
    return find() is not None and PLAN.read_text() == _plan(components)


def start(components: Sequence[Component]) -> None:
    CONFIG.mkdir(parents=True)
    LOGS.mkdir()
    WANTED.mkdir()
    for component in components:
        if component.at_start:
            start_component(component.name)
        for name, text in component.files.items():
            (CONFIG / name).parent.mkdir(parents=True, exist_ok=True)
            (CONFIG / name).write_text(text)
    identities = {component.name: component.identity for component in components if component.identity}
    write_credentials({ADMIN: (ADMIN, "system:masters"), **identities})
    PLAN.write_text(_plan(components))

    own_cgroups = [str(parent / cgroups.NAME) for parent in cgroups.parents()]
    # None of the caller's proxies or KUBECONFIG, and none of its pipes: the cluster outlives it.
    env = {"PATH": tools.search_path(), "PYTHONPATH": str(ROOT), "ENGINEBUILD_DEV_HOME": str(HOME)}
    with (LOGS / "init.log").open("w") as log:
        pid = subprocess.Popen(
            [sys.executable, "-m", "hack.cluster.init", *own_cgroups],
            env=env,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ).pid
    partial = _RECORD.with_suffix(".partial")
    partial.write_text(json.dumps({"pid": pid, "started": _start_time(pid), "cgroups": own_cgroups}))
    partial.rename(_RECORD)


def is_wanted(component: str) -> bool:
    return (WANTED / component).exists()


def start_component(component: str) -> None:
    (WANTED / component).touch()


def kill_component(component: str) -> None:
    """It stays down until `start_component`."""
    (WANTED / component).unlink(missing_ok=True)
    wait_for(f"{component} to end", lambda: not (PIDS / component).exists())


def stop() -> None:
    """Ends the cluster and deletes its state, or clears up after one that was killed."""
    if pid := find():
        os.kill(pid, signal.SIGKILL)
    if _RECORD.exists():
        folders = [Path(folder) for folder in json.loads(_RECORD.read_text())["cgroups"]]
        wait_for("the cluster's processes to end", lambda: all(map(cgroups.remove, folders)))
    if STATE.exists():
        shutil.rmtree(STATE)

"""The cluster's first process: it makes the namespaces ready, then keeps the components running.

Killing it ends every process, mount and network interface of the cluster.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hack.cluster import cgroups
from hack.cluster.components import CONFIG
from hack.cluster.network import ADDRESS, BRIDGE, SERVICES
from hack.cluster.nodes import NODES
from hack.cluster.shell import STATE, run

PLAN = CONFIG / "components.json"
LOGS = STATE / "logs"
# Each running component's process id, in the cluster's own namespace.
PIDS = STATE / "pids"
# A file for each component that is to run.
WANTED = STATE / "wanted"
# The kubelet sets these for the whole machine unless it finds them set already, so it is shown files in their place.
KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


def enter(own_cgroups: list[str]) -> None:
    for folder in map(Path, own_cgroups):
        cgroups.create(folder)
        cgroups.join(folder)
    namespaces = ["--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork", "--kill-child", "--mount-proc"]
    os.execvp("unshare", ["unshare", *namespaces, sys.executable, "-m", "hack.cluster.init"])


def _mount_cgroups(unified: bool) -> None:
    if unified:
        run("mount", "-t", "cgroup2", "cgroup2", cgroups.MOUNT)
        cgroups.create(cgroups.MOUNT / "init")
        cgroups.join(cgroups.MOUNT / "init")
        controllers = (cgroups.MOUNT / "cgroup.controllers").read_text().split()
        (cgroups.MOUNT / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))
        roots = [cgroups.MOUNT]
    else:
        run("mount", "-t", "tmpfs", "tmpfs", cgroups.MOUNT)
        roots = []
        for names in cgroups.hierarchies():
            roots.append(cgroups.mount_point(names))
            options = f"none,{names}" if names.startswith("name=") else names
            run("mount", "--mkdir", "-t", "cgroup", "-o", options, "cgroup", roots[-1])
    for root in roots:
        for node in NODES:
            cgroups.create(root / node.name)


def _mount() -> None:
    unified = cgroups.is_unified()
    run("mount", "-t", "sysfs", "sysfs", "/sys")
    _mount_cgroups(unified)
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    for folder in ("var/lib", "var/log"):
        (STATE / folder).mkdir(parents=True)
        run("mount", "--bind", STATE / folder, f"/{folder}")
    for name, value in KUBELET_SYSCTLS.items():
        stand_in = Path("/run", name.replace("/", "."))
        stand_in.write_text(f"{value}\n")
        run("mount", "--bind", stand_in, f"/proc/sys/{name}")
    run("mount", "--make-rshared", "/")


def _connect() -> None:
    run("ip", "link", "set", "lo", "up")
    # A bridge with no address of its own takes one of its ports', and changes it as pods come and go.
    run("ip", "link", "add", BRIDGE, "address", "02:00:0a:4d:00:01", "type", "bridge")
    run("ip", "address", "add", f"{ADDRESS}/16", "dev", BRIDGE)
    run("ip", "link", "set", BRIDGE, "up")
    run("ip", "route", "add", SERVICES, "dev", BRIDGE)
    for setting in ("ipv4/ip_forward", "bridge/bridge-nf-call-iptables"):
        if (path := Path("/proc/sys/net", setting)).exists():
            path.write_text("1")


def _supervise(components: dict[str, list[str]]) -> None:
    """Keeps the wanted components running and kills the others. Reaps the orphans that a first process inherits."""
    running: dict[str, subprocess.Popen[bytes]] = {}
    PIDS.mkdir()
    while True:
        for name, argv in components.items():
            wanted = (WANTED / name).exists()
            if wanted and name not in running:
                with (LOGS / f"{name}.log").open("a") as log:
                    running[name] = subprocess.Popen(argv, stdout=log, stderr=log)
                (PIDS / name).write_text(str(running[name].pid))
            elif not wanted and name in running:
                os.kill(running[name].pid, signal.SIGKILL)
        time.sleep(0.5)
        for pid, status in _reap():
            for name in [name for name, process in running.items() if process.pid == pid]:
                process = running.pop(name)
                process.returncode = os.waitstatus_to_exitcode(status)
                (PIDS / name).unlink()
                print(f"{name} exited with {process.returncode}", flush=True)


def _reap() -> Iterator[tuple[int, int]]:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            yield ended


def main() -> None:
    os.chdir("/")
    _mount()
    _connect()
    _supervise({component["name"]: component["argv"] for component in json.loads(PLAN.read_text())})


if __name__ == "__main__":
    if os.getpid() == 1:
        main()
    else:
        enter(sys.argv[1:])

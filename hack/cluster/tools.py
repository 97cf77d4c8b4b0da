"""Installs the cluster's programs, once: from conda-forge, from Debian, and from Go modules."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from filelock import FileLock

from hack.cluster import cgroups, shell
from hack.cluster.shell import CACHE, ROOT, ClusterError, doing, run

# The Debian package of each program.
HOST_PROGRAMS = {
    "buildah": "buildah",
    "debootstrap": "debootstrap",
    "ip": "iproute2",
    "iptables": "iptables",
    "nsenter": "util-linux",
}
# Compiled, because Debian's is older than 2.2, the first that mounts a subPath of an image volume.
CONTAINERD_VERSION = "v2.2.10"


def why_unavailable() -> str | None:
    """Why this machine cannot host the cluster, if it cannot."""
    if sys.platform != "linux":
        return "it needs Linux"
    if os.geteuid() != 0:
        return "it needs root"
    if not shutil.which("apt-get"):
        return "it needs Debian's or Ubuntu's packages"
    if not (shutil.which("unshare") and _succeeds("unshare", "--net", "--mount", "--pid", "--fork", "true")):
        return "it needs to create namespaces, which this machine forbids"
    if not all(os.access(folder, os.W_OK) for folder in cgroups.parents()):
        return "it needs writable cgroups"
    return None


def _succeeds(*argv: str) -> bool:
    return subprocess.run(argv, capture_output=True).returncode == 0


def cached_folder(name: str, fill: Callable[[Path], object]) -> Path:
    """A folder that appears only when complete, so an interrupted install starts again."""
    folder = CACHE / name
    with FileLock(CACHE / f"{name}.lock"):
        if not folder.exists():
            with doing(f"installing {name}"), tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                partial = Path(scratch, name)
                partial.mkdir()
                fill(partial)
                partial.rename(folder)
    return folder


@cache
def conda_prefix(name: str) -> Path:
    """The environment of hack/env/NAME.conda.txt."""
    script = 'set -e; root=$1; source "$root/hack/env/install.sh"; ensure_base "$2"; base_of "$2"'
    done = subprocess.run(["bash", "-c", script, "bash", ROOT, name], stdout=subprocess.PIPE, stderr=shell.notices)
    if done.returncode:
        raise ClusterError(f"could not install hack/env/{name}.conda.txt")
    return Path(os.fsdecode(done.stdout).strip())


def _apt(*arguments: str, cwd: Path | None = None) -> None:
    """apt fails rather than wait for another apt, and tests run side by side."""
    with FileLock(CACHE / "apt.lock"):
        _update_apt()
        run("apt-get", *arguments, cwd=cwd, env={"DEBIAN_FRONTEND": "noninteractive"})


@cache
def _update_apt() -> None:
    # A third party's broken source fails the update, though Debian's own lists arrived.
    _succeeds("apt-get", "update")


def install_host_programs(programs: Mapping[str, str] = HOST_PROGRAMS) -> None:
    if missing := [package for program, package in programs.items() if not shutil.which(program)]:
        with doing(f"installing Debian's {', '.join(missing)}"):
            _apt("install", "--yes", "--no-install-recommends", *missing)


def unpacked(*packages: str) -> Path:
    """A folder with the files of these Debian packages."""

    def unpack(folder: Path) -> None:
        _apt("download", *packages, cwd=folder)
        for package in list(folder.glob("*.deb")):
            run("dpkg-deb", "--extract", package, folder)
            package.unlink()

    return cached_folder("+".join(packages), unpack)


def search_path() -> str:
    """A PATH with the cluster's programs first."""
    folders = (conda_prefix("cluster") / "bin", _containerd(), registry_program().parent)
    return ":".join([*map(str, folders), "/usr/sbin:/usr/bin:/sbin:/bin"])


def registry_program() -> Path:
    """Unpacked and not installed, because installing it would start a service on the machine."""
    return unpacked("docker-registry") / "usr/bin/docker-registry"


def _containerd() -> Path:
    def install(folder: Path) -> None:
        names = ("containerd", "containerd-shim-runc-v2", "ctr")
        commands = [f"github.com/containerd/containerd/v2/cmd/{name}@{CONTAINERD_VERSION}" for name in names]
        options = ["-tags=no_btrfs,no_devmapper,no_tracing,no_zfs", "-ldflags=-s -w"]
        run(_go(), "install", *options, *commands, env={"GOBIN": str(folder), "CGO_ENABLED": "0"}, cwd=folder)

    return cached_folder(f"containerd-{CONTAINERD_VERSION}", install)


def _go() -> str | Path:
    return shutil.which("go") or conda_prefix("go") / "bin/go"


def go_program(module: str, version: str, command: str, manifests: str) -> Path:
    """A folder with the module's command, and manifests.yaml rendered from one of its kustomize folders."""

    def install(folder: Path) -> None:
        go = _go()
        run(go, "install", f"{module}/{command}@{version}", env={"GOBIN": str(folder)}, cwd=folder)
        source = json.loads(run(go, "mod", "download", "-json", f"{module}@{version}", cwd=folder))["Dir"]
        (folder / "manifests.yaml").write_text(run("kubectl", "kustomize", Path(source, manifests)))

    return cached_folder(f"{Path(command).name}-{version}", install)

"""Builds the project's Dockerfiles and pushes the images."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hack.cluster import tools
from hack.cluster.network import ADDRESS
from hack.cluster.shell import CACHE, ROOT, ClusterError, doing, run

SUITE = "bookworm"
BASE = f"localhost/enginebuild-base:{SUITE}"
# The program's mounts end with it, even if it is killed.
PRIVATE_MOUNTS = ("unshare", "--mount")
BUILDAH = (
    *PRIVATE_MOUNTS,
    "buildah",
    f"--root={CACHE}/buildah",
    f"--runroot={CACHE}/buildah-run",
    "--storage-driver=overlay",
)
# buildah's default limits are higher than a restricted root may set.
LIMITS = ("--ulimit=nofile=8192:8192", "--ulimit=nproc=8192:8192")


@dataclass(frozen=True)
class Image:
    name: str
    dockerfile: str
    # What the Dockerfile copies.
    inputs: tuple[str, ...]

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for top in (ROOT / name for name in (self.dockerfile, *self.inputs)):
            for path in sorted([top, *top.rglob("*")]):
                if path.is_file() and "__pycache__" not in path.parts:
                    digest.update(f"{path.relative_to(ROOT)}\0{path.stat().st_size}\0".encode() + path.read_bytes())
        return digest.hexdigest()[:16]


OPERATOR = Image(
    "enginebuild-operator",
    "operator/Dockerfile",
    ("api/enginebuild_api", "operator/enginebuild_operator", "hack/env/operator.txt"),
)
CPU_BUILDER = Image(
    "enginebuild-builder-cpu",
    "builder_image/Dockerfile",
    (
        "api/enginebuild_api",
        "builder_image/any_uid",
        "builder_image/enginebuild_builder",
        "builder_image/ssh",
        "cli/enginebuild_cli",
        "hack/env/builder.conda.txt",
        "hack/env/builder.txt",
        "pyproject.toml",
    ),
)


def ensure_base() -> None:
    """A Debian made by debootstrap, so that no public registry is needed. It is also every pod's sandbox."""
    tools.install_host_programs()
    CACHE.mkdir(parents=True, exist_ok=True)
    if BASE in run(*BUILDAH, "images", "--format={{.Name}}:{{.Tag}}").split():
        return
    with doing("building the base image with debootstrap"), tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        folder = Path(scratch, "debian")
        run(*PRIVATE_MOUNTS, "debootstrap", "--variant=minbase", SUITE, folder)
        for unneeded in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"):
            shutil.rmtree(folder / unneeded)
        shutil.copy(tools.conda_prefix("cluster") / "bin/micromamba", folder / "usr/bin")
        run("tar", "--create", f"--file={folder}.tar", f"--directory={folder}", ".")
        container = run(*BUILDAH, "from", "scratch").strip()
        run(*BUILDAH, "add", container, f"{folder}.tar", "/")
    run(*BUILDAH, "config", '--cmd=["/bin/sleep", "infinity"]', container)
    run(*BUILDAH, "commit", "--rm", container, BASE)


def _build_arguments(dockerfile: str | Path, tag: str, context: Path = ROOT) -> list[str]:
    bundle = os.environ.get("SSL_CERT_FILE")
    secret = [f"--secret=id=ca,src={bundle}"] if bundle else []
    return [*secret, f"--file={ROOT / dockerfile}", f"--tag={tag}", str(context)]


def _build_with_buildah(image: Image) -> str:
    ensure_base()
    # Earlier builds leave working containers behind.
    run(*BUILDAH, "rm", "--all")
    return build_on(BASE, image.dockerfile, f"localhost/{image.name}")


def build_on(base: str, dockerfile: str | Path, tag: str, context: Path = ROOT) -> str:
    run(
        *BUILDAH,
        "build",
        "--layers",
        "--pull-never",
        "--isolation=chroot",
        *LIMITS,
        f"--build-arg=BASE_IMAGE={base}",
        f"--build-arg=MICROMAMBA_IMAGE={BASE}",
        *_build_arguments(dockerfile, tag, context),
    )
    return tag


def push(tag: str, destination: str, via: Sequence[str] = ()) -> str:
    """Pushes from buildah's store, and returns the digest. Only the local cluster's registry goes without TLS."""
    host = destination.split("/")[0].split(":")[0]
    with tempfile.NamedTemporaryFile("r") as digest:
        options = [
            "--compression-format=gzip",
            "--compression-level=1",
            f"--tls-verify={host != ADDRESS}",
            f"--digestfile={digest.name}",
        ]
        run(*via, *BUILDAH, "push", *options, tag, f"docker://{destination}")
        return Path(digest.name).read_text().strip()


def publish(image: Image, registry: str, via: Sequence[str] = ()) -> str:
    """Brings the registry's copy up to date with the checkout, and returns its reference by digest.

    `via` prefixes the commands that must reach the registry.
    """
    repository = f"{registry}/{image.name}"
    destination = f"{repository}:{image.fingerprint()}"
    with doing(f"building {image.name}"):
        if not tools.why_unavailable():
            return f"{repository}@{push(_build_with_buildah(image), destination, via)}"
        if not shutil.which("docker"):
            raise ClusterError("building the images needs docker, or root on Debian or Ubuntu")
        run("docker", "build", *_build_arguments(image.dockerfile, destination))
        run("docker", "push", destination)
    references: list[str] = json.loads(run("docker", "inspect", "--format={{json .RepoDigests}}", destination))
    return next(reference for reference in references if reference.startswith(f"{repository}@"))

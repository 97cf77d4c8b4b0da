"""Dockerfile.gpu, built by buildah on a small base whose libraries only a shell's start-up file names."""

import shutil
import subprocess

import pytest

from hack.cluster import images
from hack.cluster.shell import ROOT, ClusterError, run
from tests.stand_in import FOLDER

pytestmark = [pytest.mark.cluster, pytest.mark.full]

DOCKERFILE, TAG = "builder_image/Dockerfile.gpu", "localhost/enginebuild-builder-gpu-test"
LOAD_CUDA = """
import subprocess, sys
from enginebuild_builder.system.cuda_compat import enable_forward_compatibility
enable_forward_compatibility()
sys.exit(subprocess.call([sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"]))
"""


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    images.ensure_base()
    context = shutil.copytree(FOLDER / "image", tmp_path_factory.mktemp("base") / "context")
    shutil.copy(ROOT / "pyproject.toml", context)
    return images.build_on(images.BASE, context / "Dockerfile", "localhost/enginebuild-tensorrt-stand-in", context)


@pytest.fixture(scope="module")
def image(base):
    return images.build_on(base, DOCKERFILE, TAG)


def run_in(image, *command, variables=()):
    container = run(*images.BUILDAH, "from", "--pull-never", *images.LIMITS, image).strip()
    try:
        options = ["--isolation=chroot", *(f"--env={variable}" for variable in variables)]
        return subprocess.run(
            [*images.BUILDAH, "run", *options, container, "--", *command], capture_output=True, text=True
        )
    finally:
        run(*images.BUILDAH, "rm", container)


def test_the_base_finds_its_library_only_through_a_shell(base):
    assert "libnvinfer.so.10: cannot open" in run_in(base, "python3", "-c", "import tensorrt").stderr
    assert run_in(base, "bash", "-c", "python3 -c 'import tensorrt'").returncode == 0


def test_the_builder_finds_it_with_no_shell_and_no_environment(image):
    """A worker's ranks start under sshd, which passes on none of the image's."""
    done = run_in(image, "env", "--ignore-environment", "/usr/bin/python3", "-c", "import tensorrt")
    assert done.returncode == 0, done.stderr


def test_the_compatibility_library_is_used_only_where_it_serves_the_driver(image):
    done = run_in(image, "python3", "-c", LOAD_CUDA, variables=["OLD_DRIVER=1"])
    assert done.returncode == 0, done.stderr
    assert "libcuda.so.1: cannot open" in run_in(image, "python3", "-c", LOAD_CUDA).stderr


def test_a_base_on_which_the_library_does_not_load_fails_the_image_s_build(base, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {base}\nRUN rm /usr/local/tensorrt/lib/libnvinfer.so.10\n")
    broken = images.build_on(base, tmp_path / "Dockerfile", f"{TAG}-broken")
    with pytest.raises(ClusterError, match=r"libnvinfer\.so\.10: cannot open"):
        images.build_on(broken, DOCKERFILE, f"{TAG}-broken")

"""A first run says what it is doing, also when its output is no terminal."""

import os
import subprocess
import sys

from hack.cluster.shell import ROOT

SLOW_TEST = """
import time

from hack.cluster.shell import doing


def test_that_installs_something():
    with doing("installing something", interval=0.05):
        time.sleep(1)
"""


def test_an_install_is_announced_once(tmp_path):
    script = (
        'source hack/env/install.sh; for _ in 1 2; do step "a tool" "$ENGINEBUILD_DEV_HOME/stamp" 1 echo noise; done'
    )
    environment = os.environ | {"ENGINEBUILD_DEV_HOME": str(tmp_path)}
    done = subprocess.run(["bash", "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("", "dev: installing a tool\n")


def test_a_slow_step_in_a_pytest_worker_is_not_captured(tmp_path):
    (tmp_path / "test_slow.py").write_text(SLOW_TEST)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--numprocesses=1", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "installing something\n" in done.stderr
    assert "still installing something (" in done.stderr

import json
import subprocess

import pytest


@pytest.mark.full
def test_the_benchmark_runs_at_a_tiny_size_and_leaves_nothing(tmp_path, pytestconfig):
    options = ["--tiny", "--case", "fp8", "--modelopt", "--folder", tmp_path, "-o", "json"]
    printed = subprocess.check_output([pytestconfig.rootpath / "dev", "bench", "quantize", *options])
    ours, peer = json.loads(printed)["results"]
    assert (ours["name"], ours["ready"], peer["name"]) == ("fp8", True, "modelopt fp8")
    assert all(0 < peaks["host"] < peaks["resident"] for peaks in ours["peakBytes"].values())
    assert not list(tmp_path.iterdir())

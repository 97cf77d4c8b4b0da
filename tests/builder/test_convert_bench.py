import json
import subprocess


def test_the_benchmark_runs_at_a_tiny_size_and_leaves_nothing(tmp_path, pytestconfig):
    options = ["--tiny", "--layers", "2", "--cast", "--repeats", "1", "--folder", tmp_path, "-o", "json"]
    printed = subprocess.check_output([pytestconfig.rootpath / "dev", "bench", "convert", *options])
    ours, copy = json.loads(printed)["results"]
    assert (ours["name"], copy["name"]) == ("enginebuild", "cp")
    assert len(ours["seconds"]["runs"]) == len(copy["oursOverThis"]["runs"]) == 1
    # The peak is each command's own, not the harness's.
    assert 0 < copy["peakRssMiB"] < ours["peakRssMiB"] <= 512
    assert not list(tmp_path.iterdir())

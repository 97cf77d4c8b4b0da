import pytest

from tests.support.bench import bench


@pytest.mark.full
def test_the_benchmark_runs_at_a_tiny_size_and_leaves_nothing(tmp_path):
    ours, peer = bench("quantize", "--tiny", "--case", "fp8", "--modelopt", folder=tmp_path)["results"]
    assert (ours["name"], ours["ready"], peer["name"]) == ("fp8", True, "modelopt fp8")
    assert all(0 < peaks["host"] < peaks["resident"] for peaks in ours["peakBytes"].values())

"""The benchmarks of the local cluster, at their smallest. Each fails by itself if a build ends wrongly."""

import pytest

from tests.support.bench import bench

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("local_cluster")]


def test_latency_and_a_cache_hit_that_reads_no_weights():
    report = bench("latency", "--tiny", "--layers", "8", "--repeats", "1")
    names = [result["name"] for result in report["results"]]
    assert names == ["enginebuild", "bare MPIJob", "enginebuild, cache hit", "bare Job"]
    [read] = [target for target in report["targets"] if target["unit"] == "MiB"]
    assert read["met"]


@pytest.mark.full
def test_failover():
    results = bench("failover", "--repeats", "1")["results"]
    assert len(results["oursSecondsToFirstWrite"]) == len(results["mpiOperatorSecondsToLease"]) == 1


@pytest.mark.full
def test_soak():
    results = bench("soak", "--builds", "10")["results"]
    assert results["faults"]["leader killed"] >= 1
    assert sum(results["endings"].values()) == 10

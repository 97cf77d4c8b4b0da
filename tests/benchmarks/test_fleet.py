import pytest

from tests.support.bench import bench


@pytest.mark.full
def test_both_operators_leave_the_same_jobs_and_statuses(tmp_path):
    report = bench("fleet", "--tiny", "--repeats", "1", folder=tmp_path)
    details, same = report["details"], {"PATCH enginebuilds/status 200": 3, "POST jobs 201": 3}
    assert details["writes"] == {"enginebuild": same | {"POST events 201": 3}, "kopf": same}
    assert details["large"]["restart"]["otherStatusesWritten"] == 0
    preparing, finished = (details["lifetime"][f"bytesPer{state}Build"] for state in ("Preparing", "Finished"))
    assert all(0 < preparing[figure] < finished[figure] for figure in ("cache", "metrics", "etcdEngineBuild"))
    assert len(report["targets"]) == 6


@pytest.mark.full
def test_each_refreshing_build_starts_one_look_up(tmp_path):
    report = bench("refresh", "--tiny", folder=tmp_path)
    assert ([each["builds"] for each in report["details"].values()], len(report["targets"])) == ([50] * 3, 2)

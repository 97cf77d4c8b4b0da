from tests.support.bench import bench


def test_good_builds_pass_and_their_damaged_copies_do_not():
    report = bench("gate", "--tiny")
    assert (report["goodBuilds"], report["refused"], report["misses"]) == (2, [], [])
    assert report["faults"]["all"]["caught"] == report["faults"]["all"]["made"] == 4

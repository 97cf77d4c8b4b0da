"""The converter's benchmarks at a tiny size. Each checks its own outputs, and fails if they are wrong."""

import pytest

from benchmarks.convert_check import check_shards
from benchmarks.convert_stage import write_job
from benchmarks.models import write_llama
from enginebuild_api.hardware.layout import Layout
from tests.support.bench import bench
from tests.support.convert import convert


@pytest.mark.parametrize("command", [["convert", "--cast"], ["run"]], ids=lambda command: command[0])
def test_beside_cp(tmp_path, command):
    report = bench(*command, "--tiny", "--layers", "2", "--repeats", "1", folder=tmp_path)
    ours, copy = report["results"]
    assert (ours["name"], copy["name"]) == ("enginebuild", "cp")
    assert len(ours["seconds"]["runs"]) == len(copy["oursOverThis"]["runs"]) == 1
    # The peak is each command's own, not the harness's.
    assert 0 < copy["peakRssMiB"] < ours["peakRssMiB"] <= 512
    time, memory = report["targets"]
    assert (time["measured"], memory["measured"]["median"]) == (copy["oursOverThis"], ours["peakRssMiB"])
    assert (time["met"], memory["met"]) == (time["measured"]["median"] <= time["limit"], True)


def test_linearity(tmp_path):
    report = bench("linearity", "--tiny", "--repeats", "1", folder=tmp_path)
    sizes = report["settings"]["bytes"]
    assert sizes["10x"] == pytest.approx(10 * sizes["1x"], rel=0.01)
    assert len(report["results"]) == 8
    assert len({target["name"] for target in report["targets"]}) == 6


def test_the_check_notices_one_wrong_byte(tmp_path):
    source = write_llama(tmp_path / "source", 1, tiny=True)
    job = write_job(source, tmp_path, "bfloat16", parallelism={"tensor": 2})
    folder = convert(source, tmp_path / "converted", Layout(2), "bfloat16")
    check_shards(job, folder)
    data = bytearray((folder / "rank1.safetensors").read_bytes())
    data[-1] ^= 1
    (folder / "rank1.safetensors").write_bytes(data)
    with pytest.raises(RuntimeError, match=r"lm_head\.weight in .* is not the source's"):
        check_shards(job, folder)

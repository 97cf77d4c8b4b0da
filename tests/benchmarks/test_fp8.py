import numpy as np
import pytest
from safetensors.numpy import save_file

from benchmarks.llama_8b import largest_scale_difference
from tests.support.bench import bench


@pytest.mark.full
def test_the_benchmark_runs_at_a_tiny_size_and_leaves_nothing(tmp_path):
    report = bench("fp8", "--tiny", "--repeats", "1", folder=tmp_path)
    assert [result["name"] for result in report["results"]] == ["enginebuild", "modelopt"]
    assert [target["limit"] for target in report["targets"]] == [0.667]
    assert len(report["details"]["secondsPerLayer"]["runs"]) == 1


def checkpoint(folder, **changes):
    folder.mkdir()
    values = {"weight": 3, "weight_scale": 2, "input_scale": 1} | changes
    save_file({f"up.{name}": np.array(each, np.float32) for name, each in values.items()}, folder / "model.safetensors")
    return folder


def test_an_inputs_scale_may_differ_by_rounding(tmp_path):
    ours, theirs = checkpoint(tmp_path / "ours", input_scale=1 + 2**-7), checkpoint(tmp_path / "theirs")
    assert largest_scale_difference(ours, theirs) == 2**-7


@pytest.mark.parametrize(
    "change", [{"input_scale": 1.05}, {"input_scale": np.nan}, {"weight_scale": 2.001}, {"weight": 4}, {"bias": 0}]
)
def test_any_other_difference_is_refused(tmp_path, change):
    with pytest.raises(RuntimeError, match="ModelOpt's"):
        largest_scale_difference(checkpoint(tmp_path / "ours", **change), checkpoint(tmp_path / "theirs"))

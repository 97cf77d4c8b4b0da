import pytest

from tests.support.bench import bench


@pytest.mark.full
def test_both_kinds_of_checkpoint_get_the_figures_of_transformers(tmp_path):
    report = bench("validate", "--tiny", "--repeats", "1", folder=tmp_path)
    *ours, peer = report["results"]
    assert [result["name"] for result in ours] == ["TensorRTCheckpoint", "PyTorchCheckpoint"]
    for result, target in zip(ours, report["targets"], strict=True):
        assert result["name"] in target["name"]
        assert target["measured"]["median"] == pytest.approx(
            result["seconds"]["median"] / peer["seconds"]["median"], abs=0.01
        )

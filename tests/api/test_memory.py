import pytest

from enginebuild_api.planning.memory import estimate_memory, source_bytes
from tests.support.preflight import facts_of, spec_of


def test_the_ranks_of_a_pytorch_checkpoint_share_its_weights():
    shape, fields = facts_of("Llama-3.1-70B").shape, {"output": "PyTorchCheckpoint", "quantization": {"format": "fp8"}}
    one, eight = (estimate_memory(spec_of(**fields, parallelism={"tensor": ranks}), shape) for ranks in (1, 8))
    assert eight.weights_bytes == pytest.approx(one.weights_bytes / 8, rel=0.01)
    assert eight.disk_bytes == one.disk_bytes
    # The pod requests this. A copy of the artifact for each rank would be four times the source.
    assert eight.host_bytes < 1.25 * source_bytes(shape)

"""Which layers of a streamed shard are read again."""

import pytest
import torch

from enginebuild_builder.modeling.device import spare_memory
from enginebuild_builder.modeling.reference.streaming import StreamedLayers

MODULES = [f"transformer.layers.{number}.mlp.fc" for number in range(12)]
LAYER_BYTES = 1024


def read_again(layers):
    """The numbers of the layers that two passes got different copies of."""
    first, second = ([layers.with_module(module)[f"{module}.weight"] for module in MODULES] for _ in range(2))
    assert [int(each[0, 0]) for each in second] == list(range(len(MODULES)))
    return [number for number in range(len(MODULES)) if first[number] is not second[number]]


@pytest.mark.parametrize(("room", "kept"), [(0, 0), (LAYER_BYTES - 1, 0), (11 * LAYER_BYTES - 1, 10), (1 << 30, 12)])
def test_as_many_layers_as_fit_are_kept_and_only_meanwhile(room, kept):
    tensors = {f"{module}.weight": torch.full((16, 16), float(number)) for number, module in enumerate(MODULES)}
    layers = StreamedLayers(tensors, torch.device("cpu"))
    with layers.keeping(room):
        assert read_again(layers) == list(range(kept, 12))
    assert read_again(layers) == list(range(12))


def test_a_cpu_has_none_to_spare():
    assert spare_memory(torch.device("cpu")) == 0

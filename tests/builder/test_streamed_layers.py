"""Which layers of a streamed shard are read again."""

import pytest
import torch
from safetensors.torch import save_file

from enginebuild_builder.checkpoint.header import read_header
from enginebuild_builder.checkpoint.mapped import map_tensors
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


@pytest.mark.parametrize("ways", [1, 2, 8])
def test_a_ranks_columns_take_no_more_than_the_room(tmp_path, ways):
    whole = {f"{module}.weight": torch.zeros(256, 1024) for module in MODULES}
    save_file(whole, path := tmp_path / "model.safetensors")
    columns = {name: each[:, : 1024 // ways] for name, each in map_tensors(read_header(path)).items()}
    layers, room = StreamedLayers(columns, torch.device("cpu")), 5 << 20
    with layers.keeping(room):
        first, second = ([layers.with_module(module)[f"{module}.weight"] for module in MODULES] for _ in range(2))
    kept = sum(each.untyped_storage().nbytes() for each, again in zip(first, second, strict=True) if each is again)
    assert room - (1 << 20) < kept <= room


@pytest.mark.parametrize(
    ("free", "fraction", "needed", "spare"),
    [(70, 1.0, 1, 5), (70, 1.0, 7, 0), (5, 1.0, 1, 2), (70, 0.125, 2, 2)],
    ids=["below the peak", "all is needed", "a full GPU", "a limit"],
)
def test_what_a_gpu_of_80_can_spare_that_holds_4_and_has_held_10(monkeypatch, free, fraction, needed, spare):
    readings = {"mem_get_info": (free, 80), "memory_allocated": 4, "max_memory_allocated": 10}
    for name, value in (readings | {"get_per_process_memory_fraction": fraction}).items():
        monkeypatch.setattr(torch.cuda, name, lambda _, value=value: value)
    assert spare_memory(torch.device("cuda", 0), needed) == spare


def test_a_cpu_has_none_to_spare():
    assert spare_memory(torch.device("cpu"), 0) == 0

from hypothesis import given
from hypothesis import strategies as st

from enginebuild_api.hardware.layout import Layout, Place

LAYOUTS = st.builds(Layout, st.integers(1, 8), st.integers(1, 8), st.integers(1, 4))


def test_context_varies_fastest_and_pipeline_slowest():
    layout = Layout(tensor=3, pipeline=2, context=2)
    assert [layout.place_of(rank) for rank in (1, 2, 6)] == [Place(0, 0, 1), Place(0, 1, 0), Place(1, 0, 0)]


def test_names():
    assert [str(Layout()), str(Layout(3, 2)), str(Layout(context=2))] == ["TP1", "TP3 x PP2", "CP2"]


@given(LAYOUTS)
def test_every_rank_has_its_own_place_and_every_shard_one_writer(layout):
    ranks = list(range(layout.world))
    assert [layout.rank_at(layout.place_of(rank)) for rank in ranks] == ranks
    writers = [rank for rank in ranks if layout.place_of(rank).context == 0]
    assert [layout.shard_of(rank) for rank in writers] == list(range(layout.shards))


@given(LAYOUTS, st.integers(8, 130))
def test_stages_cover_the_layers_with_the_longer_ones_first(layout, layers):
    stages = [layout.layers_of(stage, layers) for stage in range(layout.pipeline)]
    assert [layer for stage in stages for layer in stage] == list(range(layers))
    sizes = [len(stage) for stage in stages]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] - sizes[-1] <= 1

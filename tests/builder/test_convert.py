import errno
import hashlib
import resource
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.hardware.layout import Layout
from enginebuild_api.models.shape import read_shape
from enginebuild_builder.checkpoint.cast import cast
from enginebuild_builder.checkpoint.rank_layout import Rows, TensorPlan, plan_weights
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.checkpoint.writer import write_tensors
from enginebuild_builder.convert.rank_files import read_planned
from enginebuild_builder.system.write_back import write_hashed
from tests.support.convert import convert, shape_in
from tests.support.models import model_config, read_weights, write_model

DTYPES = st.sampled_from(["float16", "bfloat16", "float32"])


@st.composite
def models_and_layouts(draw):
    tensor, layers = draw(st.integers(1, 6)), draw(st.integers(1, 5))
    kv_heads = draw(st.sampled_from([kv for kv in range(1, 13) if kv % tensor == 0 or tensor % kv == 0]))
    model = {
        "family": draw(st.sampled_from(["llama", "mistral", "qwen2"])),
        "dtype": draw(DTYPES),
        "files": draw(st.integers(1, 3)),
        "num_hidden_layers": layers,
        "num_attention_heads": max(tensor, kv_heads) * draw(st.integers(1, 2)),
        "num_key_value_heads": kv_heads,
        "head_dim": 2 * draw(st.integers(1, 3)),
        "hidden_size": draw(st.integers(1, 9)),
        "intermediate_size": tensor * draw(st.integers(1, 3)),
        "vocab_size": draw(st.integers(1, 20)),
        **{key: draw(st.booleans()) for key in ("tie_word_embeddings", "attention_bias", "mlp_bias")},
    }
    return model, Layout(tensor, draw(st.integers(1, layers)), draw(st.integers(1, 2)))


def same_on_all(pieces):
    assert all(np.array_equal(piece, pieces[0]) for piece in pieces)
    return pieces[0]


def unfuse(pieces, shape):
    """Gathers Q, K and V by asking, for each query head, which K and V its rank gives it."""
    local_heads = shape.heads // len(pieces)
    queries, keys, values = [], [], []
    for piece in pieces:
        heads = np.split(piece, len(piece) // shape.head_size)
        local_kv = (len(heads) - local_heads) // 2
        for head in range(local_heads):
            kv = local_heads + head * local_kv // local_heads
            queries.append(heads[head])
            keys.append(heads[kv])
            values.append(heads[kv + local_kv])
    group = shape.heads // shape.kv_heads
    keys, values = (
        [same_on_all(all_[at : at + group]) for at in range(0, shape.heads, group)] for all_ in (keys, values)
    )
    return dict(zip("qkv", map(np.concatenate, (queries, keys, values)), strict=True))


def gather_layer(module, kind, pieces, shape):
    if module == "attention.qkv":
        return {f"self_attn.{letter}_proj": array for letter, array in unfuse(pieces, shape).items()}
    by_rows = {"mlp.fc": "mlp.gate_proj", "mlp.gate": "mlp.up_proj"}
    by_columns = {"attention.dense": "self_attn.o_proj", "mlp.proj": "mlp.down_proj"}
    norms = {"input_layernorm": "input_layernorm", "post_layernorm": "post_attention_layernorm"}
    if module in by_rows:
        return {by_rows[module]: np.concatenate(pieces)}
    if module in by_columns and kind == "weight":
        return {by_columns[module]: np.concatenate(pieces, axis=1)}
    return {(by_columns | norms)[module]: same_on_all(pieces)}


def reassemble(folder, shape, layout):
    """The Hugging Face tensors that a checkpoint stands for, worked out without the converter's plan."""
    ends = {"transformer.vocab_embedding.weight": "model.embed_tokens.weight", "lm_head.weight": "lm_head.weight"}
    whole, first_layer = {}, 0
    for first_shard in range(0, layout.shards, layout.tensor):
        shards = [load_file(folder / f"rank{first_shard + rank}.safetensors") for rank in range(layout.tensor)]
        for name in shards[0].keys() - {"embed_positions"}:
            pieces = [shard[name] for shard in shards]
            assert len({piece.shape for piece in pieces}) == 1
            if name in ends:
                whole[ends[name]], padding = np.split(np.concatenate(pieces), [shape.vocab_size])
                assert len(padding) < layout.tensor
                assert not padding.any()
            elif name == "transformer.ln_f.weight":
                whole["model.norm.weight"] = same_on_all(pieces)
            else:
                _, _, layer, *module, kind = name.split(".")
                for source, array in gather_layer(".".join(module), kind, pieces, shape).items():
                    whole[f"model.layers.{first_layer + int(layer)}.{source}.{kind}"] = array
        first_layer += sum(name.endswith("input_layernorm.weight") for name in shards[0])
    return whole


@settings(max_examples=60)
@given(models_and_layouts(), DTYPES)
def test_shards_reassemble_to_the_source(model_and_layout, dtype):
    options, layout = model_and_layout
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(Path(folder, "model"), **options)
        whole = reassemble(convert(model, Path(folder, "shards"), layout, dtype), shape_in(model), layout)
        source = read_weights(model)
    source.setdefault("lm_head.weight", source["model.embed_tokens.weight"])
    assert whole.keys() == source.keys()
    for name, array in source.items():
        assert whole[name].dtype == dtype
        assert np.array_equal(whole[name], array.astype("float32").astype(dtype)), name


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), "qwen2", num_hidden_layers=1, vocab_size=301)


@pytest.mark.parametrize("block_bytes", [1, 1000, 5000])
def test_the_size_of_a_block_changes_nothing(model, block_bytes, monkeypatch):
    def read(plan):
        return np.concatenate([*read_planned(plan, TensorSource(model), shape_in(model), "float16").blocks])

    whole = {plan: read(plan) for plan in plan_weights(shape_in(model), Layout(4), 3)}
    monkeypatch.setattr("enginebuild_builder.checkpoint.source.BLOCK_BYTES", block_bytes)
    for plan, expected in whole.items():
        assert read(plan).shape == plan.shape
        assert np.array_equal(read(plan), expected)


def test_memory_does_not_grow_with_a_tensor(tmp_path, model):
    save_file({"big": np.ones((16384, 2048), "bfloat16")}, tmp_path / "model.safetensors")
    plan = TensorPlan("big", (Rows("big", range(16384)),), range(2048))
    tracemalloc.start()
    try:
        entry = write_tensors(
            tmp_path / "shard", [read_planned(plan, TensorSource(tmp_path), shape_in(model), "float16")]
        )
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < entry.size / 2


def test_a_cast_that_overflows_names_the_tensor_and_the_fix(tmp_path):
    weights = read_weights(write_model(tmp_path))
    weights["model.layers.2.mlp.down_proj.weight"][5, -1] = -70000
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(BuildError, match=r"model\.layers\.2\.mlp\.down_proj\.weight holds -70.*to bfloat16") as caught:
        convert(tmp_path, tmp_path / "shards", Layout(2), "float16")
    assert caught.value.reason is Reason.INVALID_SPEC


def test_a_cast_keeps_what_was_not_finite_and_rounds_up_to_the_limit():
    values = np.array([np.inf, -np.inf, np.nan, 65519, 1e-10], "float32")
    np.testing.assert_array_equal(cast(values, np.dtype("float16")), [np.inf, -np.inf, np.nan, 65504, 0])
    with pytest.raises(OverflowError):
        cast(np.array([65520], "float32"), np.dtype("float16"))


def test_a_source_that_shrinks_while_it_is_read(tmp_path):
    source = TensorSource(write_model(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(b"")
    with pytest.raises(BuildError, match="truncated while"):
        list(source.values("model.norm.weight", np.dtype("bfloat16")))


def test_an_error_in_the_writing_thread_reaches_the_caller(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (9 << 20, before[1]))
    try:
        with pytest.raises(OSError, match=rf"\[Errno {errno.EFBIG}\]"):
            write_hashed(tmp_path / "shard", [memoryview(bytes(1 << 20))] * 10)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("expected_size", [0, 3, 6, 1 << 20])
def test_a_file_holds_its_blocks_whatever_size_was_expected(tmp_path, expected_size):
    entry = write_hashed(tmp_path / "file", [memoryview(b"abc"), memoryview(b"def")], expected_size)
    assert (tmp_path / "file").read_bytes() == b"abcdef"
    assert (entry.size, entry.sha256) == (6, hashlib.sha256(b"abcdef").hexdigest())


@pytest.mark.parametrize(
    ("overrides", "layout"),
    [
        ({}, Layout(3)),
        ({"num_attention_heads": 12, "head_dim": 32}, Layout(6)),
        ({"intermediate_size": 383}, Layout(2)),
        ({}, Layout(pipeline=5)),
    ],
)
def test_a_layout_that_would_drop_weights_is_refused(overrides, layout):
    with pytest.raises(BuildError, match=r"spec\.parallelism\."):
        plan_weights(read_shape(model_config(**overrides)), layout, 0)

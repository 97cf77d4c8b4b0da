"""The rotary table of rank files: against transformers, under the gate, and in the stand-in's engines."""

import json
import tracemalloc
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from enginebuild_api.hardware.layout import Layout
from enginebuild_builder.modeling.reference.config import read_config
from enginebuild_builder.validate.rotary_table import table_problems
from tests.support.convert import convert, shape_in
from tests.support.engines import TINY
from tests.support.gate import QUICK, RANKS, build, checks, damaged, failures, with_setting, with_tensor
from tests.support.models import LLAMA3_ROPE, write_model
from tests.support.tasks import engine_job, validate_engines
from tests.support.validation import checks_of

TABLE = "embed_positions"
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
LLAMA_3_2 = LLAMA3_ROPE | {"factor": 32.0, "original_max_position_embeddings": 8192}


def edit_file(path, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(tensors)
    save_file(tensors, path)


@pytest.mark.parametrize(
    ("scaling", "positions", "rows"),
    [
        (None, 512, 512),
        ({"rope_type": "dynamic", "factor": 2.0}, 512, 512),
        ({"rope_type": "linear", "factor": 3.0}, 512, 512),
        (YARN, 512, 2048),
        (YARN | {"beta_fast": 8, "mscale": 1.0, "mscale_all_dim": 0.5}, 4096, 4096),
        (LLAMA_3_2, 131072, 131072),
    ],
)
def test_every_rank_file_has_the_angles_of_transformers(tmp_path, scaling, positions, rows):
    settings = {"rope_scaling": scaling, "max_position_embeddings": positions, "rope_theta": 5e5, "head_dim": 64}
    model, layout = write_model(tmp_path / "model", **TINY | settings), Layout(1, 2)
    folder = convert(model, tmp_path / "ranks", layout)
    rotary = LlamaRotaryEmbedding(LlamaConfig.from_pretrained(model))
    cosines, sines = rotary(torch.zeros(1), torch.arange(rows)[None])
    expected = torch.cat([sines[..., :32], cosines[..., :32]], dim=-1)
    config = read_config(folder)
    assert config.max_position_embeddings == rows
    for rank in range(layout.world):
        table = load_file(folder / f"rank{rank}.safetensors")[TABLE]
        torch.testing.assert_close(table[:, :64], expected[:, :64], atol=2e-5, rtol=0)
        # Far out, float32 angles are this coarse.
        torch.testing.assert_close(table, expected, atol=rows * 2.5e-7, rtol=0)
        assert table_problems(folder, config, shape_in(model), rank) == []


def test_a_long_table_is_never_held_whole(tmp_path):
    model = write_model(tmp_path / "model", **TINY, max_position_embeddings=131072, head_dim=128)
    tracemalloc.start()
    try:
        folder = convert(model, tmp_path / "ranks", Layout())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < (folder / "rank0.safetensors").stat().st_size / 2


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    return build(
        write_model(tmp_path_factory.mktemp("table") / "model", **TINY, rope_scaling=YARN), "int8_wo", output=RANKS
    )


def last_row(value):
    return lambda table: table.index_fill(1, torch.tensor(table.shape[1] - 1), value)


def test_the_quantizer_s_table_passes_the_gate(quantized):
    assert not failures(checks(quantized))


@pytest.mark.parametrize(
    ("damage", "check", "said"),
    [
        (with_tensor(TABLE, lambda table: table.roll(table.shape[2] // 2, 2)), "files", "at position 0"),
        (with_tensor(TABLE, last_row(0.5)), "files", "at position 2047"),
        (with_tensor(TABLE, last_row(torch.nan)), "files", "at position 2047"),
        (with_tensor(TABLE, lambda table: table[:, :512].clone()), "files", f"{TABLE} has shape"),
        (
            lambda folder: edit_file(folder / "rank0.safetensors", lambda all_: all_.pop(TABLE)),
            "files",
            f"lacks {TABLE}",
        ),
        (with_setting("config.json", "max_position_embeddings", value=512), "config", "is 512, not 2048"),
    ],
)
def test_the_gate_fails_a_wrong_table(quantized, damage, check, said):
    assert said in failures(checks(damaged(quantized, damage)))[check]


def test_engines_get_true_positions_only_from_the_table_and_the_scaled_length(tmp_path):
    gain = {"mscale": 4.0, "mscale_all_dim": 0.1}
    short_yarn = {"rope_scaling": YARN | {"original_max_position_embeddings": 16, "factor": 16.0, **gain}}
    write_model(tmp_path / "plain", **TINY, rope_theta=1e6)
    write_model(tmp_path / "yarn", **TINY, **short_yarn, max_position_embeddings=256)
    jobs = {}
    for number, (model, plugin) in enumerate([("plain", "disable"), ("yarn", "auto")] * 2):
        # Another dtype gives the second pair checkpoints of their own.
        jobs[model, number > 1] = engine_job(
            tmp_path,
            tmp_path / f"engine{number}",
            model={"volume": {"claimName": "models", "path": model}},
            dtype="float16" if number > 1 else "bfloat16",
            build={"plugins": {"attention": plugin}},
            limits={"maxBatchSize": 2, "maxSeqLen": 128},
            validation=QUICK,
        )
    for model in ("plain", "yarn"):
        folder = Path(jobs[model, True].checkpoint_dir)
        edit_file(folder / "rank0.safetensors", lambda tensors: tensors.pop(TABLE))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 16}))
    results = validate_engines({str(key): (job, "") for key, job in jobs.items()}, tmp_path)
    for model, as_before in jobs:
        failed = failures(checks_of(results[str((model, as_before))][0]))
        assert bool(failed.keys() - {"config", "files"}) == bool(failed) == as_before, (model, failed)

"""model.config: the random model that prepare writes."""

from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer

from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.checkpoint.contents import checked_source
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare
from tests.support.cli import ready, run_build
from tests.support.models import model_config, read_weights


def prepared(workspace, config, **spec):
    spec = EngineBuildSpec.model_validate({"model": {"config": config}, "output": "TensorRTCheckpoint", **spec})
    return prepare(local_request(spec, workspace, {}), lambda _: None)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_the_weights_are_whole_normal_and_the_same_every_time(tmp_path, dtype):
    config = model_config("qwen2", vocab_size=1001)
    (_, job), (_, again) = (prepared(tmp_path / name, config, dtype=dtype) for name in "ab")
    checked_source(Path(job.source_dir), job.shape)
    weights, others = read_weights(job.source_dir), read_weights(again.source_dir)
    assert job.key == again.key
    assert all(np.array_equal(weights[name], others[name]) and weights[name].dtype == dtype for name in weights)
    first, second = (weights[f"model.layers.{layer}.self_attn.q_proj.weight"].astype(float) for layer in (0, 1))
    assert first.std() == pytest.approx(1 / 16, rel=0.02)
    assert np.linalg.matrix_rank(first) == 256
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02


@pytest.mark.parametrize("vocab_size", [128, 320])
def test_the_tokenizer_fits_the_vocabulary(tmp_path, vocab_size):
    _, job = prepared(tmp_path, model_config(vocab_size=vocab_size))
    tokenizer = Tokenizer.from_file(f"{job.source_dir}/tokenizer.json")
    assert tokenizer.get_vocab_size() == vocab_size
    assert tokenizer.decode(tokenizer.encode("Plain text.").ids) == "Plain text."


def test_a_checkpoint_from_a_config_is_validated_and_a_hit_writes_no_weights(tmp_path):
    # The command line, like kubectl, reads 50000.0 as 50000.
    config = model_config(num_hidden_layers=1, rope_theta=50000)
    del config["model_type"]
    status = run_build(tmp_path, model={"config": config}, validation={})
    assert ready(status)["reason"] == "Built", ready(status)
    assert status["artifact"]["validated"]
    [weights] = tmp_path.glob("workspace/sources/*/model.safetensors")
    weights.unlink()
    assert prepared(tmp_path / "workspace", config)[0].outcome == "CacheHit"
    assert not weights.exists()

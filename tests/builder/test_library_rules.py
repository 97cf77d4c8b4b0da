"""What the stand-in's loader and builder need of rank files, and of the config that its classes write."""

import importlib
import json
from itertools import product
from pathlib import Path

import pytest

from enginebuild_api.planning.trtllm_build import trtllm_build_argv
from enginebuild_api.preflight import run_rules
from enginebuild_api.protocol.job import Fetched
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.rank_config import checkpoint_config
from enginebuild_builder.engine.library import convert_with_library
from enginebuild_builder.validate.library_config import library_config_problems
from tests.stand_in import FOLDER
from tests.support.engines import TINY, job_of
from tests.support.gate import RANKS, build, checks, damaged, failures, with_setting
from tests.support.models import model_config, write_model
from tests.support.preflight import checked, errors_in, facts_of, spec_of


@pytest.fixture
def library(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return lambda name: importlib.import_module(f"tensorrt_llm.{name}")


@pytest.mark.parametrize("name", ["int8_wo", "int4_wo"])
def test_an_excluded_weight_is_not_rounded_at_build(tmp_path, library, name):
    model = write_model(tmp_path / "model", **TINY)
    job = build(model, name, output=RANKS, quantization={"excludeModules": ["*.down_proj"]})
    config = json.loads(Path(job.artifact_dir, "config.json").read_text())
    assert library("models").load_shard(job.artifact_dir, config, 0)
    assert not failures(checks(job))

    modules = [each for each in config["quantization"]["exclude_modules"] if not each.endswith(".weight")]
    config["quantization"]["exclude_modules"] = modules
    with pytest.raises(RuntimeError, match=r"mlp\.proj\.weight"):
        library("models").load_shard(job.artifact_dir, config, 0)
    damage = with_setting("config.json", "quantization", "exclude_modules", value=modules)
    assert "transformer.layers.0.mlp.proj.weight" in failures(checks(damaged(job, damage)))["config"]


def test_an_excluded_o_proj_is_refused_just_where_the_build_fails(tmp_path, library):
    command, model = library("commands.build"), model_config(**TINY)
    either, refusals = (None, True, False), 0
    for name, cache, enabled, paged, fp8 in product(
        ("fp8", "int4_awq"), ("none", "fp8"), (True, False), either, either
    ):
        fields = {
            "quantization": {"format": name, "kvCache": cache, "excludeModules": ["model.layers.1.self_attn"]},
            "build": {"contextFmha": {"enabled": enabled, "paged": paged, "fp8": fp8}},
        }
        job = job_of(fields, model, tmp_path)
        Path(job.request.run_dir).mkdir(parents=True, exist_ok=True)
        config = checkpoint_config(job.shape, job.spec.parallelism.layout, job.dtype, 1)
        config["quantization"] = {
            "quant_algo": {"fp8": "FP8", "int4_awq": "W4A16_AWQ"}[name],
            "kv_cache_quant_algo": "FP8" if cache == "fp8" else None,
            "exclude_modules": ["transformer.layers.1.attention.dense"],
        }
        arguments = command.build_config_of(command.parse_arguments(trtllm_build_argv(job)[1:]))
        network = command.SimpleNamespace(config=config, rank=0, weights=b"")
        spec, facts = spec_of(**fields), facts_of(model)
        if errors_in(run_rules(spec, facts)):
            refusals += 1
            (error,) = errors_in(checked(spec, facts))
            assert (error.rule, "contextFmha.paged" in error.suggestion) == ("fp8-fmha-output", cache == "fp8")
            with pytest.raises(RuntimeError, match="attention_output_orig_quant_scale"):
                library("builder").build(network, arguments)
        else:
            library("builder").build(network, arguments)
    assert refusals == 10


def converted(folder, architecture, spec=None, **settings):
    """The job, with the library's config both in the checkpoint and as an engine's."""
    model = write_model(folder / "model", **TINY, architectures=[architecture], **settings)
    job = job_of(spec or {}, json.loads((model / "config.json").read_text()), folder)
    job = job.replace(inputs={MODEL: Fetched(folder=str(model), files=[path.name for path in model.iterdir()])})
    Path(job.checkpoint_dir).mkdir(parents=True, exist_ok=True)
    convert_with_library(job, [0], lambda *_: None)
    return job.replace(artifact_dir=str(folder)), json.loads(Path(job.checkpoint_dir, "config.json").read_text())


def problems_of(job, config):
    Path(job.artifact_dir, "config.json").write_text(json.dumps({"pretrained_config": config}))
    return library_config_problems(job, ranks=1)


@pytest.mark.parametrize("renormalizes", [True, False])
def test_experts_weights_are_normalized_as_the_source_says(tmp_path, library, renormalizes):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "norm_topk_prob": renormalizes}
    job, config = converted(tmp_path, "Qwen2MoeForCausalLM", family="qwen2", **experts)
    assert config["moe"]["normalization_mode"] == int(renormalizes)
    assert problems_of(job, config) == []
    config["moe"]["normalization_mode"] ^= 1
    assert "norm_topk_prob" in problems_of(job, config)[0]


def test_the_library_loads_a_yarn_model_at_its_scaled_length(tmp_path, library):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
    job, config = converted(tmp_path, "GraniteForCausalLM", rope_scaling=yarn)
    assert config["max_position_embeddings"] == 2048
    assert library("models").load_shard(job.checkpoint_dir, config, 0)
    assert problems_of(job, config) == []
    assert problems_of(job, config | {"max_position_embeddings": 512}) == ["max_position_embeddings is 512, not 2048"]


def test_the_gate_fails_the_library_s_own_table_under_another_base(tmp_path, library):
    job, config = converted(tmp_path, "GraniteForCausalLM", {"build": {"plugins": {"attention": "disable"}}})
    assert "base 50000" in problems_of(job, config)[0]
    assert problems_of(job, config | {"rotary_base": 10000.0}) == []

"""A checkpoint is its source but for what was asked, on each path that writes one."""

import json
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.gate_builds import write_tiny_model
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.modeling.reference.hf_files import read_quantization
from enginebuild_builder.modeling.weights import Weights
from enginebuild_builder.quantize.linear import exclusions
from enginebuild_builder.validate.pairing import HuggingFacePairing
from enginebuild_builder.validate.scales import Scale, judge_scales
from enginebuild_builder.validate.source_model import load_source_model
from enginebuild_builder.validate.weights import judge_weights, weight_errors
from tests.support.gate import QUICK, RANKS, checks, damaged, failures
from tests.support.models import write_model
from tests.support.sources import built, change_json, change_tensors, prepared, tensors_in

FP8 = {"quantization": {"format": "fp8"}}
EXPERTS = {"head_dim": 32, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
PATHS = {"copied": ("qwen2", {}, {}), "by layer": ("qwen2", {}, FP8), "experts": ("qwen3_moe", EXPERTS, FP8)}
NORM, MTP, EXTRA = "model.layers.1.input_layernorm.weight", "mtp.fc.weight", "model.layers.2.mlp.up_proj.weight"


def as_published(tensors):
    """With float32 values that no 16-bit type holds, and tensors that transformers does not load."""
    for name in (NORM, "lm_head.weight"):
        tensors[name] = tensors[name].float() * 1.0001
    for name in (MTP, EXTRA, "mtp.layers.0.self_attn.q_proj.weight"):
        tensors[name] = tensors["model.layers.0.self_attn.q_proj.weight"]
    tensors["model.layers.0.mixer.conv1d.weight"] = torch.ones(4, 1, 3, dtype=torch.bfloat16)


@pytest.fixture(scope="module", params=PATHS)
def job(request, tmp_path_factory):
    family, config, spec = PATHS[request.param]
    source = write_tiny_model(tmp_path_factory.mktemp("faithful") / "model", family, seed=0, **config)
    change_tensors(source, as_published)
    older = {
        "rope_theta": 1e6,
        "torch_dtype": "bfloat16",
        "tie_word_embeddings": True,
        "ours": {"auto_map": {}, "a": 1},
    }
    experts = {"num_experts": 4} if config else {}
    change_json(source / "config.json", ("rope_parameters", "dtype", "num_local_experts"), **older, **experts)
    (source / "generation_config.json").write_text('{"temperature":0.6,   "eos_token_id":256}')
    return built(source, dtype="float16", validation=QUICK, **spec)


def read(folder, name):
    return json.loads(Path(folder, name).read_text())


def test_the_config_and_other_files_are_the_sources(job):
    source, folder = Path(job.source_dir), Path(job.artifact_dir)
    config = read(folder, "config.json")
    assert bool(config.pop("quantization_config", None)) == job.spec.quantization.enabled
    changes = {"dtype": "float16", "torch_dtype": "float16", "tie_word_embeddings": False, "ours": {"a": 1}}
    assert config == read(source, "config.json") | changes
    names = {path.name for path in source.iterdir()}
    assert {path.name for path in folder.iterdir()} - {"hf_quant_config.json"} == names
    for name in names - {"config.json", "model.safetensors"}:
        assert (folder / name).read_bytes() == (source / name).read_bytes()


def test_every_tensor_is_kept_and_float32_stays(job):
    source, written = tensors_in(job.source_dir), tensors_in(job.artifact_dir)
    assert all(name.endswith("_scale") for name in written.keys() - source.keys())
    for name, tensor in source.items():
        if written[name].element_size() > 1:
            expected = tensor if tensor.dtype == torch.float32 else tensor.half()
            torch.testing.assert_close(written[name], expected, rtol=0, atol=0)
    assert (written[NORM].dtype, written[MTP].dtype, written[EXTRA].dtype) == (torch.float32, *[torch.float16] * 2)


def test_exactly_the_unquantized_modules_are_excluded(job):
    patterns = ["*"]
    if job.spec.quantization.enabled:
        patterns = read(job.artifact_dir, "hf_quant_config.json")["quantization"]["exclude_modules"]
        assert {"mtp.layers.0*", "model.layers.2*"} <= set(patterns)
        assert read(job.artifact_dir, "config.json")["quantization_config"]["ignore"] == patterns
    for name, tensor in tensors_in(job.artifact_dir).items():
        if tensor.ndim > 1:
            assert any(fnmatchcase(name.removesuffix(".weight"), it) for it in patterns) == (tensor.itemsize > 1), name


def test_it_passes_the_gate(job):
    assert not failures(checks(job))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda tensors: tensors.pop(MTP), f"{MTP} is missing"),
        (lambda tensors: tensors[EXTRA].neg_(), EXTRA),
        (lambda tensors: tensors.update({"more.weight": torch.ones(2)}), "more.weight is not in the source"),
        (lambda tensors: tensors.update({NORM: tensors[NORM].half()}), f"{NORM} is float16, not float32"),
        (lambda tensors: tensors.update({MTP: tensors[MTP].float()}), f"{MTP} is float32, not float16"),
        (lambda tensors: tensors.update({"mtp.fc.weight_scale": torch.ones(())}), "weight_scale is not in the source"),
    ],
    ids=["missing", "altered", "extra", "narrowed", "widened", "stray scale"],
)
def test_the_weights_check_covers_every_tensor(job, change, said):
    change(tensors := tensors_in(job.artifact_dir))
    quantization = read_quantization(Path(job.artifact_dir))
    source = Weights.of(TensorSource(Path(job.source_dir)), torch.device("cpu"), torch.float16)
    pairing = HuggingFacePairing(tensors, source, quantization, {}, slice(None))
    check = judge_weights(weight_errors(pairing, torch.device("cpu"), {}), None)
    assert check.result == "Failed"
    assert said in check.message


def test_a_check_that_compared_nothing_fails():
    assert judge_weights([], 100).result == judge_scales([], 100).result == "Failed"
    assert judge_scales([Scale("scale", 1.0, None, "layer", "layer")], 100).result == "Failed"


def stack_experts(tensors):
    for experts in (f"model.layers.{layer}.mlp.experts" for layer in range(2)):
        gate, up, down = (
            torch.stack([tensors.pop(f"{experts}.{number}.{part}_proj.weight") for number in range(4)])
            for part in ("gate", "up", "down")
        )
        tensors |= {f"{experts}.gate_up_proj": torch.cat([gate, up], dim=1), f"{experts}.down_proj": down}


def test_stacked_experts_that_alone_are_quantized_have_their_weights_and_scales_checked(tmp_path):
    source = write_tiny_model(tmp_path / "model", "qwen3_moe", seed=0, **EXPERTS)
    change_tensors(source, stack_experts)
    job = built(source, quantization={"format": "fp8", "excludeModules": ["*.self_attn"]}, validation=QUICK)
    assert not failures(checks(job))

    def damage(tensors):
        tensors["model.layers.1.mlp.experts.2.up_proj.input_scale"] *= 8
        tensors["model.layers.1.mlp.experts.3.down_proj.weight_scale"] *= 2

    assert {"weights", "scales"} <= failures(checks(damaged(job, lambda folder: change_tensors(folder, damage)))).keys()


MODULES = st.lists(st.sampled_from(["1", "10", "gate", "gate_proj", "mtp", "layers"]), min_size=3, max_size=3)


@given(st.dictionaries(MODULES.map(".".join), st.booleans()))
def test_patterns_match_each_plain_module_and_no_quantized_one(modules):
    plain = [name for name, is_plain in modules.items() if is_plain]
    patterns = exclusions(plain, modules.keys() - plain)
    assert [name for name in modules if any(fnmatchcase(name, each) for each in patterns)] == plain


@pytest.mark.parametrize(("family", "head"), [("llama", "lm_head.weight"), ("internlm2", "output.weight")])
def test_rank_files_have_the_stored_head_whatever_the_flag_says(tmp_path, family, head):
    source = write_model(tmp_path / "model", family, num_hidden_layers=1)
    change_json(source / "config.json", tie_word_embeddings=True)
    job = built(source, output=RANKS, validation=QUICK)
    assert torch.equal(tensors_in(job.artifact_dir)["lm_head.weight"], tensors_in(source)[head])
    assert not failures(checks(job))


def test_a_head_is_its_own_only_if_it_differs_from_the_embedding(tmp_path):
    source = write_model(tmp_path / "model", num_hidden_layers=1, tie_word_embeddings=True)
    assert not TensorSource(source).has_own_head()
    change_tensors(source, lambda tensors: tensors.update({"lm_head.weight": tensors["model.embed_tokens.weight"]}))
    assert not TensorSource(source).has_own_head()
    change_tensors(source, lambda tensors: tensors["lm_head.weight"][-1, -1].neg_())
    assert TensorSource(source).has_own_head()
    model = load_source_model(source, prepared(source)[1].shape, False, torch.device("cpu"), torch.bfloat16)
    model.load_outside()
    assert torch.equal(model.module.lm_head.weight, tensors_in(source)["lm_head.weight"])

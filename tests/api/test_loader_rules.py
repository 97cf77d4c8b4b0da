"""What preflight refuses or offers because of how TensorRT-LLM loads a model and finds its positions."""

import importlib
from contextlib import suppress

import pytest

from enginebuild_api.formats import FORMATS
from enginebuild_api.models.families import architectures, family_of
from enginebuild_api.planning.quantized import algorithm
from enginebuild_api.preflight.suggest import patched
from tests.stand_in import FOLDER
from tests.support.preflight import checked, config_of, errors_in, facts_of, spec_of

LLAMA, HF, RANKS = "Llama-2-7B", "PyTorchCheckpoint", "TensorRTCheckpoint"
NO_PLUGIN = {"build": {"plugins": {"attention": "disable"}}}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096}


@pytest.fixture
def loads(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    backend = importlib.import_module("tensorrt_llm.pytorch_backend")

    def loads(spec, facts):
        with suppress(ValueError):
            backend.choose_classes(facts.shape.architecture, algorithm(spec))
            return True
        return False

    return loads


@pytest.mark.parametrize("name", FORMATS)
def test_a_pytorch_checkpoint_is_accepted_in_just_the_formats_that_load(loads, name):
    spec, facts = spec_of({}, output=HF, dtype="bfloat16", quantization={"format": name}), facts_of(LLAMA)
    assert (not errors_in(checked(spec, facts))) == loads(spec, facts)
    refused = errors_in(checked(spec.replace(output=type(spec.output)(RANKS)), facts))
    assert bool(refused) == (name in ("fp8_row", "fp8_block"))


@pytest.mark.parametrize(("gpu", "offered"), [("NVIDIA-L40S", "fp8"), ("NVIDIA-A100-SXM4-80GB", "int8_wo")])
def test_in_place_of_int8_sq_a_format_that_the_gpu_runs_is_offered(gpu, offered):
    (finding,) = checked(spec_of(gpu, output=HF, quantization={"format": "int8_sq"}), facts_of(LLAMA))
    assert finding.patch == {"quantization": {"format": offered}}


@pytest.mark.parametrize("architecture", architectures(lambda family: family.known))
def test_no_suggestion_leads_to_a_checkpoint_that_does_not_load(loads, architecture):
    model = config_of(LLAMA, architectures=[architecture])
    troubles = [
        (spec_of(), model | {"head_dim": 100, "rope_theta": 1e6}),
        (spec_of(), model | {"partial_rotary_factor": 0.5}),
        (spec_of("NVIDIA-B300-SXM6-AC"), model),
        (spec_of(run={"tensorrtLlmVersion": "1.3.0"}), model),
        (spec_of(quantization={"format": "int8_sq"}, run={"tensorrtLlmVersion": "1.3.0"}), model),
    ]
    offered = 0
    for spec, config in troubles:
        facts = facts_of(config)
        for finding in checked(spec, facts):
            if HF in finding.suggestion:
                offered += 1
                assert loads(patched(spec, finding.patch), facts), finding
    assert bool(offered) == family_of(architecture).pytorch_backend


def test_int8_sq_is_not_offered_for_a_pytorch_checkpoint():
    (finding,) = checked(spec_of("NVIDIA-A100-SXM4-80GB", output=HF, quantization={"format": "fp8"}), facts_of(LLAMA))
    assert finding.patch == {"quantization": {"format": "int8_wo"}}


@pytest.mark.parametrize("name", ["InternLM2", "Falcon", "Bloom", "OPT", "Olmo2", "Qwen3", "Exaone4"])
def test_an_architecture_that_is_not_listed_gets_a_warning(loads, name):
    spec, facts = spec_of(output=HF), facts_of(config_of(LLAMA, architectures=[f"{name}ForCausalLM"]))
    findings = checked(spec, facts)
    assert not errors_in(findings)
    assert any("may refuse" in finding.message for finding in findings) != loads(spec, facts)


@pytest.mark.parametrize(
    ("model", "length", "rule"),
    [
        (config_of("InternLM2-7B"), 32768, None),
        (config_of("InternLM2-7B"), 32769, "positions-without-plugin"),
        (config_of(LLAMA, rope_scaling={"type": "linear", "factor": 4}), 4097, "positions-without-plugin"),
        (config_of(LLAMA, rope_scaling=YARN), 16384, None),
        (config_of("Mistral-7B-v0.1"), 4096, None),
        (config_of("Mistral-7B-v0.1"), 4097, "positions-without-plugin"),
        (config_of(LLAMA, architectures=["GraniteForCausalLM"]), 2048, None),
        (config_of(LLAMA, architectures=["GraniteForCausalLM"], rope_theta=1e6), 2048, "positions-without-plugin"),
        (config_of(LLAMA, architectures=["Qwen2MoeForCausalLM"], rope_scaling=YARN), 2048, "positions-without-plugin"),
        (config_of(LLAMA, architectures=["Gemma3ForCausalLM"]), 2048, "positions-without-plugin"),
        (config_of(LLAMA, architectures=["Phi3ForCausalLM"], rope_scaling={"type": "longrope"}), 2048, None),
    ],
)
def test_attention_without_the_plugin_is_refused_where_its_positions_would_be_wrong(model, length, rule):
    limits = {"limits": {"maxBatchSize": 1, "maxInputLen": 64, "maxSeqLen": length}}
    errors = errors_in(checked(spec_of(**NO_PLUGIN, **limits), facts_of(model)))
    assert [error.rule for error in errors] == [rule] * bool(rule)
    assert all(error.patch for error in errors)
    assert not errors_in(checked(spec_of(**limits), facts_of(model)))


@pytest.mark.parametrize(
    ("scaling", "rule"),
    [
        ({"mscale": 0.7, "mscale_all_dim": 0.7}, None),
        ({"attention_factor": 1.1386}, None),
        ({"attention_factor": 1.0}, "yarn-settings"),
        ({"mscale": 0.7}, "yarn-settings"),
        ({"truncate": False}, "yarn-settings"),
        ({"beta_fast": "32"}, "yarn-settings"),
        ({"factor": 1e300}, "rotary-table"),
    ],
)
def test_yarn_that_rank_files_cannot_express_is_refused(scaling, rule):
    facts = facts_of(config_of(LLAMA, rope_scaling=YARN | scaling))
    assert [error.rule for error in errors_in(checked(spec_of({}, output=RANKS), facts))] == [rule] * bool(rule)
    assert not errors_in(checked(spec_of({}, output=HF), facts))

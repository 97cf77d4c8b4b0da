"""What preflight, the keys and the plan make of lora.merge."""

import pytest

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.models.merging import read_merge_settings
from enginebuild_api.models.shape import read_shape
from enginebuild_api.planning.trtllm_build import trtllm_build_argv
from enginebuild_api.protocol.keys import artifact_inputs, checkpoint_inputs
from enginebuild_api.resources.spec import MERGED, MODEL
from tests.support.adapters import lora_spec
from tests.support.engines import flags_of, job_of
from tests.support.models import model_config
from tests.support.preflight import checked, errors_in, facts_of, spec_of

MERGE = {"lora": lora_spec("a", merge=True)}
CONFIG = {"peft_type": "LORA", "r": 8, "lora_alpha": 16, "target_modules": ["q_proj"]}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("init_lora_weights", each) for each in ("pissa_niter_4", "OLoRA", "loftq", "corda", "astra", "lora_ga")),
        ("peft_type", "IA3"),
        ("bias", "lora_only"),
        ("lora_bias", True),
        ("target_parameters", ["mlp.experts.down_proj"]),
        ("trainable_token_indices", [0]),
        ("layer_replication", [[0, 1]]),
        ("alora_invocation_tokens", [1]),
        ("use_qalora", True),
        ("use_something_new", True),
        ("task_type", "SEQ_CLS"),
        ("r", 0),
        ("lora_alpha", float("nan")),
        ("rank_pattern", {"q_proj": "4"}),
        ("alpha_pattern", {"(": 4}),
        ("target_modules", "["),
    ],
)
def test_another_form_is_refused_by_name(key, value):
    with pytest.raises(BuildError, match=rf"\b{key}\b") as caught:
        read_merge_settings(MERGED, CONFIG | {key: value}, read_shape(model_config()))
    assert (caught.value.reason, caught.value.field) == (Reason.ADAPTER_MISMATCH, MERGED)


@pytest.mark.parametrize(
    ("config", "spec", "rule", "said"),
    [
        ({}, {"lora": lora_spec("a", "b", merge=True)}, "merge-settings", "not 2"),
        ({}, {"model": {"config": model_config()}}, "merge-source", "random"),
        ({"quantization_config": {"quant_method": "fp8"}}, {}, "merge-source", "already quantized"),
        ({"architectures": ["GemmaForCausalLM"]}, {}, "merge-source", "itself"),
    ],
)
def test_a_build_that_cannot_merge_is_refused(config, spec, rule, said):
    findings = errors_in(checked(spec_of(**MERGE | spec), facts_of(model_config(**config))))
    assert said in {finding.rule: finding.message for finding in findings}[rule]


def test_only_a_merged_adapter_counts_in_the_checkpoint():
    plain, served, merged = job_of({}), job_of({"lora": lora_spec("a")}), job_of(MERGE)
    digests = {MODEL: "model", MERGED: "adapter"}
    for inputs in (checkpoint_inputs, artifact_inputs):
        without = inputs(plain.spec, plain.resolved, digests)
        assert inputs(merged.spec, merged.resolved, digests) == without | {"merged": "adapter"}
        assert "merged" not in without.keys() | inputs(served.spec, served.resolved, digests).keys()


def test_the_engine_is_built_as_one_without_adapters():
    fp8 = {"quantization": {"format": "fp8"}}
    merged, plain = (flags_of(trtllm_build_argv(job_of(fp8 | spec))) for spec in (MERGE, {}))
    assert merged.keys() == plain.keys()
    assert merged["gemm_plugin"] == "disable"

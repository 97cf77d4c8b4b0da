"""The pairs of format, output and version that cannot be made, excluded modules, and the default group size."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enginebuild_api.planning.quantized import group_size, input_widths
from enginebuild_api.preflight.modelopt import check_modelopt
from tests.support.models import model_config
from tests.support.preflight import checked, facts_of, spec_of

HF, RANKS = "PyTorchCheckpoint", "TensorRTCheckpoint"
LLAMA = model_config()
MIXTRAL = model_config(architectures=["MixtralForCausalLM"], num_local_experts=4, num_experts_per_tok=2)
B200 = {"product": "NVIDIA-B200"}


def spec_with(output=HF, gpu=None, parallelism=None, **quantization):
    return spec_of(gpu or {}, output=output, parallelism=parallelism or {}, quantization=quantization, limits={})


def excluding(*patterns, **spec):
    return spec_with(format="fp8", excludeModules=list(patterns), **spec)


CASES = {
    "too old": (spec_with(format="fp8"), facts_of(LLAMA, modelopt_version="0.33.1"), "modelopt-version"),
    "0.37": (spec_with(format="int8_wo"), facts_of(LLAMA, modelopt_version="0.37.0"), None),
    "0.37, nvfp4 on CPU": (
        spec_with(format="nvfp4", algorithm="max"),
        facts_of(LLAMA, modelopt_version="0.37.0"),
        "modelopt-version",
    ),
    "the 1.2.1 image": (
        spec_with(format="nvfp4", algorithm="max"),
        facts_of(LLAMA, tensorrt_llm_version="1.2.1"),
        "modelopt-version",
    ),
    "0.37, GPTQ on CPU": (spec_with(format="nvfp4"), facts_of(LLAMA, modelopt_version="0.37.0"), None),
    "0.37, nvfp4 on a GPU": (
        spec_with(format="nvfp4", algorithm="max", gpu=B200),
        facts_of(LLAMA, modelopt_version="0.37.0"),
        None,
    ),
    "0.49, nvfp4 on CPU": (
        spec_with(format="nvfp4", algorithm="max"),
        facts_of(LLAMA, modelopt_version="0.49.0"),
        None,
    ),
    "unknown version": (spec_with(format="nvfp4", algorithm="max"), facts_of(LLAMA), None),
    "0.37, experts": (spec_with(format="int8_wo"), facts_of(MIXTRAL, modelopt_version="0.37.0"), None),
    **{
        f"{name} experts in rank files": (spec_with(RANKS, format=name), facts_of(MIXTRAL), rule)
        for rule, names in ((None, "fp8 int8_wo int4_awq int4_wo"), ("expert-format", "int8_sq nvfp4 w4a8_awq"))
        for name in names.split()
    },
    "all experts, and routers": (excluding("*.experts", "*.gate", output=RANKS), facts_of(MIXTRAL), None),
    "one expert": (excluding("*.experts.1", output=RANKS), facts_of(MIXTRAL), "excluded-modules"),
    "a part of each expert": (excluding("*.w2", output=RANKS), facts_of(MIXTRAL), "excluded-modules"),
    "INT8 KV": (spec_with(kvCache="int8"), facts_of(LLAMA), "quantized-output"),
    "INT8 KV in rank files": (spec_with(RANKS, kvCache="int8"), facts_of(LLAMA), None),
    "exclusions": (excluding("lm_head", "*.mlp", "model.layers.0"), facts_of(LLAMA), None),
    "a typo": (excluding("*.down_prj"), facts_of(LLAMA), "excluded-modules"),
    "a part of QKV": (excluding("*.v_proj"), facts_of(LLAMA), "excluded-modules"),
    "equal stages": (excluding("*.o_proj", output=RANKS, parallelism={"pipeline": 3}), facts_of(LLAMA), None),
    "unequal stages": (
        excluding("model.layers.0", output=RANKS, parallelism={"pipeline": 2}),
        facts_of(LLAMA),
        "excluded-modules",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    spec, facts, rule = CASES[name]
    assert [finding.rule for finding in check_modelopt(spec, facts)] == [rule] * bool(rule)
    assert not rule or rule in {finding.rule for finding in checked(spec, facts)}


@given(st.integers(1, 64), st.sampled_from([1, 2, 4]))
def test_the_default_group_is_the_largest_with_a_kernel_that_divides(multiple, ranks):
    spec = spec_with(RANKS, None, {"tensor": ranks}, format="int4_awq")
    shape = facts_of(model_config(hidden_size=512, intermediate_size=64 * ranks * multiple)).shape
    assert group_size(spec, shape) == (64 if multiple % 2 else 128)
    assert not any(width % group_size(spec, shape) for width in input_widths(spec, shape))

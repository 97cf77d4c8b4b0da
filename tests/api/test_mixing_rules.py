"""Preflight and estimates for format auto, overrides and the rounding algorithm."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enginebuild_api.hardware.gpus import GIB
from enginebuild_api.models.parameters import count_parameters
from enginebuild_api.planning.dit import dit_shape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.memory import candidate_bytes, estimate_memory, written_bytes
from enginebuild_api.planning.mixture import placed
from enginebuild_api.planning.streaming import GPTQ_TOKENS, SLACK
from enginebuild_api.preflight import run_rules
from enginebuild_api.preflight.fitting import fitted
from enginebuild_api.preflight.suggest import patched
from enginebuild_api.resources.spec import Output
from tests.support.preflight import H100, MODELS, PUBLISHED, checked, config_of, errors_in, facts_of, spec_of

A100, B200 = "NVIDIA-A100-SXM4-80GB", "NVIDIA-B200"
LLAMA, MIXTRAL, GRANITE = "Llama-3.2-1B", "Mixtral-8x7B", "granite-3.1-1b-a400m-instruct"
SMALL_MIXTRAL = config_of(MIXTRAL, num_hidden_layers=2)
AUTO = {"format": "auto"}
FORMAT, OVERRIDES = "quantization.format", "quantization.overrides"


def mixed(base, *overrides, **others):
    return {"format": base, "overrides": [{"modules": [at], "format": name} for at, name in overrides], **others}


def spec_with(quantization, gpu=None, **fields):
    return spec_of(
        gpu or {},
        **{"output": "PyTorchCheckpoint", "dtype": "bfloat16", "limits": {}} | fields,
        quantization=quantization,
    )


def named(architecture, **sizes):
    return config_of(LLAMA, architectures=[architecture], **sizes)


ATTENTION_IN_FP8 = mixed("nvfp4", ("*.self_attn.*", "fp8"))
NARROW_MLP = config_of(LLAMA, intermediate_size=8200)
# The spec, the model, and the rule and field of each error.
CASES = {
    "auto in rank files": (spec_with(AUTO, output="TensorRTCheckpoint"), LLAMA, [("mixed-output", "output")]),
    "overrides in an engine": (
        spec_with(ATTENTION_IN_FP8, B200, output="TensorRTEngine"),
        LLAMA,
        [("mixed-output", "output")],
    ),
    "auto unvalidated": (spec_with(AUTO, validation={"skip": True}), LLAMA, [("auto-measured", "validation.skip")]),
    "auto on random weights": (spec_with(AUTO, model={"config": config_of(LLAMA)}), LLAMA, [("auto-measured", FORMAT)]),
    "auto on a scorer": (spec_with(AUTO), named("LlamaForSequenceClassification"), [("auto-measured", FORMAT)]),
    "gptq for fp8": (
        spec_with({"format": "fp8", "algorithm": "gptq"}),
        LLAMA,
        [("rounding-algorithm", "quantization.algorithm")],
    ),
    "gptq where trtllm-build rounds": (
        spec_with({"format": "int4_wo", "algorithm": "gptq"}, output="TensorRTCheckpoint"),
        LLAMA,
        [("rounding-algorithm", "quantization.algorithm")],
    ),
    "gptq where auto has only fp8": (
        spec_with(AUTO | {"algorithm": "gptq"}),
        NARROW_MLP,
        [("rounding-algorithm", "quantization.algorithm")],
    ),
    "gptq for an override": (spec_with(mixed("fp8", ("*.mlp", "nvfp4"), algorithm="gptq")), LLAMA, []),
    "max for nothing": (spec_with({"algorithm": "max"}), LLAMA, []),
    "no base format": (spec_with(mixed("none", ("*.mlp", "fp8"))), LLAMA, []),
    "a typo": (
        spec_with(mixed("fp8", ("*.mlp", "none"), ("*.down_prj", "none"))),
        LLAMA,
        [("overridden-modules", f"{OVERRIDES}[1].modules")],
    ),
    "the output layer": (
        spec_with(mixed("fp8", ("lm_head", "fp8"))),
        LLAMA,
        [("overridden-modules", f"{OVERRIDES}[0].modules")],
    ),
    "a part of QKV": (spec_with(mixed("nvfp4", ("*.v_proj", "fp8"))), LLAMA, [("overridden-modules", OVERRIDES)]),
    "a part of QKV, left to auto": (
        spec_with(mixed("auto", ("*.v_proj", "none"))),
        LLAMA,
        [("overridden-modules", OVERRIDES)],
    ),
    "a part that stays the same": (spec_with(mixed("fp8", ("*.v_proj", "fp8"))), LLAMA, []),
    "gate and up apart": (spec_with(mixed("nvfp4", ("*.gate_proj", "fp8"), ("*.up_proj", "fp8"))), LLAMA, []),
    "one expert": (
        spec_with(mixed("nvfp4", ("*.experts.5", "fp8"))),
        SMALL_MIXTRAL,
        [("overridden-modules", OVERRIDES)],
    ),
    "int4_awq beside fp8 experts": (spec_with(mixed("int4_awq", ("*.experts", "fp8"))), SMALL_MIXTRAL, []),
    "the same under other names": (spec_with(mixed("int4_awq", ("*.experts", "fp8"))), GRANITE, []),
    "a block that it may lack": (spec_with(mixed("int4_awq", ("*.mlp", "fp8"))), GRANITE, [("expert-loader", FORMAT)]),
    "int4_awq experts": (
        spec_with(mixed("fp8", ("*.1.block_sparse_moe", "int4_awq"))),
        SMALL_MIXTRAL,
        [("expert-loader", f"{OVERRIDES}[0].format")],
    ),
    "an odd width elsewhere": (spec_with(mixed("nvfp4", ("*.down_proj", "fp8"))), NARROW_MLP, []),
    "an odd width": (
        spec_with(mixed("fp8", ("*.down_proj", "nvfp4"))),
        NARROW_MLP,
        [("group-size", f"{OVERRIDES}[0].format")],
    ),
    "a base that does not mix": (spec_with(mixed("fp8_block", ("*.mlp", "fp8"))), LLAMA, [("mixed-formats", FORMAT)]),
    "the same beside none": (spec_with(mixed("fp8_block", ("*.mlp", "none"))), LLAMA, []),
    "Phi-3": (spec_with(AUTO), named("Phi3ForCausalLM"), [("mixed-loader", FORMAT)]),
    "Phi-3, waived": (spec_with(AUTO, preflight={"waive": ["mixed-loader"]}), named("Phi3ForCausalLM"), []),
    "Phi-3 in one format": (spec_with(mixed("none", ("*.mlp", "fp8"))), named("Phi3ForCausalLM"), []),
    "a wrapper": (spec_with(ATTENTION_IN_FP8), "Qwen3-VL-8B-Instruct", [("mixed-loader", OVERRIDES)]),
    "Llama 4": (spec_with(AUTO), "Llama-4-Scout-17B-16E-Instruct", [("mixed-loader", FORMAT)]),
    "DeepSeek": (spec_with(AUTO), "DeepSeek-V3", [("mixed-loader", FORMAT)]),
    "a wrapper that renames": (spec_with(AUTO), "Qwen3.5-397B-A17B", []),
}


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    spec, model, expected = CASES[name]
    facts = facts_of(model)
    errors = errors_in(checked(spec, facts))
    assert [(each.rule, each.field.removeprefix("spec.")) for each in errors] == expected
    for error in (each for each in errors if each.rule != "overridden-modules"):
        assert not errors_in(run_rules(patched(spec, error.patch), facts))


@pytest.mark.parametrize("model", [LLAMA, "Qwen2.5-7B", "Qwen3-32B", "Qwen3-30B-A3B", MIXTRAL, GRANITE])
def test_auto_builds_on_every_generation(model):
    for gpu in (None, A100, "NVIDIA-L40S", H100, B200):
        assert not errors_in(run_rules(spec_with(AUTO, gpu), facts_of(model)))


def test_auto_is_refused_where_no_format_suits(monkeypatch):
    monkeypatch.setattr("enginebuild_api.planning.auto._PAIRS", [("nvfp4",)])
    assert [each.rule for each in errors_in(checked(spec_with(AUTO), facts_of(NARROW_MLP)))] == ["auto-formats"]


@pytest.mark.parametrize(
    ("spec", "model", "rule", "field"),
    [
        (spec_with(mixed("fp8", ("*.mlp", "nvfp4")), H100), LLAMA, "gpu-format", f"{OVERRIDES}[0].format"),
        (spec_with(AUTO), MIXTRAL, "mixed-experts", FORMAT),
        (spec_with(AUTO), named("Exaone4ForCausalLM"), "mixed-loader", FORMAT),
        (spec_with(AUTO, A100, parallelism={"tensor": 8}), "gpt-oss-120b", "auto-formats", FORMAT),
        (spec_with(AUTO | {"groupSize": 64}), LLAMA, "group-size-unused", "quantization.groupSize"),
    ],
)
def test_warning(spec, model, rule, field):
    found = {(each.rule, each.field, each.severity) for each in checked(spec, facts_of(model))}
    assert (rule, f"spec.{field}", "warning") in found


@pytest.mark.parametrize("quantization", [AUTO, mixed("fp8", ("*.mlp", "nvfp4"))])
def test_an_old_modelopt_makes_no_nvfp4_on_cpu(quantization):
    facts = facts_of(LLAMA, modelopt_version="0.37.0")
    assert not errors_in(checked(spec_with(quantization), facts))
    quantization = quantization | {"algorithm": "max"}
    assert [each.rule for each in errors_in(checked(spec_with(quantization), facts))] == ["modelopt-version"]
    assert not errors_in(checked(spec_with(quantization, B200), facts))


@pytest.mark.parametrize(("quantization", "field"), [(AUTO, FORMAT), (mixed("fp8", ("*", "none")), OVERRIDES)])
def test_a_dit_mixes_nothing(quantization, field):
    spec = spec_with(quantization, output="TensorRTCheckpoint", diffusion={"vae": {"volume": {"claimName": "a"}}})
    errors = errors_in(checked(spec, Facts(shape=dit_shape(spec.diffusion))))
    assert [each.key for each in errors] == [("dit-feature", f"spec.{field}")]


def size(quantization, model=LLAMA):
    return written_bytes(spec_with(quantization), facts_of(model).shape)[0]


@pytest.mark.parametrize("model", PUBLISHED | MODELS)
def test_the_parts_have_every_linear_weight(model):
    shape = facts_of(model).shape
    parts = placed(spec_with(AUTO).quantization, shape)
    assert sum(each.weights for each in parts) == pytest.approx(count_parameters(shape).linear)


@settings(max_examples=15)
@given(st.sets(st.integers(0, 15), min_size=1))
def test_each_overridden_module_adds_its_own_bytes(layers):
    overrides = [(f"model.layers.{layer}.mlp.down_proj", "fp8") for layer in layers]
    added = size(mixed("nvfp4", *overrides)) - size({"format": "nvfp4"})
    assert added == pytest.approx(len(layers) * 2048 * 8192 * (8 - 4.5) / 8, abs=2)


def test_auto_has_disk_for_each_candidate_beside_an_unquantized_artifact():
    spec, shape = spec_with(AUTO), facts_of(LLAMA).shape
    assert size(AUTO) == pytest.approx(size({}), abs=2)
    assert candidate_bytes(spec, shape) == pytest.approx(size({"format": "nvfp4"}) + size({"format": "fp8"}), abs=4)
    assert estimate_memory(spec, shape).disk_bytes == size(AUTO) + candidate_bytes(spec, shape)


def test_auto_fits_a_gpu_that_the_unquantized_model_does_not():
    facts = facts_of("Llama-3.1-70B")
    assert [each.rule for each in checked(spec_with({}, H100), facts)] == ["gpu-memory"]
    assert not checked(spec_with(AUTO, H100), facts)
    spec = fitted(spec_with(AUTO, H100), facts, [Output.TENSORRT_ENGINE, Output.PYTORCH_CHECKPOINT])
    assert (spec.output, spec.ranks) == (Output.PYTORCH_CHECKPOINT, 1)


def gpu_bytes(quantization, **fields):
    return estimate_memory(spec_with(quantization, B200, **fields), facts_of("Llama-3.1-8B").shape).gpu_bytes


def test_gptq_adds_its_sample_and_its_copies():
    plain, gptq = (gpu_bytes({"format": "nvfp4", "algorithm": it}, validation={"skip": True}) for it in ("max", None))
    sample, copies = GPTQ_TOKENS * (3 * 4096 + 14336) * 2, (8 * 2 - 6) * 4 * 4096 * 14336
    assert gptq - plain == pytest.approx(SLACK * (sample + copies), abs=2)


def test_auto_has_room_to_measure_however_little_it_calibrates():
    count = count_parameters(facts_of("Llama-3.1-8B").shape)
    held = 6 * count.outside_layers + 4 * (4 * count.layer + 3 * 32768 * 4096 + 4 * 2048 * 128256)
    assert SLACK * held < gpu_bytes(AUTO | {"calibration": {"samples": 1}}) < SLACK * held + GIB

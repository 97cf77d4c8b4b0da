"""Each rule, with a spec that breaks it. `checked` also checks that every suggestion passes."""

import pytest

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.hardware.gpus import GIB, GpuModel, look_up
from enginebuild_api.models.adapters import AdapterShape
from enginebuild_api.preflight import check_model, check_spec, enforce
from enginebuild_api.preflight.findings import RULES
from enginebuild_api.preflight.suggest import patched
from tests.support.preflight import SMOL, checked, config_of, errors_in, facts_of, spec_of

LLAMA, MIXTRAL = "Llama-3.1-8B", "Mixtral-8x7B"
GRANITE_MOE = config_of(MIXTRAL, architectures=["GraniteMoeForCausalLM"])
A100, B200, L4 = "NVIDIA-A100-SXM4-80GB", "NVIDIA-B200", "NVIDIA-L4"
RANK_FILES, PYTORCH = {"output": "TensorRTCheckpoint"}, {"output": "PyTorchCheckpoint"}
LOOKAHEAD = {"speculative": {"lookahead": {}}}
LATEST = {"publish": {"s3": {"uri": "s3://a"}, "latest": True}}
LONG = {"maxBatchSize": 1, "maxInputLen": 32000, "maxSeqLen": 32768, "maxNumTokens": 8192}
MOE, NEMOTRON = "Qwen3-30B-A3B", "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16"
REWARD = config_of(LLAMA, architectures=["Qwen2ForProcessRewardModel"])
FP8_SOURCE = config_of(LLAMA, quantization_config={"quant_method": "fp8"})
TUNED = AdapterShape(field="spec.lora.adapters[0]", rank=1024, modules=["attn_q"])


def split(tensor=1, pipeline=1, context=1, **more):
    return {"parallelism": {"tensor": tensor, "pipeline": pipeline, "context": context, **more}}


def quantized(name, cache="none", **more):
    return {"quantization": {"format": name, "kvCache": cache, **more}}


def build(**options):
    return {"build": options}


def lora(**options):
    return {"lora": {"adapters": [{"name": "a", "huggingFace": {"repo": "org/a"}}], **options}}


def old_library(version):
    return {"run": {"tensorrtLlmVersion": version}}


# "!" marks an error. The rest are warnings.
CASES = [
    ("", LLAMA, {}),
    ("!architecture", config_of(LLAMA, architectures=["Olmo2ForCausalLM"]), {}),
    ("architecture-unknown", config_of(LLAMA, architectures=["Olmo2ForCausalLM"]), PYTORCH),
    ("!attention-kind", config_of(LLAMA, rope_scaling={"type": "longrope"}), {}),
    ("!attention-kind", config_of(LLAMA, partial_rotary_factor=0.5), RANK_FILES),
    ("!attention-kind", config_of("Qwen2-7B", use_sliding_window=True, max_window_layers=2), {}),
    ("", config_of(LLAMA, rope_scaling={"type": "longrope"}), PYTORCH),
    ("", config_of(LLAMA, architectures=["Phi3ForCausalLM"], rope_scaling={"type": "longrope"}), {}),
    ("!source-quantized", config_of(LLAMA, quantization_config={"quant_method": "gptq"}), PYTORCH | {"gpu": L4}),
    ("", FP8_SOURCE, PYTORCH),
    ("", FP8_SOURCE, quantized("int4_awq", "fp8") | {"dtype": "float16"}),
    ("!source-carried", FP8_SOURCE, {}),
    ("!source-carried", FP8_SOURCE, PYTORCH | {"dtype": "float16"}),
    ("!source-carried", FP8_SOURCE, PYTORCH | quantized("none", "fp8")),
    ("dtype-auto", "Gemma-2-9B", {}),
    ("engine-only", LLAMA, RANK_FILES | LOOKAHEAD),
    ("!library-version", LLAMA, old_library("1.3.0rc1")),
    ("", LLAMA, old_library("1.3.0") | PYTORCH),
    ("!tensor-heads", SMOL, split(2)),
    ("", SMOL, split(2) | PYTORCH),
    ("!tensor-kv-heads", "Llama-3.2-3B", split(6)),
    ("", "Qwen2.5-1.5B", split(4, 3)),
    ("!tensor-intermediate", SMOL, split(9)),
    ("!tensor-intermediate", config_of("Qwen3-30B-A3B", moe_intermediate_size=100), split(8)),
    ("", config_of("Qwen3-30B-A3B", moe_intermediate_size=100), split(8, moeExpert=8)),
    ("!pipeline-layers", LLAMA, split(1, 33)),
    ("pipeline-even", LLAMA, split(1, 3) | quantized("fp8")),
    ("context-heads", SMOL, split(context=2)),
    ("", SMOL, split(context=3)),
    ("context-model", LLAMA, split(context=2) | quantized("int8_sq")),
    ("!context-padding", LLAMA, split(context=2) | build(removeInputPadding=False)),
    ("!moe-product", MIXTRAL, split(4, moeTensor=2, moeExpert=4)),
    ("!moe-experts", MIXTRAL, split(16, moeExpert=16)),
    ("!moe-context", MIXTRAL, split(2, 1, 2, moeExpert=2)),
    ("moe-unused", LLAMA, split(2, moeExpert=2)),
    ("!group-size", SMOL, quantized("int4_awq", groupSize=128) | PYTORCH),
    ("", "Qwen2.5-72B", quantized("int4_awq", groupSize=128) | split(4) | PYTORCH),
    ("!group-size", config_of(LLAMA, intermediate_size=14344), quantized("nvfp4") | {"gpu": B200}),
    ("group-kernel", LLAMA, quantized("int4_awq", groupSize=32)),
    ("group-size-unused", LLAMA, quantized("fp8", groupSize=64)),
    # NVIDIA/TensorRT-LLM#894
    ("!kernel-width", "Llama-2-7B", split(8) | quantized("int4_wo")),
    ("kernel-width", "Llama-2-7B", split(8) | quantized("int8_wo") | RANK_FILES),
    ("kv-cache-model", "Qwen2.5-7B", quantized("fp8", "fp8")),
    ("gpu-unknown", LLAMA, {"gpu": "NVIDIA-Z9000"}),
    # NVIDIA/TensorRT-LLM#2620 and #348
    ("!gpu-generation", "Llama-3.2-1B", {"gpu": "Tesla-T4", "dtype": "float16"}),
    ("!gpu-generation !gpu-dtype", "Llama-3.2-1B", {"gpu": "Tesla-V100-SXM2-32GB"}),
    ("gpu-generation gpu-dtype", "Llama-3.2-1B", {"gpu": "Tesla-T4"} | PYTORCH),
    ("gpu-untested", LLAMA, {"gpu": "NVIDIA-B300-SXM6-AC"}),
    ("gpu-shared", LLAMA, {"gpu": "NVIDIA-L40S-SHARED"}),
    ("gpu-shared", LLAMA, {"gpu": f"{A100}-MIG-3g.40gb"} | split(2)),
    # NVIDIA/TensorRT-LLM#1496 and #2869
    ("!gpu-format", LLAMA, {"gpu": A100} | quantized("w4a8_awq")),
    ("!gpu-format", LLAMA, quantized("nvfp4")),
    ("gpu-format", LLAMA, quantized("nvfp4") | PYTORCH),
    ("", LLAMA, {"gpu": L4} | quantized("fp8", "fp8")),
    ("!gpu-format", LLAMA, {"gpu": B200} | quantized("int8_sq")),
    ("gpu-format", LLAMA, {"gpu": B200} | quantized("int4_awq")),
    ("!gpu-kv-cache paged-fmha", LLAMA, {"gpu": B200} | quantized("none", "int8")),
    ("gpu-kv-cache", LLAMA, {"gpu": A100} | quantized("none", "fp8")),
    ("!gpu-plugin", LLAMA, {"gpu": B200} | quantized("fp8") | build(plugins={"lowLatencyGemm": "fp8"})),
    (
        "!gpu-plugin",
        LLAMA,
        {"gpu": L4} | quantized("fp8", "fp8") | build(contextFmha={"fp8": True}) | old_library("0.10.0"),
    ),
    ("", LLAMA, {"gpu": L4} | quantized("fp8", "fp8") | build(contextFmha={"fp8": True}) | old_library("1.2.1")),
    ("!gpu-memory calibration-memory", LLAMA, {"gpu": "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb"}),
    ("!gpu-memory", "Llama-3.1-70B", {}),
    ("", "Llama-3.1-70B", quantized("int4_awq")),
    ("gpu-memory", "Llama-3.1-70B", build(extraArgs=["--weight_streaming"])),
    ("gpu-memory", "Mistral-Nemo-12B", {"gpu": L4}),
    ("gpu-memory", LLAMA, {"limits": LONG} | build(contextFmha={"enabled": False})),
    ("gpu-memory", "Llama-3.1-70B", {"gpu": "NVIDIA-L40S"} | quantized("fp8") | PYTORCH),
    ("gpu-memory", "Qwen3-235B-A22B", quantized("fp8") | PYTORCH),
    ("calibration-memory", "Llama-3.1-70B", {"gpu": L4} | quantized("fp8") | PYTORCH | split(8)),
    ("!calibration-memory", "Llama-3.1-405B", {"gpu": L4} | quantized("fp8") | PYTORCH | split(8, 3)),
    ("!calibration-memory", LLAMA, {"gpu": {"product": A100, "memoryLimitGiB": 4}} | PYTORCH),
    ("", MIXTRAL, quantized("fp8") | PYTORCH),
    ("", MIXTRAL, quantized("fp8")),
    ("!format-output", LLAMA, quantized("fp8_row")),
    ("!format-output", LLAMA, quantized("fp8_block") | RANK_FILES),
    ("", LLAMA, quantized("fp8_block") | PYTORCH | split(8)),
    ("", config_of(LLAMA, torch_dtype="float32"), quantized("fp8_block") | PYTORCH),
    ("gpu-format", LLAMA, quantized("fp8_block") | PYTORCH | {"gpu": L4}),
    ("!tile-dtype", "Llama-2-7B", quantized("fp8_block") | PYTORCH),
    ("!tile-size", SMOL, quantized("fp8_block") | PYTORCH),
    ("!tile-size", config_of(LLAMA, head_dim=64, num_key_value_heads=1), quantized("fp8_block") | PYTORCH),
    ("tile-size", MOE, quantized("fp8_block") | PYTORCH | split(4)),
    ("", MOE, quantized("fp8_block") | PYTORCH | split(4, moeExpert=4)),
    ("!expert-loader", MOE, quantized("fp8_row") | PYTORCH),
    ("", MOE, quantized("fp8_row", excludeModules=["*.mlp.experts"]) | PYTORCH),
    ("!expert-loader", "DeepSeek-V3", quantized("fp8_row", excludeModules=["*.shared_experts"]) | PYTORCH | split(16)),
    ("!expert-loader", MOE, quantized("fp8_row", excludeModules=["model.layers.0.mlp.experts"]) | PYTORCH),
    ("!expert-loader", MOE, quantized("int4_awq") | PYTORCH),
    ("!expert-loader", MOE, quantized("w4a8_awq", groupSize=64) | PYTORCH),
    ("", config_of(MOE, intermediate_size=192), quantized("w4a8_awq") | PYTORCH),
    ("", MOE, quantized("int8_wo") | PYTORCH),
    ("!expert-loader", "Llama-4-Scout-17B-16E-Instruct", quantized("int8_wo") | PYTORCH | split(2)),
    ("gpu-kernels", LLAMA, quantized("fp8_row") | PYTORCH | {"gpu": B200}),
    ("gpu-kernels", MOE, quantized("w4a8_awq") | PYTORCH | {"gpu": B200}),
    ("gpu-kernels", "DeepSeek-V3", quantized("fp8", "fp8") | PYTORCH | {"gpu": "NVIDIA-L40S"} | split(32)),
    ("!model-task", REWARD, PYTORCH | lora()),
    ("!model-task kv-cache-model", REWARD, PYTORCH | quantized("fp8", "fp8")),
    (
        "!model-task",
        config_of("Qwen3.5-27B", text_config=config_of("Qwen3.5-27B")["text_config"] | {"num_hidden_layers": 3}),
        PYTORCH | quantized("fp8", "fp8"),
    ),
    ("!validation-bounds", REWARD, PYTORCH | {"validation": {"rouge": {}, "maxPerplexityRatio": 1.1}}),
    ("!transformers-version", "gpt-oss-120b", PYTORCH | old_library("1.2.1")),
    ("!transformers-version", "gpt-oss-120b", PYTORCH | old_library("1.3.0rc14")),
    ("", "gpt-oss-120b", PYTORCH | old_library("1.3.0rc15")),
    ("", "gpt-oss-120b", PYTORCH | old_library("1.2.1") | {"validation": {"skip": True}}),
    ("!transformers-version", NEMOTRON, PYTORCH | old_library("1.2.1")),
    (
        "",
        NEMOTRON,
        PYTORCH | old_library("1.2.1") | {"model": {"huggingFace": {"repo": "a/b"}, "trustRemoteCode": True}},
    ),
    ("!quantized-output", GRANITE_MOE, quantized("fp8") | split(2)),
    ("", MIXTRAL, quantized("fp8") | split(2, moeExpert=2)),
    ("!expert-format", MIXTRAL, quantized("w4a8_awq") | split(2)),
    ("!moe-plugin", MIXTRAL, quantized("int8_wo") | split(2) | {"build": {"plugins": {"moe": "disable"}}}),
    ("", MIXTRAL, quantized("fp8") | split(2) | {"build": {"plugins": {"moe": "disable"}}}),
    ("!host-memory", LLAMA, {"run": {"resources": {"limits": {"memory": "8G"}}}}),
    ("host-memory", LLAMA, {"run": {"resources": {"limits": {"memory": "16.5Gi"}}}}),
    ("", LLAMA, {"run": {"resources": {"limits": {"memory": "68719476736"}}, "sharedMemory": "1Gi"}}),
    ("shared-memory", LLAMA, split(2) | {"run": {"sharedMemory": "64Mi"}}),
    ("!head-size", config_of(LLAMA, head_dim=100), {}),
    ("", config_of(LLAMA, head_dim=100), RANK_FILES),
    # NVIDIA/TensorRT-LLM#1077
    ("plugin-dtype", LLAMA, build(plugins={"gemm": "float16"})),
    ("plugin-format", LLAMA, build(plugins={"gemm": "fp8"})),
    ("gemm-plugin", "InternLM2-7B", build(plugins={"gemm": "disable"})),
    ("!swiglu-fused-mlp", LLAMA, quantized("fp8") | build(plugins={"gemmSwiglu": "fp8"}, fusedMlp=False)),
    ("attention-plugin", LLAMA, build(plugins={"attention": "disable"}, kvCacheType="paged")),
    ("!multiple-profiles", LLAMA, build(multipleProfiles=True, optNumTokens=64)),
    ("!tokens-per-block", LLAMA, build(tokensPerBlock=48)),
    ("paged-fmha", LLAMA, quantized("none", "int8") | build(contextFmha={"paged": True})),
    ("fp8-fmha", LLAMA, quantized("fp8") | build(contextFmha={"fp8": True})),
    ("", LLAMA, quantized("fp8", "fp8") | build(contextFmha={"paged": True})),
    ("reduce-fusion", LLAMA, build(reduceFusion=True)),
    ("!extra-flag", "Mistral-7B-v0.1", build(extraArgs=["--streamingllm", "enable", "--fast_build"])),
    ("", LLAMA, build(extraArgs=["--streamingllm", "enable"])),
    ("positions", "Llama-2-7B", {"limits": {"maxInputLen": 8000}}),
    ("", config_of("Llama-2-7B", rope_scaling={"type": "linear", "factor": 4}), {"limits": {"maxInputLen": 8000}}),
    ("default-limits", LLAMA, {"limits": {}}),
    ("output-room", LLAMA, {"limits": {"maxInputLen": 64, "maxSeqLen": 64}}),
    ("prompt-cap", LLAMA, {"limits": LONG}),
    ("", LLAMA, {"limits": LONG} | build(contextFmha={"paged": True})),
    # NVIDIA/TensorRT-LLM#2422
    ("tensor-volume", LLAMA, {"limits": {"maxBatchSize": 512, "maxSeqLen": 1152, "maxNumTokens": 524288}} | split(4)),
    ("kv-cache-disabled", LLAMA, build(kvCacheType="disabled")),
    ("!lookahead-draft", LLAMA, {"speculative": {"lookahead": {"ngramSize": 1}}}),
    ("!lookahead-logits", LLAMA, LOOKAHEAD | build(logits={"gatherContext": True})),
    ("lookahead-runtime", LLAMA, LOOKAHEAD | {"limits": {"maxSeqLen": 60, "maxBeamWidth": 2}}),
    ("!validation-beams", LLAMA, {"validation": {"beams": 2}}),
    (
        "validation-runtime",
        LLAMA,
        build(contextFmha={"paged": False}) | {"validation": {"runtime": {"kvCacheReuse": True}}},
    ),
    ("!validation-adapters", LLAMA, build(plugins={"lora": "auto"})),
    ("", LLAMA, lora()),
    ("", LLAMA, lora(merge=True) | quantized("int8_sq")),
    ("!merge-settings", LLAMA, lora(merge=True, maxRank=64)),
    ("!merge-settings", LLAMA, lora(merge=True, targetModules=["attn_k"])),
    ("!merge-settings", LLAMA, lora(merge=True) | build(plugins={"lora": "auto"})),
    ("!lora-rank", LLAMA, lora(maxRank=64)),
    ("!lora-modules", LLAMA, lora(targetModules=["attn_k"])),
    ("!lora-modules", LLAMA, lora(targetModules=["q_proj"])),
    ("!lora-format", LLAMA, lora() | quantized("int8_sq")),
    ("lora-format", LLAMA, lora() | quantized("int8_wo")),
    ("!lora-plugin", LLAMA, lora() | build(plugins={"lora": "disable"})),
    ("!lora-plugin plugin-dtype", LLAMA, lora() | quantized("fp8") | build(plugins={"lora": "float16"})),
    ("!output-check", LLAMA, split(8) | {"gpu": {"product": A100, "count": 1}}),
    ("", LLAMA, split(8) | {"gpu": {"product": A100, "count": 1}, "validation": {"skip": True}}),
    ("!output-check", GRANITE_MOE, RANK_FILES | {"gpu": {}}),
    ("!publish-latest", LLAMA, LATEST | {"validation": {"skip": True}}),
    ("", LLAMA, LATEST),
    ("", LLAMA, {"refresh": {"interval": "1h", "maxPerplexityRatio": 1.1}, "validation": {"maxPerplexity": 9}}),
    ("refresh-compared", LLAMA, {"refresh": {"interval": "1h"}, "validation": {"skip": True}}),
    ("!validation-bounds", LLAMA, {"refresh": {"maxPerplexityRatio": 1.1}, "validation": {"skip": True}}),
    ("tensor-heads", SMOL, split(2) | {"preflight": {"waive": ["tensor-heads"]}}),
    ("!tensor-heads waiver", SMOL, split(2) | {"preflight": {"waive": ["tensor-head"]}}),
    ("!output-check waiver", GRANITE_MOE, RANK_FILES | {"gpu": {}, "preflight": {"waive": ["output-check"]}}),
]


@pytest.mark.parametrize(("expected", "model", "fields"), CASES, ids=[case[0] or "accepted" for case in CASES])
def test_rules(expected, model, fields):
    spec, facts = spec_of(**fields), facts_of(model, adapters=[TUNED] * ("lora" in fields))
    findings = checked(spec, facts)
    assert {"!" * (finding.severity == "error") + finding.rule for finding in findings} == set(expected.split())
    for error in errors_in(findings):
        if error.rule not in ("architecture", "source-quantized", "transformers-version"):
            assert not errors_in(checked(patched(spec, error.patch), facts))


def test_an_adapter_on_experts_must_be_among_the_targets_and_have_experts():
    adapters = [TUNED.replace(modules=["attn_q", "moe_gate"])]
    (finding,) = checked(spec_of(**split(2), **lora(targetModules=["attn_q"])), facts_of(MIXTRAL, adapters=adapters))
    assert (finding.rule, finding.message) == ("lora-modules", "The adapters also change moe_gate.")
    (finding,) = checked(spec_of(**lora()), facts_of(LLAMA, adapters=adapters))
    assert (finding.rule, finding.reason) == ("lora-experts", Reason.ADAPTER_MISMATCH)


def test_a_refusal_has_the_numbers_and_the_layouts_that_work():
    with pytest.raises(BuildError) as caught:
        enforce(check_model(spec_of(**split(2)), facts_of(SMOL)))
    assert caught.value.reason is Reason.INVALID_SPEC
    assert str(caught.value) == (
        "spec.parallelism.tensor: 9 attention heads do not divide by 2. Use PP2 on 2 GPUs: set parallelism.tensor to 1 "
        "and parallelism.pipeline to 2. Other layouts that work: TP1, TP3, PP4."
    )


def test_a_mistyped_waiver_is_offered_the_nearest_rule():
    (finding,) = check_spec(spec_of(preflight={"waive": ["gpu-memroy"]}))
    assert (finding.field, finding.suggestion) == ("spec.preflight.waive[0]", "Did you mean gpu-memory?")


def test_a_rule_s_grade_decides_whether_it_can_refuse():
    refusing = {name[1:] for case in CASES for name in case[0].split() if name.startswith("!")}
    assert {RULES[name].grade for name in refusing} == {"certain", "reported"}


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("NVIDIA-H100-80GB-HBM3", (90, 80)),
        ("NVIDIA-H100-PCIe", (90, 80)),
        ("NVIDIA-H100-NVL", (90, 94)),
        ("NVIDIA-H100-80GB-HBM3-MIG-3g.40gb-SHARED", (90, 40)),
        ("NVIDIA-A100-80GB-PCIe", (80, 80)),
        ("A100-SXM4-40GB-MIG-1g.5gb", (80, 5)),
        ("nvidia-tesla-a100", (80, 40)),
        ("Tesla-V100-SXM2-32GB", (70, 32)),
        ("Tesla-T4-SHARED", (75, 16)),
        ("NVIDIA-GH200-480GB", (90, 96)),
        ("NVIDIA-GeForce-RTX-4090", (89, 24)),
        ("NVIDIA-RTX-6000-Ada-Generation", (89, 48)),
        ("NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", (120, 96)),
        ("NVIDIA-GeForce-RTX-4090-Laptop-GPU", None),
        ("NVIDIA-L400", None),
        ("NVIDIA", None),
    ],
)
def test_gpu_labels(label, expected):
    gpu = look_up(label)
    assert (gpu and (gpu.sm, gpu.memory_bytes // GIB)) == expected


def test_a_profile_describes_a_gpu_that_the_catalogue_lacks():
    facts = facts_of(LLAMA, profiled_gpu=GpuModel(product="pool", compute_capability="8.6", memory_bytes=6 * GIB))
    findings = checked(spec_of(gpu="pool", **quantized("fp8")), facts)
    assert [finding.rule for finding in errors_in(findings)] == ["gpu-format", "gpu-memory"]

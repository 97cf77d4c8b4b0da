"""trtllm-build's command line, for each workload and each field."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enginebuild_api.planning import trtllm_flags
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.stages import converter_for, plan_stages
from enginebuild_api.planning.trtllm_flags import ExtraArgsError, read_extra_args
from enginebuild_api.preflight import check_all, check_spec
from tests.stand_in import FOLDER
from tests.support.adapters import lora_spec
from tests.support.engines import WORKLOADS, example, flags_of, job_of
from tests.support.models import model_config
from tests.support.preflight import MODELS

INTERFACE = json.loads((FOLDER / "tensorrt_llm/interface.json").read_text())["trtllm-build"]
LIMITS = ("max_batch_size", "max_input_len", "max_seq_len", "max_num_tokens", "max_beam_width")
LAYOUTS = [(1, 1, 1), (1, 4, 1), (4, 1, 1), (1, 2, 1), (2, 2, 1), (2, 1, 1), (1, 1, 2), (2, 1, 2)]
ADAPTERS = lora_spec("a", "b")

PLUGINS = "gpt_attention_plugin=float16 gemm_plugin=float16"
LLAMA = f"{PLUGINS} max_batch_size=32 max_input_len=40 max_seq_len=60 max_beam_width=2 kv_cache_type=paged"
LLAMA += " remove_input_padding=enable"
LONG = f"{PLUGINS} max_input_len=6400 max_seq_len=6528 context_fmha=enable"
# The model, the ranks and the flags of each example. None means that a flag is left out.
EXPECTED = {
    **{
        f"llama-3.2-1b-tp{tp}-pp{pp}-cp{cp}": ("Llama-3.2-1B", tp * pp * cp, f"{LLAMA} use_paged_context_fmha=disable")
        for tp, pp, cp in LAYOUTS
    },
    "llama-3.2-1b-lookahead": (
        "Llama-3.2-1B",
        1,
        f"{LLAMA} speculative_decoding_mode=lookahead_decoding max_draft_len=39 use_paged_context_fmha=None",
    ),
    "internlm2-7b": ("InternLM2-7B", 1, "max_batch_size=1 max_beam_width=2 gemm_plugin=bfloat16"),
    "internlm2-7b-no-plugins": ("InternLM2-7B", 1, "gpt_attention_plugin=disable kv_cache_type=continuous"),
    "arctic": (
        "Snowflake-Arctic",
        1,
        "max_batch_size=4 max_input_len=4 max_seq_len=6 max_num_tokens=16 max_beam_width=1 checkpoint_dir=None "
        "gpt_attention_plugin=bfloat16 gemm_plugin=bfloat16 context_fmha=disable remove_input_padding=disable "
        "kv_cache_type=continuous use_fused_mlp=disable logits_dtype=float32",
    ),
    "mistral-7b-long": ("Mistral-7B-v0.1", 1, f"{LONG} max_batch_size=1 use_paged_context_fmha=disable"),
    "mistral-7b-long-default-batch": ("Mistral-7B-v0.1", 1, f"{LONG} max_batch_size=32 use_paged_context_fmha=disable"),
    "mistral-7b-chunked": ("Mistral-7B-v0.1", 1, f"{LONG} max_num_tokens=2048 use_paged_context_fmha=enable"),
    "mistral-7b-korean-fp8-lora": (
        "Mistral-7B-v0.1",
        1,
        "lora_plugin=auto gemm_plugin=auto max_batch_size=8 max_input_len=32256 max_seq_len=33280 "
        "use_paged_context_fmha=enable lora_dir=/workspace/runs/run/lora/0",
    ),
    "mistral-nemo-minitron-8b-fp8-lora": ("Mistral-NeMo-Minitron-8B", 1, "lora_plugin=auto max_lora_rank=8"),
}


def build_stage(job):
    """Its flags, once they are known to be 1.2.1's and to state every limit."""
    [stage] = [stage for stage in plan_stages(job) if stage.name == "build"]
    flags = flags_of(stage.argv)
    for name, value in flags.items():
        assert set(value.split()) <= set(INTERFACE[f"--{name}"].get("choices", value.split())), name
    assert all(flags[name].isdigit() for name in LIMITS)
    return stage, flags


def errors_of(job):
    return [str(found) for found in check_all(job.spec, Facts(shape=job.shape)) if found.severity == "error"]


def test_every_text_example_is_expected():
    assert {path.stem for path in WORKLOADS.glob("*.yaml")} == EXPECTED.keys()


@pytest.mark.parametrize("name", EXPECTED)
def test_a_workload_passes_preflight_and_shows_its_settings(name):
    model, ranks, settings = EXPECTED[name]
    job = job_of(example(name), MODELS[model]["config"], adapters_read=False)
    stage, flags = build_stage(job)
    wanted = dict(setting.split("=") for setting in settings.split())
    assert {flag: str(flags.get(flag)) for flag in wanted} == wanted
    assert stage.ranks == ranks
    assert not errors_of(job)


def internlm2_matrix():
    for dtype, attention, gemm, fmha, beams in itertools.product(
        ("float16", "bfloat16"), (True, False), (True, False), ("on", "fp32", "off"), (1, 2, 4)
    ):
        if gemm or dtype == "float16":
            plugins = {"attention": dtype if attention else "disable", "gemm": dtype if gemm else "disable"}
            build = {"plugins": plugins, "contextFmha": {"enabled": fmha != "off", "fp32Accumulation": fmha == "fp32"}}
            spec = example("internlm2-7b") | {"dtype": dtype, "build": build}
            spec["limits"]["maxBeamWidth"] = beams
            yield job_of(spec, MODELS["InternLM2-7B"]["config"])


def test_all_54_internlm2_combinations():
    jobs = list(internlm2_matrix())
    assert len(jobs) == 54
    for job in jobs:
        flags, build = build_stage(job)[1], job.spec.build
        packed = ("disable", "continuous") if build.plugins.attention == "disable" else ("enable", "paged")
        assert (flags["remove_input_padding"], flags["kv_cache_type"]) == packed
        assert (flags["gpt_attention_plugin"], flags["gemm_plugin"]) == (build.plugins.attention, build.plugins.gemm)
        assert flags["context_fmha"] == ("enable" if build.context_fmha.enabled else "disable")
        assert (flags["max_batch_size"], flags["max_beam_width"]) == ("1", str(job.spec.limits.max_beam_width))
        assert not errors_of(job)
    # fp32 accumulation shares the engine of "on", and the engines of a dtype share a checkpoint.
    assert len({job.key for job in jobs}) == 36
    assert len({job.checkpoint_dir for job in jobs}) == 2


@pytest.mark.parametrize(
    ("spec", "wanted"),
    [
        ({}, {"gemm_plugin": "auto", "kv_cache_type": "paged", "use_paged_context_fmha": None, "lora_plugin": None}),
        ({"quantization": {"format": "fp8"}}, {"gemm_plugin": "disable"}),
        ({"quantization": {"format": "nvfp4"}}, {"gemm_plugin": "nvfp4"}),
        ({"quantization": {"format": "int4_awq"}}, {"gemm_plugin": "auto"}),
        ({"parallelism": {"context": 2}}, {"use_paged_context_fmha": "disable"}),
        ({"lora": ADAPTERS}, {"lora_plugin": "auto", "max_lora_rank": "8", "lora_target_modules": "attn_q attn_v"}),
        ({"lora": ADAPTERS | {"maxRank": 64}}, {"max_lora_rank": "64"}),
        ({"build": {"timingCache": False}}, {"input_timing_cache": None}),
        (
            {"build": {"logits": {"gatherContext": True}}},
            {"gather_context_logits": "", "gather_generation_logits": None},
        ),
        ({"speculative": {"lookahead": {"windowSize": 7, "ngramSize": 3}}}, {"max_draft_len": "23"}),
        ({"build": {"extraArgs": ["--fast_build", "--log_level=error"]}}, {"fast_build": "", "log_level": "error"}),
    ],
)
def test_defaults_and_derived_flags(spec, wanted):
    flags = build_stage(job_of(spec))[1]
    assert {name: flags.get(name) for name in wanted} == wanted


def test_each_field_reaches_the_flag_that_extra_args_says_it_decides():
    values = {
        **dict.fromkeys(["plugins.moe", "plugins.lora", "plugins.gemmAllReduce", "logits.dtype"], "float16"),
        **dict.fromkeys(["plugins.gemmSwiglu", "plugins.lowLatencyGemm", "plugins.lowLatencyGemmSwiglu"], "fp8"),
        **dict.fromkeys(["contextFmha.paged", "contextFmha.fp8", "fusedMlp", "reduceFusion", "multipleProfiles"], True),
        **dict.fromkeys(["logits.gatherContext", "logits.gatherGeneration"], True),
        **dict.fromkeys(["tokensPerBlock", "optNumTokens"], 64),
    }
    usual = build_stage(job_of({}))[1]
    for path, value in values.items():
        for name in reversed(f"build.{path}".split(".")):
            value = {name: value}
        [added] = build_stage(job_of(value))[1].keys() - usual.keys()
        assert trtllm_flags.FIELDS[added] == f"build.{path}"


def test_fewer_gpus_than_ranks():
    job = job_of({"parallelism": {"tensor": 4, "context": 2}, "gpu": {"count": 3}, "validation": {"skip": True}})
    assert [(stage.name, stage.ranks) for stage in plan_stages(job)] == [("convert", 3), ("build", 3)]
    layout = job.spec.parallelism.layout
    for processes in range(1, layout.world + 1):
        written = [shard for process in range(processes) for shard in layout.shards_of(process, processes)]
        assert sorted(written) == [0, 1, 2, 3]


def test_our_table_of_flags_is_the_recorded_interface():
    recorded = {name[2:]: facts for flag, facts in INTERFACE.items() for name in (flag, *facts.get("aliases", []))}
    assert recorded.keys() == trtllm_flags.ALL - {"help"}
    for name, takes in trtllm_flags.EXTRA.items():
        facts = recorded[name]
        assert takes == {"store_true": None, "int": int}.get(facts["type"], tuple(facts.get("choices", ())))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--output_dir", "/tmp"], "would set a path"),
        (["--model_cls_file=evil.py"], "would set a path or load code"),
        (["--output_d=/tmp"], "would set a path"),
        (["--max_batch", "4"], "Set limits.maxBatchSize instead"),
        (["--max_decoder_seq_len=9"], "Set limits.maxSeqLen instead"),
        (["--paged_kv_cache", "disable"], "Set build.kvCacheType instead"),
        (["--fast"], "short for --fast_build"),
        (["--dry_run"], "would leave no engine"),
        (["--gpus_per_node", "4"], "1.2.1 has no --gpus_per_node"),
        ([":", "-n", "1", "hostname"], "is not a flag"),
        (["--log_level", ":"], "cannot be ':'"),
        (["--mca", "btl", "tcp"], "has no --mca"),
        (["--fast_build --weight_sparsity"], "an item of its own"),
        (["--max_encoder_input_len"], "Give a whole number"),
        (["--strip_plan"], "cannot run"),
    ],
)
def test_extra_args_that_are_refused(words, said):
    [finding] = check_spec(job_of({"build": {"extraArgs": words}}).spec)
    assert (finding.field, finding.severity) == ("spec.build.extraArgs", "error")
    assert said in str(finding)


FLAG_PARTS = st.builds(lambda flag, cut: flag[:cut], st.sampled_from(sorted(INTERFACE)), st.sampled_from([6, 12, 99]))
WORDS = FLAG_PARTS | st.sampled_from(["enable", "7", "auto", ":", "--", "-x", "--fast_build"]) | st.text(max_size=4)


@given(st.lists(WORDS | st.builds("{}={}".format, FLAG_PARTS, WORDS), min_size=1, max_size=3))
def test_extra_args_never_change_what_the_fields_set(words):
    try:
        read_extra_args(words)
    except ExtraArgsError:
        return
    plain, job = job_of({}), job_of({"build": {"extraArgs": words}})
    flags = build_stage(job.replace(artifact_dir=plain.artifact_dir))[1]
    assert {name: value for name, value in flags.items() if name not in trtllm_flags.EXTRA} == build_stage(plain)[1]


@pytest.mark.parametrize(
    ("architecture", "from_config", "converter"),
    [
        ("Qwen2ForCausalLM", False, "native"),
        ("Qwen3ForCausalLM", False, "native"),
        ("Qwen2MoeForCausalLM", False, "library"),
        ("ArcticForCausalLM", False, "library"),
        ("ArcticForCausalLM", True, "native"),
        ("GraniteMoeForCausalLM", True, "library"),
    ],
)
def test_which_converter_an_architecture_takes(architecture, from_config, converter):
    config = model_config(architectures=[architecture])
    job = job_of({"model": {"config": config}} if from_config else {}, config)
    assert converter_for(job) == converter
    assert ("model_config" in build_stage(job)[1]) == from_config


def test_a_residual_mlp_has_no_random_checkpoint():
    [error] = errors_of(job_of({"model": example("arctic")["model"], "output": "TensorRTCheckpoint"}))
    assert "residual_mlp can only be an unquantized TensorRTEngine" in error

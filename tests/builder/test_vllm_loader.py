"""vLLM's own loader reads what we write. It is a second reader of ModelOpt's format, and is not TensorRT-LLM."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from benchmarks.harness import ROOT
from enginebuild_builder.checkpoint.hf_folder import stored_tensors
from tests.support.architectures import ARCHITECTURES, save_tiny
from tests.support.auto import chosen
from tests.support.gate import build, with_setting

pytestmark = pytest.mark.full

# vLLM builds their sparse attention only on a GPU.
NEED_A_GPU = ("deepseek_v32", "deepseek_v4", "glm_moe_dsa")
# vLLM has no biases for experts in ModelOpt's formats.
BIASED_EXPERTS = ("gpt_oss",)
MODELS = [name for name in ARCHITECTURES if name not in NEED_A_GPU + BIASED_EXPERTS]
WITHOUT_CACHE = ("qwen3_classifier", "qwen3_bare")
# vLLM has no experts in fp8_row or fp8_block.
DENSE = ("llama", "qwen3", "qwen3_vl", "qwen3_5", "idefics3", *WITHOUT_CACHE)
ALGORITHMS = {"fp8": "FP8", "nvfp4": "NVFP4", "fp8_row": "FP8_PER_CHANNEL_PER_TOKEN", "fp8_block": "FP8_PB_WO"}
# A model, a format and the KV cache's format.
BUILDS = [
    *((model, "fp8", "none" if model in WITHOUT_CACHE else "fp8") for model in MODELS),
    *((model, "nvfp4", "none") for model in MODELS),
    *((model, name, "none") for model in DENSE for name in ("fp8_row", "fp8_block")),
    ("qwen3", "fp8", "none"),
    ("qwen3_moe", "nvfp4", "fp8"),
]
# With attention in FP8 and some of it unquantized, and as auto chooses.
MIXED = ("llama", "qwen3", "qwen3_moe", "mixtral", "granitemoe", "qwen3_5_moe")
OVERRIDES = [{"modules": ["*.self_attn"], "format": "fp8"}, {"modules": ["*.1.self_attn.o_proj"], "format": "none"}]
DECLARATIONS = ("config.json", "hf_quant_config.json")

LAYER = "model.layers.1."
OUTPUT, EXPERT = LAYER + "self_attn.o_proj.", LAYER + "mlp.experts.3.down_proj."


def with_tensors(change):
    def damage(folder):
        for path in folder.glob("*.safetensors"):
            tensors = {name: each.clone() for name, each in load_file(path).items()}
            save_file(change(tensors), path, {"format": "pt"})

    return damage


def without(dropped):
    return with_tensors(lambda tensors: {name: each for name, each in tensors.items() if name != dropped})


def changed(name, change, target=None):
    return with_tensors(lambda tensors: tensors | ({target or name: change(tensors[name])} if name in tensors else {}))


def excluding(file, *path):
    return with_setting(file, *path, value=["lm_head", "*mlp.gate", OUTPUT.rstrip(".")])


# What is done to an FP8 checkpoint of Qwen3-MoE, and what a fault must then say.
DAMAGE = {
    "no weight": (without(OUTPUT + "weight"), "o_proj.weight is missing"),
    "no part of a fused weight": (without(LAYER + "self_attn.v_proj.weight"), "qkv_proj.weight is missing"),
    "no input scale": (without(OUTPUT + "input_scale"), "o_proj.input_scale is missing"),
    "no KV scale": (without(LAYER + "self_attn.k_proj.k_scale"), "k_scale is missing"),
    "no weight of an expert": (without(EXPERT + "weight"), "w2_weight is missing"),
    "no scale of an expert": (without(EXPERT + "weight_scale"), "w2_weight_scale is missing"),
    "a bias too many": (changed(OUTPUT + "input_scale", torch.clone, OUTPUT + "bias"), "o_proj.bias is left over"),
    "unquantized": (changed(OUTPUT + "weight", torch.Tensor.bfloat16), "is taken for torch.float8_e4m3fn"),
    "too many rows": (changed(LAYER + "self_attn.k_proj.weight", lambda each: each.repeat(2, 1)), "has the shape"),
    "excluded in one file": (excluding("config.json", "quantization_config", "ignore"), "o_proj"),
    "excluded in the other": (excluding("hf_quant_config.json", "quantization", "exclude_modules"), "o_proj"),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("vllm")
    sources = {model: save_tiny(model, root / model) for model in MODELS}
    made = {
        (model, *formats): Path(build(sources[model], *formats, validation={}).artifact_dir)
        for model, *formats in BUILDS
    }
    for model in MIXED:
        job = build(sources[model], "nvfp4", "fp8", quantization={"overrides": OVERRIDES}, validation={})
        made[model, "overrides"] = Path(job.artifact_dir)
        smallest = chosen(sources[model], 1e3)[1].estimate.kl_divergence
        made[model, "auto"] = Path(chosen(sources[model], smallest / 4)[0].artifact_dir)
    for name, (damage, _) in DAMAGE.items():
        made[name] = shutil.copytree(made["qwen3_moe", "fp8", "fp8"], root / name)
        damage(made[name])
    return made


@pytest.fixture(scope="module")
def loaded(folders, tmp_path_factory):
    report = tmp_path_factory.mktemp("report") / "report.json"
    program = ["python", "-m", "tests.support.vllm_loader", report, *folders.values()]
    subprocess.run([ROOT / "dev", "exec-vllm", *program], cwd=ROOT, check=True)
    results = json.loads(report.read_text())
    return {key: results[str(folder)] for key, folder in folders.items()}


@pytest.mark.parametrize("case", BUILDS, ids="-".join)
def test_no_tensor_is_missing_left_over_or_taken_for_another_format(case, folders, loaded):
    _, name, kv_cache = case
    codes = sorted(key for key, each in stored_tensors(folders[case]).items() if each.dtype in ("F8_E4M3", "U8"))
    assert codes
    for file in DECLARATIONS:
        result = loaded[case][file]
        assert result["faults"] == []
        assert (result["format"], result["kvCache"]) == (ALGORITHMS[name], "FP8" if kv_cache == "fp8" else None)
        assert result["quantized"] == codes


@pytest.mark.parametrize("case", [(model, way) for model in MIXED for way in ("overrides", "auto")], ids="-".join)
def test_each_module_of_a_mixture_is_loaded_in_its_own_format(case, folders, loaded):
    settings = json.loads((folders[case] / "hf_quant_config.json").read_text())["quantization"]
    assert {each["quant_algo"] for each in settings["quantized_layers"].values()} == {"FP8", "NVFP4"}
    codes = sorted(key for key, each in stored_tensors(folders[case]).items() if each.dtype in ("F8_E4M3", "U8"))
    for file in DECLARATIONS:
        assert (loaded[case][file]["faults"], loaded[case][file]["quantized"]) == ([], codes)


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_noticed(name, loaded):
    assert DAMAGE[name][1] in "\n".join(fault for result in loaded[name].values() for fault in result["faults"])

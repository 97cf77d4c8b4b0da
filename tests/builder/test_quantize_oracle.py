"""Our layer-by-layer quantization against ModelOpt's presets and exporters on the whole model, in both versions."""

import json
import subprocess

import pytest
import torch

from tests.support.models import LLAMA3_ROPE, write_model
from tests.support.quantize import export_with_modelopt, quantization_job, quantize_here, read_tensors

HF, RANKS = "PyTorchCheckpoint", "TensorRTCheckpoint"
SMALL = {"num_hidden_layers": 2, "hidden_size": 128, "intermediate_size": 128, "head_dim": 16}
TP2_PP2 = {"tensor": 2, "pipeline": 2}


def case(output, name, model=None, parallelism=TP2_PP2, **quantization):
    spec = {
        "output": output,
        "parallelism": parallelism,
        "quantization": {"format": name, "algorithm": "max", **quantization},
    }
    return SMALL | (model or {}), spec


CURRENT = {
    **{f"{name} {HF}": case(HF, name) for name in ("fp8", "int8_wo", "int4_wo", "int4_awq", "nvfp4")},
    "fp8_row": case(HF, "fp8_row"),
    "fp8_block": case(HF, "fp8_block", {"hidden_size": 256, "head_dim": 64, "intermediate_size": 256}, {}),
    **{f"{name} {RANKS}": case(RANKS, name) for name in ("int8_sq", "int4_awq", "nvfp4")},
    **{f"w4a8_awq {output}": case(output, "w4a8_awq") for output in (HF, RANKS)},
    "FP8 KV cache": case(RANKS, "fp8", kvCache="fp8"),
    "tied, with a group size": case(HF, "int4_awq", {"tie_word_embeddings": True}, groupSize=64),
    "excluded modules": case(HF, "fp8", excludeModules=["*.o_proj", "model.layers.1.mlp"]),
    "qwen2, replicated KV heads": case(RANKS, "fp8", {"family": "qwen2", "num_key_value_heads": 2}, {"tensor": 4}),
    "odd vocabulary": case(RANKS, "fp8", {"vocab_size": 301}),
}
# Only 0.37 divides an INT8 cache's range by 127, and raises a Hugging Face checkpoint's FP8 KV scales to 1.
OLD = {
    "INT8 KV cache": case(RANKS, "int8_sq", kvCache="int8"),
    "FP8 KV cache": case(RANKS, "fp8", kvCache="fp8"),
    "experts": case(RANKS, "fp8", {"family": "mixtral"}),
    "int4_awq rank files": case(RANKS, "int4_awq"),
    "w4a8_awq": case(HF, "w4a8_awq"),
    "int8_sq, rope as transformers 5 spells it": case(
        RANKS, "int8_sq", {"rope_parameters": {"rope_theta": 5e5, **LLAMA3_ROPE}}, kvCache="fp8"
    ),
}


def assert_same(folder, spec):
    ours, theirs = read_tensors(folder / "checkpoint"), read_tensors(folder / "modelopt")
    # The exporter writes no rotary table.
    ours = {key: tensor for key, tensor in ours.items() if key[1] != "embed_positions"}
    if spec["quantization"]["format"] == "int4_wo":
        # The server requires these, and ModelOpt writes none.
        assert all((ours.pop(key) == 1).all() for key in list(ours) if key[1].endswith("pre_quant_scale"))
    assert ours.keys() == theirs.keys()
    for key, tensor in ours.items():
        assert (tensor.dtype, tensor.shape) == (theirs[key].dtype, theirs[key].shape), key
        if spec["quantization"]["format"] == "w4a8_awq" and key[1].endswith(
            ("input_scale", "activation_scaling_factor")
        ):
            # ModelOpt keeps the range from before it averaged the joined modules' smoothing, which can only be wider.
            assert 0.5 < tensor / theirs[key] < 1.02, key
        elif key[1].endswith("mlp.proj.activation_scaling_factor") and any("router" in name for _, name in ours):
            # ModelOpt also sends each expert the tokens that the router does not.
            assert 0.5 < tensor / theirs[key] <= 1, key
        else:
            assert torch.equal(tensor.float(), theirs[key].float()), key
    name = "hf_quant_config.json" if spec["output"] == HF else "config.json"
    ours, theirs = (json.loads((folder / each / name).read_text()) for each in ("checkpoint", "modelopt"))
    assert ours["producer"] == theirs["producer"]
    # The exporter shortens its list with wildcards, and the tensors have shown which modules are plain.
    assert "lm_head" in ours["quantization"].pop("exclude_modules")
    theirs["quantization"].pop("exclude_modules")
    if spec["quantization"]["format"] == "fp8_block":
        # Some releases of TensorRT-LLM take only the lower case. The format's name already gives its block.
        assert theirs["quantization"].pop("group_size") == 128
        theirs["quantization"]["quant_algo"] = theirs["quantization"]["quant_algo"].lower()
    assert ours["quantization"] == theirs["quantization"]


@pytest.mark.parametrize("name", CURRENT)
def test_files_equal_the_current_exporters(tmp_path, name):
    model, spec = CURRENT[name]
    job = quantization_job(write_model(tmp_path / "model", **model), tmp_path, **spec)
    quantize_here(job)
    export_with_modelopt(job, tmp_path / "modelopt")
    assert_same(tmp_path, spec)


@pytest.fixture(scope="module")
def with_the_old_version(tmp_path_factory, pytestconfig):
    """One process makes them all, since its imports are slow."""
    folders = {name: tmp_path_factory.mktemp("old") for name in OLD}
    cases = [
        json.dumps({"source": str(write_model(folder / "model", **model)), "folder": str(folder), "spec": spec})
        for folder, (model, spec) in zip(folders.values(), OLD.values(), strict=True)
    ]
    root = pytestconfig.rootpath
    subprocess.run(
        [root / "dev", "exec-compat", "python", "-m", "tests.support.quantize", *cases],
        cwd=root,
        check=True,
    )
    return folders


@pytest.mark.parametrize("name", OLD)
def test_files_equal_those_of_modelopt_0_37(with_the_old_version, name):
    assert_same(with_the_old_version[name], OLD[name][1])

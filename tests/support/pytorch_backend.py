"""Loads an INT4 checkpoint by the rules of TensorRT-LLM's PyTorch backend, into a model that transformers runs.

The rules are those of `_torch/modules/linear.py` and of QuantConfig's exclusions. Inputs are not rounded.
"""

import json
from fnmatch import fnmatchcase

import torch
from safetensors.torch import load_file

FIRST_OF_JOINED = {
    **dict.fromkeys(("q_proj", "k_proj", "v_proj"), "q_proj"),
    **dict.fromkeys(("gate_proj", "up_proj"), "gate_proj"),
    **{name: name for name in ("qkv_proj", "gate_up_proj")},
}


def load_into(model, folder):
    """Raises KeyError where the server would."""
    settings = json.loads((folder / "hf_quant_config.json").read_text())["quantization"]
    tensors = {name: each for path in folder.glob("*.safetensors") for name, each in load_file(path).items()}
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) and not any(fnmatchcase(name, it) for it in settings["exclude_modules"]):
            packed = tensors[f"{name}.weight"].view(torch.int8)
            values = torch.stack([packed << 4 >> 4, packed >> 4], dim=1).flatten(0, 1)
            scales = tensors[f"{name}.weight_scale"].repeat_interleave(settings["group_size"], dim=1)
            tensors[f"{name}.weight"] = values * scales * _smoothing(tensors, name, settings["quant_algo"])
    assert set(model.load_state_dict(tensors, strict=False).missing_keys) <= {"lm_head.weight"}
    return model


def _smoothing(tensors, name, algorithm):
    parent, _, leaf = name.rpartition(".")
    first = f"{parent}.{FIRST_OF_JOINED.get(leaf)}"
    if f"{first}.weight" not in tensors:
        assert tensors[f"{name}.pre_quant_scale"].dtype == tensors["model.embed_tokens.weight"].dtype
        return tensors[f"{name}.pre_quant_scale"]
    return tensors.get(f"{first}.pre_quant_scale", 1) if algorithm == "W4A8_AWQ" else 1

"""A stand-in for the model classes. Like the library's, they know each shard's names and shapes.

It models the tensors of a Llama-like network, without a residual MLP. Its own converter writes no experts.
"""

import json
import math
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save, save_file
from tensorrt_llm import INTERFACE, Mapping
from tensorrt_llm.positions import default_table

from enginebuild_api.hardware.layout import Layout
from enginebuild_api.models.shape import read_shape
from enginebuild_builder.checkpoint.rank_config import checkpoint_config
from enginebuild_builder.checkpoint.rank_layout import plan_weights
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.checkpoint.writer import write_tensors
from enginebuild_builder.convert.rank_files import read_planned

UNQUANTIZED = {"lm_head", "transformer.vocab_embedding"}


@dataclass
class QuantConfig:
    quant_algo: None = None


modeling_utils = SimpleNamespace(QuantConfig=QuantConfig)


class Config:
    def __init__(self, folder, dtype, mapping):
        source = json.loads(Path(folder, "config.json").read_text())
        # As the library does, by way of transformers 4.
        assert not any(word in folder for word in ("vila", "llava")), "the path chose a vision model's loader"
        assert "auto_map" not in source or list(Path(folder).glob("*.py")), "auto_map names code that is not there"
        source.pop("rope_parameters", None)
        self.shape, self.dtype, self.mapping = read_shape(source), dtype, mapping
        self.layout = Layout(mapping.tp_size, mapping.pp_size, mapping.cp_size)

    @classmethod
    def from_hugging_face(cls, hf_config_or_dir, dtype="auto", mapping=None, quant_config=None):
        return cls(hf_config_or_dir, dtype, mapping)

    def to_json_file(self, config_file):
        config = checkpoint_config(self.shape, self.layout, self.dtype, 8) | {"mapping": self.mapping.to_dict()}
        config["max_position_embeddings"] = self.shape.max_positions
        if "moe" in config:
            # Qwen's class chooses no normalization, whatever norm_topk_prob says.
            config["moe"]["normalization_mode"] = 0 if self.shape.architecture.startswith("Qwen") else 1
        Path(config_file).write_text(json.dumps(config))


class Model:
    config_class = Config

    @classmethod
    def from_hugging_face(cls, hf_model_or_dir, dtype="auto", mapping=None, quant_config=None, **kwargs):
        assert kwargs.keys() <= {"load_model_on_cpu"}, kwargs
        assert mapping.cp_size == 1, "the loaders split weights by the rank, so they must not see context parallelism"
        self = cls()
        self.config = Config(hf_model_or_dir, dtype, mapping)
        architecture = self.config.shape.architecture
        assert INTERFACE["MODEL_MAP"][architecture] == cls.__name__, f"{cls.__name__} does not load {architecture}"
        self._source = TensorSource(Path(hf_model_or_dir))
        return self

    def save_checkpoint(self, output_dir, save_config=True):
        config, shard = self.config, self.config.mapping.rank
        path = Path(output_dir, f"rank{shard}.safetensors")
        dense = config.shape.replace(architecture="LlamaForCausalLM", experts=0)
        plans = plan_weights(dense, config.layout, shard)
        write_tensors(path, [read_planned(plan, self._source, dense, config.dtype) for plan in plans])
        # It saves every parameter, its own table too.
        table = default_table(config.shape.max_positions, config.shape.head_size)
        save_file(load_file(path) | {"embed_positions": table}, path)
        if save_config:
            config.to_json_file(Path(output_dir, "config.json"))


def __getattr__(name):
    if name not in INTERFACE["from_hugging_face"]:
        raise AttributeError(f"tensorrt_llm.models has no {name} with a from_hugging_face")
    return type(name, (Model,), {})


def load_shard(folder, config, rank):
    """The bytes of the rank's file, once it holds what the model needs. With no folder, the weights are made up."""
    shard = rank // config["mapping"]["cp_size"]
    required = parameters(config, shard)
    if folder is None:
        draw = np.random.default_rng(shard).standard_normal
        return save(
            {name: (draw(shape) / shape[-1] ** 0.5).astype(config["dtype"]) for name, shape in required.items()}
        )
    weights = Path(folder, f"rank{shard}.safetensors")
    assert weights.is_file()
    with safe_open(weights, "numpy") as file:
        if missing := required.keys() - set(file.keys()):
            raise RuntimeError(f"Required but not provided tensors:{missing}")
        if "embed_positions" in file.keys():  # noqa: SIM118
            required["embed_positions"] = [1, config["max_position_embeddings"], config["head_size"]]
        require_rounding_agrees(required, config)
        for name, shape in required.items():
            if shape and (file.get_slice(name).get_shape() or [1]) != shape:
                raise RuntimeError(f"Encounter error 'the shape is not {shape}' for parameter '{name}'")
    return weights.read_bytes()


def require_rounding_agrees(names, config):
    """A layer stays plain if its module is excluded. A weight is rounded, and so transposed, unless its tensor is."""
    quantization = config.get("quantization") or {}
    if quantization.get("quant_algo") not in ("W8A16", "W4A16"):
        return
    for name in names:
        if name.endswith(("qkv.weight", "dense.weight", "fc.weight", "proj.weight", "gate.weight")):
            module = name.rsplit(".", 2 if "moe" in config and ".mlp." in name else 1)[0]
            if is_plain(module, quantization) != is_plain(name, quantization):
                raise RuntimeError(f"Encounter error 'not the same shape as the original' for parameter '{name}'")


def is_plain(name, quantization):
    return any(fnmatchcase(name, pattern) for pattern in quantization.get("exclude_modules") or [])


def expert_parameters(config, prefix):
    """Those of MixtureOfExperts, which is quantized or not as a whole."""
    moe, hidden, mapping = config["moe"], config["hidden_size"], Mapping(**config["mapping"])
    experts, quantization = moe["num_experts"] // mapping.moe_ep_size, config.get("quantization") or {}
    width = config["moe_intermediate_size" if "qwen_type" in config else "intermediate_size"] // mapping.moe_tp_size
    rows = 2 * width if config["hidden_act"] in ("swiglu", "geglu") else width
    algorithm, found = quantization.get("quant_algo"), {f"{prefix}.router.weight": [moe["num_experts"], hidden]}
    if algorithm and not is_plain(f"{prefix}.router", quantization):
        found[f"{prefix}.router.weights_scaling_factor"] = None
    for stack, (outputs, inputs) in {f"{prefix}.fc": (rows, hidden), f"{prefix}.proj": (hidden, width)}.items():
        if algorithm in (None, "W8A16", "W4A16") or is_plain(prefix, quantization):
            found[f"{stack}.weight"] = [experts, outputs, inputs]
        elif algorithm == "FP8":
            found[f"{stack}.weight"] = [experts, outputs, inputs]
            found |= {f"{stack}.weights_scaling_factor": [experts, 1], f"{stack}.activation_scaling_factor": [1]}
        elif algorithm == "W4A16_AWQ":
            found[f"{stack}.weight"] = [experts, outputs // 2, inputs]
            found[f"{stack}.weights_scaling_factor"] = [experts, outputs, inputs // quantization["group_size"]]
            found[f"{stack}.prequant_scaling_factor"] = [inputs]
        else:
            raise ValueError(f"experts cannot be loaded as {algorithm}")
    return found


def parameters(config, shard):
    """The names and shapes that the library's model has for a shard. Stated apart from the product's own."""
    tp, pp, hidden = config["mapping"]["tp_size"], config["mapping"]["pp_size"], config["hidden_size"]
    stage, is_qwen = shard // tp, "qwen_type" in config
    attention = config["num_attention_heads"] // tp * config["head_size"]
    fused = attention + 2 * math.ceil(config["num_key_value_heads"] / tp) * config["head_size"]
    ffn, vocabulary = config["intermediate_size"] // tp, math.ceil(config["vocab_size"] / tp)
    layer = {
        "input_layernorm.weight": [hidden],
        "post_layernorm.weight": [hidden],
        "attention.qkv.weight": [fused, hidden],
        "attention.dense.weight": [hidden, attention],
        "mlp.fc.weight": [ffn, hidden],
        "mlp.gate.weight": [ffn, hidden],
        "mlp.proj.weight": [hidden, ffn],
    }
    if config.get("attn_bias", is_qwen):
        layer |= {"attention.qkv.bias": [fused]} | ({} if is_qwen else {"attention.dense.bias": [hidden]})
    if has_experts := "moe" in config:
        layer = {name: shape for name, shape in layer.items() if not name.startswith("mlp.")}
    if config.get("qwen_type") in ("qwen3", "qwen3_moe"):
        layer |= {f"attention.{part}_layernorm.weight": [config["head_size"]] for part in "qk"}
    if config.get("mlp_bias"):
        layer |= {"mlp.fc.bias": [ffn], "mlp.gate.bias": [ffn], "mlp.proj.bias": [hidden]}
    quantization = config.get("quantization") or {}
    linears = [name.removesuffix(".weight") for name, shape in layer.items() if len(shape) == 2]
    excluded = {name for name in quantization.get("exclude_modules") or [] if not name.endswith(".router")}
    if quantization.get("quant_algo") == "FP8" and excluded <= UNQUANTIZED:
        layer |= {f"{name}.{kind}_scaling_factor": [1] for name in linears for kind in ("activation", "weights")}
    elif quantization.get("quant_algo"):
        # The library repacks these as it loads them, which the stand-in does not model.
        layer |= {f"{name}.weight": None for name in linears}
    if quantization.get("kv_cache_quant_algo"):
        layer["attention.kv_cache_scaling_factor"] = [1]
    count = len(range(stage, config["num_hidden_layers"], pp))
    found = {f"transformer.layers.{index}.{name}": shape for index in range(count) for name, shape in layer.items()}
    for index in range(count * has_experts):
        found |= expert_parameters(config, f"transformer.layers.{index}.mlp")
    if stage == 0:
        rows = vocabulary if config.get("use_parallel_embedding") else config["vocab_size"]
        found["transformer.vocab_embedding.weight"] = [rows, hidden]
    if stage == pp - 1:
        found |= {"transformer.ln_f.weight": [hidden], "lm_head.weight": [vocabulary, hidden]}
    return found

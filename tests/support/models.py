"""Tiny seeded Hugging Face models, written without torch or transformers."""

import json
from pathlib import Path

import ml_dtypes  # noqa: F401 (teaches numpy the name bfloat16)
import numpy as np
from safetensors.numpy import load_file, save_file

from enginebuild_builder.inputs.random_model import tokenizer_files

FAMILIES = {
    "llama": {"architectures": ["LlamaForCausalLM"]},
    "mistral": {"architectures": ["MistralForCausalLM"], "sliding_window": None},
    "internlm2": {
        "architectures": ["InternLM2ForCausalLM"],
        "auto_map": {"AutoConfig": "configuration_internlm2.InternLM2Config"},
        "bias": False,
    },
    "qwen2": {"architectures": ["Qwen2ForCausalLM"], "use_sliding_window": False},
    "qwen3": {"architectures": ["Qwen3ForCausalLM"], "head_dim": 48},
    "mixtral": {"architectures": ["MixtralForCausalLM"], "num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_moe": {
        "architectures": ["Qwen3MoeForCausalLM"],
        "head_dim": 32,
        "num_experts": 8,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 128,
    },
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
END_OF_TEXT_ID = 256


def model_config(family="llama", *, dtype="bfloat16", **overrides):
    """A config.json in transformers 4's spelling, or in 5's when `rope_parameters` is given."""
    return {
        **FAMILIES[family],
        "model_type": family,
        "num_hidden_layers": 4,
        "hidden_size": 256,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "intermediate_size": 384,
        "vocab_size": 320,
        "max_position_embeddings": 512,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
        "bos_token_id": END_OF_TEXT_ID,
        "eos_token_id": END_OF_TEXT_ID,
        **({"dtype": dtype} if "rope_parameters" in overrides else {"torch_dtype": dtype, "rope_theta": 50000.0}),
        **overrides,
    }


def write_model(folder, family="llama", *, seed=0, dtype="bfloat16", files=1, **config_overrides) -> Path:
    """Writes config.json, the weights and a byte-level tokenizer, which needs a vocabulary of 257 or more."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = model_config(family, dtype=dtype, **config_overrides)
    _write_json(folder / "config.json", config)
    _write_weights(folder, config, seed, dtype, files)
    _write_tokenizer(folder, config["vocab_size"])
    return folder


def read_weights(folder):
    """Every tensor of a model, as numpy arrays."""
    return {name: array for path in Path(folder).glob("model*.safetensors") for name, array in load_file(path).items()}


def _internlm2_shapes(config):
    hidden, inner, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    fused = (heads + 2 * config["num_key_value_heads"]) * (hidden // heads)
    layer = {
        "attention_norm.weight": (hidden,),
        "attention.wqkv.weight": (fused, hidden),
        "attention.wo.weight": (hidden, hidden),
        "ffn_norm.weight": (hidden,),
        "feed_forward.w1.weight": (inner, hidden),
        "feed_forward.w2.weight": (hidden, inner),
        "feed_forward.w3.weight": (inner, hidden),
        **({"attention.wqkv.bias": (fused,), "attention.wo.bias": (hidden,)} if config["bias"] else {}),
    }
    numbers = range(config["num_hidden_layers"])
    return {
        "model.tok_embeddings.weight": (config["vocab_size"], hidden),
        **{f"model.layers.{number}.{name}": shape for number in numbers for name, shape in layer.items()},
        "model.norm.weight": (hidden,),
        "output.weight": (config["vocab_size"], hidden),
    }


def mlp_shapes(config):
    """Of a layer's MLP, or of its router and experts."""
    hidden, inner, parts = config["hidden_size"], config["intermediate_size"], ("gate_proj", "up_proj", "down_proj")
    if config["model_type"] == "mixtral":
        block, experts, parts = "block_sparse_moe", config["num_local_experts"], ("w1", "w3", "w2")
    elif config["model_type"] == "qwen3_moe":
        block, experts, inner = "mlp", config["num_experts"], config["moe_intermediate_size"]
    else:
        block, experts = "mlp", 0
    mlp = dict(zip(parts, [(inner, hidden), (inner, hidden), (hidden, inner)], strict=True))
    owners = [f"{block}.experts.{number}" for number in range(experts)] or [block]
    router = {f"{block}.gate": (experts, hidden)} if experts else {}
    return router | {f"{owner}.{part}": size for owner in owners for part, size in mlp.items()}


def _tensor_shapes(config):
    if config["model_type"] == "internlm2":
        return _internlm2_shapes(config)
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    head_size = config.get("head_dim") or hidden // heads
    query, key = heads * head_size, config["num_key_value_heads"] * head_size
    is_llama = config["model_type"] == "llama"
    output_bias, mlp_bias = is_llama and config.get("attention_bias"), is_llama and config.get("mlp_bias")
    qkv_bias = output_bias or config["model_type"] == "qwen2"
    linears = [
        ("self_attn.q_proj", query, hidden, qkv_bias),
        ("self_attn.k_proj", key, hidden, qkv_bias),
        ("self_attn.v_proj", key, hidden, qkv_bias),
        ("self_attn.o_proj", hidden, query, output_bias),
        *((name, *size, mlp_bias) for name, size in mlp_shapes(config).items()),
    ]
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], hidden)}
    for layer in range(config["num_hidden_layers"]):
        for name in ("input_layernorm", "post_attention_layernorm"):
            shapes[f"model.layers.{layer}.{name}.weight"] = (hidden,)
        for name in ("q_norm", "k_norm") if config["model_type"] in ("qwen3", "qwen3_moe") else ():
            shapes[f"model.layers.{layer}.self_attn.{name}.weight"] = (head_size,)
        for name, rows, columns, bias in linears:
            shapes[f"model.layers.{layer}.{name}.weight"] = (rows, columns)
            if bias:
                shapes[f"model.layers.{layer}.{name}.bias"] = (rows,)
    shapes["model.norm.weight"] = (hidden,)
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (config["vocab_size"], hidden)
    return shapes


def _random_tensor(random, name, shape):
    """Scaled so that attention is peaked, every layer matters, and the logits are a few units apart."""
    noise = random.standard_normal(shape, dtype=np.float32)
    if name.endswith("norm.weight"):
        return 1 + 0.2 * noise
    if name.endswith(".bias"):
        return 0.2 * noise
    gains = {"q_proj": 1.3, "k_proj": 1.3, "o_proj": 0.25, "down_proj": 0.2, "embed_tokens": 2.5, "lm_head": 2.5}
    gains |= {"wqkv": 1.3, "wo": 0.25, "w2": 0.2, "tok_embeddings": 2.5, "output": 2.5}
    return noise * (gains.get(name.split(".")[-2], 1.0) / shape[1] ** 0.5)


def _write_weights(folder, config, seed, dtype, files):
    random = np.random.default_rng(seed)
    shapes = _tensor_shapes(config)
    weight_map, total_size = {}, 0
    for number, names in enumerate(np.array_split(list(shapes), files), start=1):
        file = f"model-{number:05}-of-{files:05}.safetensors" if files > 1 else "model.safetensors"
        tensors = {name: _random_tensor(random, name, shapes[name]).astype(dtype) for name in map(str, names)}
        save_file(tensors, folder / file, metadata={"format": "pt"})
        (folder / file).chmod(0o644)
        weight_map |= dict.fromkeys(tensors, file)
        total_size += sum(tensor.nbytes for tensor in tensors.values())
    if files > 1:
        index = {"metadata": {"total_size": total_size}, "weight_map": weight_map}
        _write_json(folder / "model.safetensors.index.json", index)


def _write_tokenizer(folder, vocab_size):
    for name, content in tokenizer_files(vocab_size).items():
        _write_json(folder / name, content)


def _write_json(path, value):
    path.write_text(json.dumps(value, indent=1))

"""A stand-in for the library's DiT: the tensors that it loads, and the engine that trtllm-build makes of them."""

from pathlib import Path

from safetensors import safe_open

_TYPES = {"float16": "F16", "bfloat16": "BF16", "float32": "F32"}


def parameters(config):
    """Each name's type and shape. Stated apart from the product's own."""
    tp, hidden, patch = config["mapping"]["tp_size"], config["hidden_size"], config["patch_size"]
    channels, ffn, dtype = config["in_channels"], int(hidden * config["mlp_ratio"]) // tp, _TYPES[config["dtype"]]
    layers = {
        "t_embedder.mlp1": [hidden, 256],
        "t_embedder.mlp2": [hidden, hidden],
        "final_layer.linear": [patch * patch * channels * (1 + config["learn_sigma"]), hidden],
        "final_layer.adaLN_modulation": [2 * hidden // tp, hidden],
    }
    block = {
        "attn.qkv": [3 * hidden // tp, hidden],
        "attn.dense": [hidden, hidden // tp],
        "mlp.fc": [ffn, hidden],
        "mlp.proj": [hidden, ffn],
        "adaLN_modulation": [6 * hidden // tp, hidden],
    }
    for index in range(config["num_hidden_layers"]):
        layers |= {f"blocks.{index}.{name}": shape for name, shape in block.items()}
    labels = config["num_classes"] + (config["class_dropout_prob"] > 0)
    found = {
        "x_embedder.proj.weight": (dtype, [hidden, channels, patch, patch]),
        "x_embedder.proj.bias": (dtype, [hidden]),
        "y_embedder.embedding_table.weight": (dtype, [labels, hidden]),
        "pos_embed": (dtype, [1, (config["input_size"] // patch) ** 2, hidden]),
    }
    fp8 = config.get("quantization", {}).get("quant_algo") == "FP8"
    for name, shape in layers.items():
        found |= {f"{name}.weight": ("F8_E4M3" if fp8 else dtype, shape), f"{name}.bias": (dtype, shape[:1])}
        if fp8:
            found |= {f"{name}.{kind}_scaling_factor": ("F32", [1]) for kind in ("weights", "activation")}
    return found


def build_engine(arguments, config, rank):
    """The bytes of one rank's engine."""
    from tensorrt import serialize

    mapping = config["mapping"]
    assert mapping["pp_size"] == 1
    assert (config["input_size"] // config["patch_size"]) ** 2 % mapping["cp_size"] == 0
    assert arguments.remove_input_padding == "disable", "a DiT's attention takes a padded batch"
    assert arguments.bert_attention_plugin == "disable", "the stand-in does not model the BERT attention plugin"
    weights, required = (
        Path(arguments.checkpoint_dir, f"rank{rank // mapping['cp_size']}.safetensors"),
        parameters(config),
    )
    with safe_open(weights, "numpy") as file:
        if missing := required.keys() - set(file.keys()):
            raise RuntimeError(f"Required but not provided tensors:{missing}")
        for name, wanted in required.items():
            if (file.get_slice(name).get_dtype(), file.get_slice(name).get_shape()) != wanted:
                raise RuntimeError(f"Encounter error 'it is not {wanted}' for parameter '{name}'")
    # Guidance doubles the batch.
    batches, side = (2, 2 * arguments.max_batch_size), config["input_size"]
    shapes = {name: [[batch] for batch in batches] for name in ("timestep", "label")}
    shapes["latent"] = [[batch, config["in_channels"], side, side] for batch in batches]
    return serialize({"config": config, "rank": rank, "shapes": shapes}, weights.read_bytes())

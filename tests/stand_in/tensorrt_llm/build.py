"""A stand-in for trtllm-build."""

import argparse
import json
import math
import shutil
from pathlib import Path

from safetensors import safe_open
from tensorrt_llm import INTERFACE, __version__

HEAD_SIZES = (32, 48, 64, 72, 80, 96, 104, 112, 128, 144, 160, 192, 224, 256)
ARCHITECTURES = ("LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM")


def parse_arguments(argv=None):
    parser = argparse.ArgumentParser(prog="trtllm-build (stand-in)", allow_abbrev=False)
    for flag, facts in INTERFACE["trtllm-build"].items():
        names = [flag, *facts.get("aliases", [])]
        if facts["type"] == "store_true":
            parser.add_argument(*names, action="store_true")
        else:
            details = {key: facts.get(key) for key in ("default", "choices", "nargs")}
            parser.add_argument(*names, type=int if facts["type"] == "int" else str, **details)
    return parser.parse_args(argv)


def check_config(config):
    mapping = config["mapping"]
    assert config["architecture"] in ARCHITECTURES, f"Unsupported model architecture: {config['architecture']}"
    if mapping["world_size"] != mapping["tp_size"] * mapping["pp_size"] * mapping.get("cp_size", 1):
        raise ValueError("world_size must equal to tp_size * pp_size * cp_size")
    assert config["num_attention_heads"] % mapping["tp_size"] == 0, "num_attention_heads must be divisible by tp_size"
    assert config["head_size"] in HEAD_SIZES, f"Head size {config['head_size']} is not supported by MMHA"


def parameters(config, shard):
    """The names and shapes that the library's model has for a shard. Stated apart from the product's own."""
    tp, pp, hidden = config["mapping"]["tp_size"], config["mapping"]["pp_size"], config["hidden_size"]
    stage, is_qwen = shard // tp, config["architecture"] == "Qwen2ForCausalLM"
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
    if config.get("mlp_bias"):
        layer |= {"mlp.fc.bias": [ffn], "mlp.gate.bias": [ffn], "mlp.proj.bias": [hidden]}
    count = len(range(stage, config["num_hidden_layers"], pp))
    found = {f"transformer.layers.{index}.{name}": shape for index in range(count) for name, shape in layer.items()}
    if stage == 0:
        rows = vocabulary if config.get("use_parallel_embedding") else config["vocab_size"]
        found["transformer.vocab_embedding.weight"] = [rows, hidden]
    if stage == pp - 1:
        found |= {"transformer.ln_f.weight": [hidden], "lm_head.weight": [vocabulary, hidden]}
    return found


def build_rank(arguments, config, rank):
    shard = rank // config["mapping"].get("cp_size", 1)
    weights = Path(arguments.checkpoint_dir, f"rank{shard}.safetensors")
    assert weights.is_file()
    required = parameters(config, shard)
    with safe_open(weights, "numpy") as file:
        if missing := required.keys() - set(file.keys()):
            raise RuntimeError(f"Required but not provided tensors:{missing}")
        for name, shape in required.items():
            if file.get_slice(name).get_shape() != shape:
                raise RuntimeError(f"Encounter error 'the shape is not {shape}' for parameter '{name}'")
    output = Path(arguments.output_dir)
    output.mkdir(parents=True, exist_ok=True)
    if rank == 0:
        Path(arguments.output_timing_cache).write_bytes(b"stand-in")
        engine = {"version": __version__, "pretrained_config": config, "build_config": build_config(arguments)}
        (output / "config.json").write_text(json.dumps(engine, indent=4))
    shutil.copyfile(weights, output / f"rank{rank}.engine")


def build_config(arguments):
    values = vars(arguments)
    plugins = [flag.removeprefix("--") for flag, facts in INTERFACE["trtllm-build"].items() if facts.get("plugin")]
    limits = {name: value for name, value in values.items() if name.startswith("max_")}
    return limits | {"plugin_config": {name: values[name] for name in plugins}}


def main():
    arguments = parse_arguments()
    from mpi4py import MPI

    config = json.loads(Path(arguments.checkpoint_dir, "config.json").read_text())
    world = MPI.COMM_WORLD
    try:
        check_config(config)
        for rank in range(world.rank, config["mapping"]["world_size"], world.size):
            build_rank(arguments, config, rank)
    finally:
        world.Barrier()
    print("Total time of building all engines: 00:00:00 (stand-in)")


if __name__ == "__main__":
    main()

"""A stand-in for trtllm-build."""

import argparse
import json
import traceback
from pathlib import Path
from types import SimpleNamespace

from tensorrt_llm import INTERFACE, Mapping, dit
from tensorrt_llm.builder import build
from tensorrt_llm.models import load_shard

FLAGS = {flag.removeprefix("--"): facts for flag, facts in INTERFACE["trtllm-build"].items()}
COPIED = (
    *("max_batch_size", "max_input_len", "max_seq_len", "max_beam_width", "max_num_tokens", "opt_num_tokens"),
    *("max_draft_len", "max_encoder_input_len", "max_prompt_embedding_table_size", "profiling_verbosity"),
    *("gather_context_logits", "gather_generation_logits", "weight_sparsity", "weight_streaming", "kv_cache_type"),
    *("input_timing_cache", "output_timing_cache"),
)
SPECULATIVE_MODES = {None: 1, "lookahead_decoding": 8}


def parse_arguments(argv=None):
    parser = argparse.ArgumentParser(prog="trtllm-build (stand-in)", allow_abbrev=False)
    for name, facts in FLAGS.items():
        names = [f"--{name}", *facts.get("aliases", [])]
        if facts["type"] == "store_true":
            parser.add_argument(*names, action="store_true")
        else:
            details = {key: facts.get(key) for key in ("default", "choices", "nargs")}
            parser.add_argument(*names, type=int if facts["type"] == "int" else str, **details)
    arguments = parser.parse_args(argv)
    if arguments.gather_context_logits and arguments.max_draft_len:
        raise RuntimeError("Gather context logits is not support with draft len > 0.")
    if arguments.multiple_profiles == "enable" and arguments.opt_num_tokens is not None:
        raise RuntimeError("multiple_profiles is enabled, while opt_num_tokens is set.")
    return arguments


def build_config_of(arguments):
    """What the command asks the builder for. It has no way to ask for refit."""
    values, plugins = vars(arguments), {}
    for name, facts in FLAGS.items():
        if facts.get("plugin"):
            off = False if facts.get("choices") == ["enable", "disable"] else None
            plugins[name] = {"enable": True, "disable": off}.get(values[name], values[name])
    lora = {"lora_dir": [], "lora_ckpt_source": "hf", "max_lora_rank": 64, "lora_target_modules": []}
    if plugins["lora_plugin"]:
        lora |= {name: values[name] for name in lora if values[name]}
    return SimpleNamespace(
        **{name: values[name] for name in COPIED},
        speculative_decoding_mode=SPECULATIVE_MODES[arguments.speculative_decoding_mode],
        use_refit=False,
        plugin_config=plugins,
        lora_config=lora,
    )


def build_ranks(arguments, process=0, processes=1):
    path = Path(arguments.checkpoint_dir or arguments.model_config)
    config = json.loads((path if path.suffix == ".json" else path / "config.json").read_text())
    config["logits_dtype"] = arguments.logits_dtype or config.get("logits_dtype", "float32")
    config["mapping"] = Mapping(**config["mapping"]).to_dict()
    assert config["architecture"] in INTERFACE["MODEL_MAP"], f"Unsupported model architecture: {config['architecture']}"
    for rank in range(process, config["mapping"]["world_size"], processes):
        if config["architecture"] == "DiT":
            weights = dit.build_engine(arguments, config, rank)
        else:
            weights = load_shard(None if path.suffix == ".json" else path, config, rank)
        model = SimpleNamespace(config=config, rank=rank, weights=weights)
        build(model, build_config_of(arguments)).save(arguments.output_dir)


def main():
    arguments = parse_arguments()
    from mpi4py import MPI

    world, failed = MPI.COMM_WORLD, False
    try:
        build_ranks(arguments, world.rank, world.size)
    except Exception:
        traceback.print_exc()
        failed = True
    world.Barrier()
    if failed:
        print("Engine building failed, please check error log.", flush=True)
        world.Abort(1)
    print("Total time of building all engines: 00:00:00 (stand-in)")


if __name__ == "__main__":
    main()

"""Stand-ins for ModelRunnerCpp and ModelRunner."""

import json
import os
from pathlib import Path

import torch
from mpi4py import MPI
from safetensors.torch import load_file
from tensorrt_llm import INTERFACE, positions
from tensorrt_llm.session import Session, TensorInfo  # noqa: F401

from enginebuild_api.resources.spec.validation import Sampling
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.reference.config import read_config
from enginebuild_builder.modeling.reference.model import ReferenceRunner
from enginebuild_builder.modeling.runner import Request, Serving

# The library takes these through **kwargs, and drops a misspelt one in silence.
SAMPLING = {"num_beams": 1, "top_k": None, "top_p": None, "temperature": None, "random_seed": None}
PYTHON_SAMPLING = {"max_new_tokens": 20, "end_id": None, "pad_id": None, "return_dict": False}
LOADING = {"rank", "lora_dir", "multi_block_mode", "enable_context_fmha_fp32_acc"}
GENERATING = {*SAMPLING, *PYTHON_SAMPLING, "lora_uids", "output_generation_logits"}
# Tests read how each runner was loaded.
LOADED = []


def with_defaults(given, defaults, modelled):
    if unknown := given.keys() - defaults.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if ignored := given.keys() - modelled:
        raise NotImplementedError(f"the stand-in does not model {min(ignored)!r}")
    return defaults | given


def require_within(what, value, limit):
    if value > limit:
        raise RuntimeError(f"{what} ({value}) exceeds the engine or specified limit ({limit})")


class _Runner:
    def __init__(self, engine_dir, options):
        LOADED.append((type(self).__name__, options))
        folder, self.world = Path(engine_dir), Group(MPI.COMM_WORLD)
        self.config = read_config(folder, "pretrained_config")
        built = json.loads((folder / "config.json").read_text())["build_config"]
        self.built, self.options = built | built["plugin_config"] | built["lora_config"], options
        assert (options["rank"], self.config.mapping.world_size) == (self.world.rank, self.world.size)
        adapters = options["lora_dir"] or [folder / name for name in self.built["lora_dir"]]
        if self.built["lora_plugin"] and not adapters:
            raise RuntimeError(f"LoRA weights are unspecified and also unavailable in the engine_dir ({folder}).")
        # Without paged context FMHA, the library turns both off with a warning.
        paged = self.built["use_paged_context_fmha"]
        chunk = self.built["max_num_tokens"] if paged and options.get("enable_chunked_context") else None
        reuse = paged and options.get("kv_cache_enable_block_reuse", False)
        self.serving = Serving(chunk, reuse, list(map(Path, adapters)) if self.built["lora_plugin"] else [])
        weights = load_file(folder / f"rank{self.world.rank}.engine")
        table = weights.pop("embed_positions", None)
        if table is None:
            table = torch.from_numpy(
                positions.default_table(self.config.max_position_embeddings, self.config.head_size)
            )
        self.runner = ReferenceRunner(self.config, weights, self.world, torch.device("cpu"), None, self.serving)
        rope = self.runner._rope
        self.runner._rope = (
            positions.WithPlugin(rope) if self.built["gpt_attention_plugin"] else positions.WithoutPlugin(table)
        )
        self.seen = set()

    def run(self, batch_input_ids, options, windows):
        prompts, built = [ids.tolist() for ids in batch_input_ids], self.built
        longest, new_tokens, end_id = max(map(len, prompts)), options["max_new_tokens"], options["end_id"]
        require_within("Input batch size", len(prompts), self.options.get("max_batch_size") or built["max_batch_size"])
        require_within("Maximum input length", longest, self.options.get("max_input_len") or built["max_input_len"])
        require_within("Maximum input length + maximum new tokens", longest + new_tokens, built["max_seq_len"])
        require_within("Num beams", options["num_beams"], built["max_beam_width"])
        if built["kv_cache_type"] == "disabled" and new_tokens > 1:
            raise RuntimeError("Disabled KV cache is intended for context phase only now.")
        assert -1 <= end_id < self.config.vocab_size, f"EndId ({end_id}) is not within acceptable range"
        uids = options["lora_uids"] or ["-1"] * len(prompts)
        known = {"-1": None} | {str(position): position for position in range(len(self.serving.adapters))}
        adapters, sampling = [known[uid] for uid in uids], None
        if options["top_k"] != 1:
            drawn = {name: options[name] for name in ("top_k", "top_p", "temperature")}
            sampling = Sampling(**drawn, seed=options["random_seed"])
        # Only the plugin has a window.
        (window,) = set(windows if windows and built["gpt_attention_plugin"] else [None])
        fault = os.environ.get("STAND_IN_FAULT", "")
        if fault == "adapters":
            adapters = []
        request = Request(prompts, new_tokens, 1, options["num_beams"], sampling, adapters, window)
        generations = self.runner.generate(request)
        if not generations:
            return None
        rows = [
            [prompt + self.finish(prompt, tokens, fault, end_id) for tokens in (each.tokens, *each.other_beams)]
            for prompt, each in zip(prompts, generations, strict=True)
        ]
        self.seen |= set(map(tuple, prompts))
        padded = [[row + [end_id] * (built["max_seq_len"] - len(row)) for row in beams] for beams in rows]
        output = {"output_ids": torch.tensor(padded, dtype=torch.int32)}
        if not options["return_dict"]:
            return output["output_ids"]
        if options["output_generation_logits"]:
            logits = torch.stack([each.logits for each in generations])[:, None]
            padding = -self.config.vocab_size % self.config.mapping.tp_size
            output["generation_logits"] = torch.nn.functional.pad(
                logits * (torch.nan if fault == "nan" else 1), (0, padding)
            )
        return output

    def finish(self, prompt, tokens, fault, end_id):
        garbage = [(token + 7) % self.config.vocab_size for token in tokens]
        is_long = len(prompt) > self.built["max_input_len"] * 3 // 4
        tokens = {
            "garbage": garbage,
            "empty": [],
            "long-garbage": garbage if is_long else tokens,
            "long-loop": (garbage[:2] * len(tokens))[: len(tokens)] if is_long else tokens,
            "reuse": garbage if self.serving.reuse and tuple(prompt) in self.seen else tokens,
        }.get(fault, tokens)
        return tokens[: tokens.index(end_id)] if end_id in tokens else tokens


class ModelRunnerCpp(_Runner):
    @classmethod
    def from_dir(cls, engine_dir, **given):
        modelled = LOADING | {"max_input_len", "max_beam_width", "lookahead_config", "gather_generation_logits"}
        modelled |= {"max_attention_window_size", "enable_chunked_context", "max_batch_size"}
        modelled |= {"kv_cache_free_gpu_memory_fraction", "kv_cache_enable_block_reuse"}
        options = with_defaults(given, INTERFACE["ModelRunnerCpp.from_dir"], modelled)
        self = cls(engine_dir, options)
        built = self.built
        if (
            not built["gpt_attention_plugin"]
            or not built["remove_input_padding"]
            or built["kv_cache_type"] == "continuous"
        ):
            raise RuntimeError("TrtGptModelInflightBatching requires GPT attention/Mamba Conv 1d plugin")
        assert 0 < (options["kv_cache_free_gpu_memory_fraction"] or 0.9) < 1
        self.beams = options["max_beam_width"] or built["max_beam_width"]
        assert self.beams <= built["max_beam_width"]
        assert (options["max_batch_size"] or 1) <= built["max_batch_size"]
        assert bool(built["max_draft_len"]) == bool(options["lookahead_config"]), "lookahead needs engine and config"
        assert not built["max_draft_len"] or self.beams == 1, "speculative decoding runs at beam width 1"
        return self

    def generate(self, batch_input_ids, **given):
        options = with_defaults(
            given, INTERFACE["ModelRunnerCpp.generate"] | SAMPLING, GENERATING | {"lookahead_config"}
        )
        assert options["num_beams"] == self.beams, "the request's beam width must be the executor's"
        assert not self.built["max_draft_len"] or options["top_k"] == 1, "lookahead decodes greedily"
        if self.serving.chunk is None:
            require_within("Prompt length", max(map(len, batch_input_ids)), self.built["max_num_tokens"])
        gathers = self.built["gather_context_logits"] or self.built["gather_generation_logits"]
        if options["return_dict"] and (gathers or options["output_generation_logits"]):
            assert self.config.mapping.pp_size == 1, "the leader would wait for ever for the last stage's logits"
        if options["output_generation_logits"]:
            assert self.built["gather_generation_logits"] or self.options["gather_generation_logits"]
        output = self.run(batch_input_ids, options, self.options["max_attention_window_size"])
        return [] if output is None else output


class ModelRunner(_Runner):
    @classmethod
    def from_dir(cls, engine_dir, **given):
        return cls(engine_dir, with_defaults(given, INTERFACE["ModelRunner.from_dir"], LOADING))

    def generate(self, batch_input_ids, **given):
        window = {"max_attention_window_size": None}
        defaults = INTERFACE["ModelRunner.generate"] | SAMPLING | PYTHON_SAMPLING | window
        options = with_defaults(given, defaults, GENERATING | window.keys())
        require_within("Tokens in one step", sum(map(len, batch_input_ids)), self.built["max_num_tokens"])
        return self.run(batch_input_ids, options, options["max_attention_window_size"])

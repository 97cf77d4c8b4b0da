"""A stand-in for ModelRunnerCpp."""

import json
import os
from pathlib import Path

import torch
from mpi4py import MPI
from safetensors.torch import load_file
from tensorrt_llm import INTERFACE
from tensorrt_llm.session import Session, TensorInfo  # noqa: F401

from enginebuild_builder.runtime.checkpoint import read_config
from enginebuild_builder.runtime.group import Group
from enginebuild_builder.runtime.reference import ReferenceRunner
from enginebuild_builder.runtime.runner import Request

# The library takes sampling options through **kwargs, and drops a misspelt one in silence.
SAMPLING = {"top_k": None, "num_beams": 1}


def with_defaults(given, defaults, modelled):
    if unknown := given.keys() - defaults.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if ignored := given.keys() - modelled:
        raise NotImplementedError(f"the stand-in does not model {min(ignored)!r}")
    return defaults | given


def require_within(what, value, limit):
    if value > limit:
        raise RuntimeError(f"{what} ({value}) exceeds the engine or specified limit ({limit})")


class ModelRunnerCpp:
    @classmethod
    def from_dir(cls, engine_dir, **given):
        modelled = {"rank", "max_beam_width", "max_attention_window_size", "kv_cache_free_gpu_memory_fraction"}
        options = with_defaults(given, INTERFACE["ModelRunnerCpp.from_dir"], modelled)
        folder, world = Path(engine_dir), Group(MPI.COMM_WORLD)
        config = read_config(folder, "pretrained_config")
        assert options["rank"] == world.rank
        assert config.mapping.world_size == world.size
        assert 0 < (options["kv_cache_free_gpu_memory_fraction"] or 0.9) < 1
        (window,) = options["max_attention_window_size"] or [None]

        self = cls()
        self._limits = json.loads((folder / "config.json").read_text())["build_config"]
        self._beams = options["max_beam_width"] or self._limits["max_beam_width"]
        assert self._beams <= self._limits["max_beam_width"]
        self._vocabulary = config.vocab_size
        weights = load_file(folder / f"rank{world.rank}.engine")
        self._runner = ReferenceRunner(config, weights, world, torch.device("cpu"), window)
        return self

    def generate(self, batch_input_ids, **given):
        modelled = {"max_new_tokens", "end_id", "pad_id", "return_dict", "output_sequence_lengths", *SAMPLING}
        options = with_defaults(given, INTERFACE["ModelRunnerCpp.generate"] | SAMPLING, modelled)
        prompts, limits = [ids.tolist() for ids in batch_input_ids], self._limits
        longest, new_tokens, end_id = max(map(len, prompts)), options["max_new_tokens"], options["end_id"]
        require_within("Input batch size", len(prompts), limits["max_batch_size"])
        require_within("Maximum input length", longest, min(limits["max_input_len"], limits["max_num_tokens"]))
        require_within("Maximum input length + maximum new tokens", longest + new_tokens, limits["max_seq_len"])
        assert -1 <= end_id < self._vocabulary, f"EndId ({end_id}) is not within acceptable range"
        assert options["num_beams"] == self._beams, "the request's beam width must be the executor's"
        assert (self._beams, options["top_k"]) == (1, 1), "the stand-in only decodes greedily"

        generations = self._runner.generate(Request(prompts, new_tokens))
        if not generations:
            return []
        rows = [prompt + self._finish(item.tokens, end_id) for prompt, item in zip(prompts, generations, strict=True)]
        padded = [[row + [end_id] * (limits["max_seq_len"] - len(row))] for row in rows]
        output = {"output_ids": torch.tensor(padded, dtype=torch.int32)}
        if options["output_sequence_lengths"]:
            output["sequence_lengths"] = torch.tensor([[len(row)] for row in rows], dtype=torch.int32)
        return output if options["return_dict"] else output["output_ids"]

    def _finish(self, tokens, end_id):
        faults = {"": tokens, "garbage": [(token + 7) % self._vocabulary for token in tokens], "empty": []}
        tokens = faults[os.environ.get("STAND_IN_FAULT", "")]
        return tokens[: tokens.index(end_id)] if end_id in tokens else tokens

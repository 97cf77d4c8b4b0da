"""Runs an engine with TensorRT-LLM 1.2.1's C++ runner."""

from pathlib import Path

import torch

from enginebuild_api.spec.limits import ExplicitLimits
from enginebuild_builder.runtime.runner import Generation, Request

# The library's default of 0.9 suits a server. A few prompts need far less, and the source runs on this GPU next.
_KV_CACHE_SHARE = 0.5
_NO_END_TOKEN = -1


class TensorRTLLMRunner:
    def __init__(self, folder: Path, rank: int, limits: ExplicitLimits, window: int | None) -> None:
        from tensorrt_llm.runtime import ModelRunnerCpp

        self._batch_size = limits.max_batch_size
        self._runner = ModelRunnerCpp.from_dir(
            str(folder),
            rank=rank,
            max_beam_width=1,
            max_attention_window_size=[window] if window and window < limits.max_seq_len else None,
            kv_cache_free_gpu_memory_fraction=_KV_CACHE_SHARE,
        )

    def generate(self, request: Request) -> list[Generation]:
        generations = []
        for start in range(0, len(request.prompts), self._batch_size):
            prompts = request.prompts[start : start + self._batch_size]
            output = self._runner.generate(
                [torch.tensor(prompt, dtype=torch.int32) for prompt in prompts],
                max_new_tokens=request.new_tokens,
                end_id=_NO_END_TOKEN,
                pad_id=0,
                top_k=1,
                return_dict=True,
                output_sequence_lengths=True,
            )
            if output:  # Only the leader gets any.
                for prompt, ids, lengths in zip(prompts, output["output_ids"], output["sequence_lengths"], strict=True):
                    generations.append(Generation(ids[0, len(prompt) : int(lengths[0])].tolist()))
        return generations

    def close(self) -> None:
        """The executor shuts down with its last reference."""
        del self._runner

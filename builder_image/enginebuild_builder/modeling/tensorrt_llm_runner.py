"""Runs an engine with TensorRT-LLM 1.2.1's C++ runner, or with its Python one where the C++ one cannot load it."""

import gc
from itertools import takewhile
from typing import Any

import torch

from enginebuild_api.planning.stages import engine_gives_logits
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.engine_config import engine_limits, model_windows
from enginebuild_builder.modeling.runner import Generation, Request
from enginebuild_builder.modeling.serving import capacity_of, serving_of

# The library's default is 0.9. This leaves room for logits and adapters.
_KV_CACHE_SHARE = 0.8
# The executor reserves room for the logits of this many requests. An engine is built for 2048 by default.
_LARGEST_BATCH = 16
# No token has this number, and the runners pad their output with it.
_NO_END_TOKEN = -1


class TensorRTLLMRunner:
    def __init__(self, job: Job, rank: int) -> None:
        limits, build, speculative = engine_limits(job), job.spec.build, job.spec.speculative
        assert limits
        self._job, self._rank, self._limits, self._serving = job, rank, limits, serving_of(job)
        self._is_cpp = build.runs_in_executor
        lookahead = speculative and speculative.lookahead
        self._lookahead = lookahead and [lookahead.window_size, lookahead.ngram_size, lookahead.verification_set_size]
        self._gives_logits = engine_gives_logits(job.spec)
        self._batch = min(limits.max_batch_size, _LARGEST_BATCH)
        self._runner: Any = None
        self._opened_for: tuple[int, list[int] | None] | None = None

    def generate(self, request: Request) -> list[Generation]:
        longest = self._limits.max_seq_len
        windows = [min(request.window, longest)] if request.window else model_windows(self._job, longest)
        limited = windows if min(windows) < longest else None
        self._open(request.beams, limited)
        options = self._options(request) | ({} if self._is_cpp else {"max_attention_window_size": limited})
        size = self._batch
        if not self._is_cpp:  # It has no scheduler, and runs a batch in one step.
            size = max(min(size, self._limits.max_num_tokens // max(map(len, request.prompts))), 1)
        generations = []
        for start in range(0, len(request.prompts), size):
            batch = range(len(request.prompts))[start : start + size]
            if self._serving.adapters:
                options["lora_uids"] = [str(-1 if (at := request.adapter_of(index)) is None else at) for index in batch]
            prompts = [torch.tensor(request.prompts[index], dtype=torch.int32) for index in batch]
            output = self._runner.generate(prompts, **options)
            if self._rank == 0:
                generations += [self._read(output, row, len(prompt), request) for row, prompt in enumerate(prompts)]
        return generations

    def close(self) -> None:
        """The executor shuts down with its last reference."""
        self._runner = self._opened_for = None
        gc.collect()
        torch.cuda.empty_cache()

    def _open(self, beams: int, windows: list[int] | None) -> None:
        """The C++ executor is set up for one beam width and one window, so another of either loads the engine again."""
        from tensorrt_llm.runtime import ModelRunner, ModelRunnerCpp

        if self._opened_for == (beams, windows) or (self._opened_for and not self._is_cpp):
            return
        self.close()
        spec = self._job.spec
        options: dict[str, Any] = {
            "rank": self._rank,
            "lora_dir": [str(folder) for folder in self._serving.adapters] or None,
            "multi_block_mode": spec.validation.runtime.multi_block,
            "enable_context_fmha_fp32_acc": spec.build.context_fmha.fp32_accumulation,
        }
        if self._is_cpp:
            options |= {
                "max_batch_size": self._batch,
                "max_input_len": max(capacity_of(self._job).prompt, self._limits.max_prompt_len),
                "max_beam_width": beams,
                "max_attention_window_size": windows,
                "kv_cache_free_gpu_memory_fraction": _KV_CACHE_SHARE,
                "kv_cache_enable_block_reuse": self._serving.reuse,
                "enable_chunked_context": self._serving.chunk is not None,
                "lookahead_config": self._lookahead,
                "gather_generation_logits": self._gives_logits and beams == 1,
            }
        self._runner = (ModelRunnerCpp if self._is_cpp else ModelRunner).from_dir(self._job.artifact_dir, **options)
        self._opened_for = (beams, windows)

    def _options(self, request: Request) -> dict[str, Any]:
        logits = self._gives_logits and request.beams == 1
        options = {
            "max_new_tokens": request.new_tokens,
            "end_id": _NO_END_TOKEN,
            "pad_id": 0,
            "num_beams": request.beams,
            "top_k": 1,
            "return_dict": logits,
            "output_generation_logits": logits,
        }
        if sampling := request.sampling:
            options |= sampling.model_dump(by_alias=False, exclude={"seed"}) | {"random_seed": sampling.seed}
        return options | ({"lookahead_config": self._lookahead} if self._lookahead else {})

    def _read(self, output: Any, row: int, start: int, request: Request) -> Generation:
        ids = (output["output_ids"] if isinstance(output, dict) else output)[row, :, start : start + request.new_tokens]
        best, *others = (list(takewhile(lambda token: token != _NO_END_TOKEN, beam)) for beam in ids.tolist())
        if not isinstance(output, dict):
            return Generation(best, None, others)
        # Tensor parallelism pads the vocabulary.
        logits = output["generation_logits"][row, 0, : len(best), : self._job.shape.vocab_size]
        return Generation(best, logits.float().cpu(), others)

"""What an artifact can be asked, and the run-time options that validation runs it with."""

from dataclasses import dataclass
from pathlib import Path

from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.engine_config import engine_limits
from enginebuild_builder.modeling.runner import Serving


@dataclass(frozen=True)
class Capacity:
    """An engine's real limits, within the model's positions. A checkpoint has the spec's."""

    batch: int
    beams: int
    prompt: int
    sequence: int
    new_tokens: int

    def fit(self, new_tokens: int) -> tuple[int, int]:
        """The longest prompt, and how many of the new tokens there is room for after it."""
        new_tokens = max(min(new_tokens, self.new_tokens, self.sequence // 2), 1)
        return max(min(self.prompt, self.sequence - new_tokens), 1), new_tokens


def serving_of(job: Job) -> Serving:
    asked, engine = job.spec.validation.runtime, engine_limits(job)
    adapters = [Path(job.artifact_dir, "lora", str(position)) for position in range(len(job.spec.adapters()))]
    if engine is None:
        step = job.spec.limits.explicit(job.shape.max_positions).max_num_tokens
        return Serving(None if asked.chunked_context is False else step, bool(asked.kv_cache_reuse), adapters)
    # Chunks and reuse both read earlier tokens from the paged cache.
    if engine.max_chunked_prompt_len is None:
        return Serving(adapters=adapters)
    needs_chunks = engine.max_chunked_prompt_len > engine.max_prompt_len
    chunked = needs_chunks if asked.chunked_context is None else asked.chunked_context
    return Serving(engine.max_num_tokens if chunked else None, asked.kv_cache_reuse is not False, adapters)


def capacity_of(job: Job) -> Capacity:
    positions, engine = job.shape.max_positions, engine_limits(job)
    if engine is None:
        limits = job.spec.limits.explicit(positions)
        beams = max(limits.max_beam_width, job.spec.validation.beams or 1)
        sequence = min(limits.max_seq_len, positions)
        return Capacity(limits.max_batch_size, beams, limits.max_input_len, sequence, sequence)
    sequence = min(engine.max_seq_len, positions)
    return Capacity(
        batch=engine.max_batch_size,
        beams=1 if job.spec.speculative or job.spec.build.kv_cache == "disabled" else engine.max_beam_width,
        prompt=(serving_of(job).chunk and engine.max_chunked_prompt_len) or engine.max_prompt_len,
        sequence=sequence,
        new_tokens=1 if job.spec.build.kv_cache == "disabled" else sequence,
    )

"""An engine's limits, against the model and against each other."""

from collections.abc import Iterator

from enginebuild_api.errors import Reason
from enginebuild_api.models.rotary import MAX_VOLUME, rope_type, table_rows
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.preflight.findings import Finding, Fix, Rule, setting
from enginebuild_api.resources.spec import EngineBuildSpec

_SEQUENCE, _TOKENS = "spec.limits.maxSeqLen", "spec.limits.maxNumTokens"

POSITIONS = Rule("positions", _SEQUENCE, "advice", "A sequence is no longer than the model's positions.")
DEFAULT_LIMITS = Rule("default-limits", _SEQUENCE, "advice", "A long-context model has a length that was chosen.")
OUTPUT_ROOM = Rule("output-room", "spec.limits.maxInputLen", "advice", "The longest prompt leaves room for output.")
PROMPT_CAP = Rule("prompt-cap", _TOKENS, "inferred", "The longest prompt fits one step, or chunked context is on.")
VOLUME = Rule(
    "tensor-volume", _TOKENS, "inferred", "A step's hidden states have under 2^31 elements.", Reason.LIMIT_EXCEEDED
)
NO_KV_CACHE = Rule("kv-cache-disabled", "spec.build.kvCacheType", "advice", "The engine can generate several tokens.")


def check_limits(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape, build = facts.shape, spec.build
    limits, positions = spec.limits.explicit(shape.max_positions), _positions(shape)
    if limits.max_seq_len > positions:
        patch = {"limits": {"maxSeqLen": positions, "maxInputLen": min(limits.max_input_len, positions - 1)}}
        yield POSITIONS.finding(
            f"{limits.max_seq_len} tokens are more than the model's {positions} positions. The engine builds, and its "
            "output may degrade beyond them.",
            fixes=[
                setting("limits.maxSeqLen", positions),
                Fix(f"Set limits.maxSeqLen to {positions} and maxInputLen to {positions - 1}.", patch),
            ],
        )
    elif not (spec.limits.max_seq_len or spec.limits.max_input_len) and limits.max_seq_len < shape.max_positions:
        yield DEFAULT_LIMITS.finding(
            f"It is unset, so the engine takes {limits.max_seq_len} tokens of the model's {shape.max_positions}, in "
            f"batches of {limits.max_batch_size}.",
            fixes=[Fix(f"Set it: {limits.max_seq_len} keeps that.", {"limits": {"maxSeqLen": limits.max_seq_len}})],
        )
    if build.kv_cache == "disabled":
        message = "Without a KV cache, the engine gives one token for each request."
        yield NO_KV_CACHE.finding(message, fixes=[setting("build.kvCacheType", None)])
    elif limits.max_input_len == limits.max_seq_len:
        message = f"A prompt of {limits.max_input_len} tokens fills maxSeqLen, which counts the output too."
        yield OUTPUT_ROOM.finding(message, fixes=[setting("limits.maxInputLen", limits.max_seq_len - 1)])
    # Otherwise TensorRT-LLM raises maxNumTokens by itself.
    capped = build.packs_input and build.context_fmha.enabled and limits.max_input_len > limits.max_num_tokens
    if capped and not _chunks(spec):
        yield PROMPT_CAP.finding(
            f"The real limit on a prompt is {limits.max_num_tokens} tokens, not maxInputLen's {limits.max_input_len}, "
            "unless the engine has build.contextFmha.paged and is served with chunked context.",
            fixes=[setting("limits.maxNumTokens", limits.max_input_len)],
        )
    tokens = limits.step_tokens(packed=build.packs_input)
    if tokens > (most := MAX_VOLUME // shape.hidden_size):
        yield VOLUME.finding(
            f"{tokens} tokens x the hidden size {shape.hidden_size} is more than a TensorRT tensor may hold.",
            fixes=[setting("limits.maxNumTokens", most), setting("limits.maxBatchSize", most // limits.max_input_len)],
        )


def _positions(shape: ModelShape) -> int:
    if not shape.rope_scaling or rope_type(shape) not in ("linear", "dynamic"):
        return table_rows(shape)
    return max(shape.max_positions, int(min(shape.max_positions * shape.rope_scaling["factor"], MAX_VOLUME)))


def _chunks(spec: EngineBuildSpec) -> bool:
    """Whether the spec shows that chunked context is meant, and allows it."""
    paged, chunked = spec.build.context_fmha.paged, spec.validation.runtime.chunked_context
    allowed = spec.build.kv_cache == "paged" and spec.quantization.kv_cache != "int8"
    return allowed and False not in (paged, chunked) and True in (paged, chunked)

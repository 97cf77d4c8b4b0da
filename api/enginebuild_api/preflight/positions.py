"""Whether TensorRT-LLM would give each token the position that the source does."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from enginebuild_api.errors import Reason
from enginebuild_api.models.rotary import DEFAULT_BASE, MAX_VOLUME, default_table_fits, rope_type, table_rows, yarn_gain
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.preflight.findings import Finding, Fix, Rule, setting
from enginebuild_api.preflight.fixes import as_pytorch
from enginebuild_api.preflight.plugins import ATTENTION_PLUGIN
from enginebuild_api.resources.spec import MODEL, EngineBuildSpec, Output

TABLE_SIZE = Rule(
    "rotary-table",
    MODEL,
    "certain",
    "The rotary table of rank files, positions x head size, has under 2^31 elements.",
    Reason.LIMIT_EXCEEDED,
    waivable=False,
)
YARN = Rule(
    "yarn-settings",
    MODEL,
    "certain",
    "In rank files, YaRN has no attention_factor, mscale or truncate that TensorRT-LLM would read otherwise.",
    Reason.UNSUPPORTED_MODEL,
    waivable=False,
)
WITHOUT_PLUGIN = Rule(
    "positions-without-plugin",
    "spec.build.plugins.attention",
    "certain",
    "Without the attention plugin, maxSeqLen is within the model's positions and window, and the rotary table is true.",
    waivable=False,
)

_PLUGIN = setting("build.plugins.attention", "auto")


def check_positions(spec: EngineBuildSpec, facts: Facts) -> Iterator[Finding]:
    shape, rows = facts.shape, table_rows(facts.shape)
    if spec.output is Output.PYTORCH_CHECKPOINT:
        return
    if shape.family.native and rows * shape.head_size > MAX_VOLUME:
        yield TABLE_SIZE.finding(
            f"{rows} positions x the head size {shape.head_size} is more than a TensorRT tensor may hold.",
            "Lower max_position_embeddings, or YaRN's factor, in the model's config.json.",
            fixes=as_pytorch(shape),
        )
    if shape.rope_scaling and rope_type(shape) == "yarn" and (key := _misread_yarn_key(shape.rope_scaling)):
        message = f"TensorRT-LLM would not apply YaRN's {key} as transformers does."
        yield YARN.finding(message, "Use a model without it.")
    if spec.is_engine and not spec.build.has_attention_plugin:
        yield from _check_without_plugin(spec, shape)


def _check_without_plugin(spec: EngineBuildSpec, shape: ModelShape) -> Iterator[Finding]:
    limits, rows = spec.limits.explicit(shape.max_positions), table_rows(shape)
    # Our own converters write the true table. This attention reads only one.
    has_true_table = shape.family.native or spec.weightless or default_table_fits(shape.rope_base, rope_type(shape))
    if not has_true_table or shape.family.two_rope_bases:
        yield WITHOUT_PLUGIN.finding(
            f"Without it, TensorRT-LLM gives {shape.architecture} unscaled rope of base {DEFAULT_BASE:g}, which is "
            "not the model's.",
            fixes=[_PLUGIN, *as_pytorch(shape)],
        )
    elif limits.max_seq_len > (most := min(rows, shape.sliding_window or rows)):
        why = f"has only the model's {most} positions" if most == rows else f"ignores the sliding window of {most}"
        shorter = {"limits": {"maxSeqLen": most, "maxInputLen": min(limits.max_input_len, most - 1)}}
        yield WITHOUT_PLUGIN.finding(
            f"Without it, attention {why}, and limits.maxSeqLen is {limits.max_seq_len}.",
            fixes=[
                setting("limits.maxSeqLen", most),
                _PLUGIN,
                Fix(f"Set limits.maxSeqLen to {most} and maxInputLen to {most - 1}.", shorter),
            ],
        )
    if rows * rows > MAX_VOLUME:
        message = f"Without it, the engine holds a causal mask of {rows} x {rows} floats, which may not build."
        yield ATTENTION_PLUGIN.finding(message, fixes=[_PLUGIN])


def _misread_yarn_key(scaling: Mapping[str, Any]) -> str | None:
    """TensorRT-LLM always truncates, and takes the gain from mscale and mscale_all_dim, either of them alone too."""
    if not scaling.get("truncate", True):
        return "truncate"
    for key in ("attention_factor", "mscale", "mscale_all_dim", "beta_fast", "beta_slow"):
        if not isinstance(scaling.get(key, 0), int | float) or not 0 <= scaling.get(key, 0) < math.inf:
            return key
    applied = yarn_gain(scaling)
    if "attention_factor" in scaling:
        return None if math.isclose(applied, scaling["attention_factor"], rel_tol=1e-3) else "attention_factor"
    both = scaling.get("mscale") and scaling.get("mscale_all_dim")
    return None if both or math.isclose(applied, yarn_gain({"factor": scaling["factor"]})) else "mscale"

"""Converts a model inside the test's process, without MPI."""

import json

from enginebuild_api.models.shape import read_shape
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME
from enginebuild_builder.checkpoint.rank_config import checkpoint_config, rotary_table
from enginebuild_builder.checkpoint.rank_layout import plan_weights, shard_name
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.checkpoint.writer import write_tensors
from enginebuild_builder.convert.rank_files import read_planned


def shape_in(model):
    return read_shape(json.loads((model / "config.json").read_text()))


def convert(model, target, layout, dtype="bfloat16"):
    shape, source = shape_in(model), TensorSource(model)
    target.mkdir(parents=True, exist_ok=True)
    for shard in range(layout.shards):
        weights = [read_planned(plan, source, shape, dtype) for plan in plan_weights(shape, layout, shard)]
        write_tensors(target / shard_name(shard), [rotary_table(shape), *weights])
    (target / CONFIG_NAME).write_text(json.dumps(checkpoint_config(shape, layout, dtype, layout.world)))
    return target


def parallelism_of(layout):
    """As a manifest spells it."""
    sizes = {"tensor": layout.tensor, "pipeline": layout.pipeline, "context": layout.context}
    return sizes | ({"moeExpert": layout.moe_expert} if layout.moe_expert > 1 else {})

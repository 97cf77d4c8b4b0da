"""Converts a model inside the test's process, without MPI."""

import json

from enginebuild_api.models.shape import read_shape
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME, stored_tensors
from enginebuild_builder.checkpoint.rank_config import checkpoint_config
from enginebuild_builder.checkpoint.rank_layout import plan_shard
from enginebuild_builder.checkpoint.shard import shard_name, write_shard


def shape_in(model):
    return read_shape(json.loads((model / "config.json").read_text()))


def convert(model, target, layout, dtype="bfloat16"):
    shape, source = shape_in(model), stored_tensors(model)
    target.mkdir(parents=True, exist_ok=True)
    for shard in range(layout.shards):
        write_shard(target / shard_name(shard), plan_shard(shape, layout, shard), source, dtype)
    (target / CONFIG_NAME).write_text(json.dumps(checkpoint_config(shape, layout, dtype, layout.world)))
    return target

"""Converts a model inside the test's process, without MPI."""

import json

from enginebuild_api.shape import read_shape
from enginebuild_builder.convert.config import CONFIG_NAME, checkpoint_config
from enginebuild_builder.convert.plan import plan_shard
from enginebuild_builder.convert.shard import shard_name, write_shard
from enginebuild_builder.hf_checkpoint import stored_tensors


def shape_in(model):
    return read_shape(json.loads((model / "config.json").read_text()))


def convert(model, target, layout, dtype="bfloat16"):
    shape, source = shape_in(model), stored_tensors(model)
    target.mkdir(parents=True, exist_ok=True)
    for shard in range(layout.shards):
        write_shard(target / shard_name(shard), plan_shard(shape, layout, shard), source, dtype)
    (target / CONFIG_NAME).write_text(json.dumps(checkpoint_config(shape, layout, dtype, layout.world)))
    return target

"""Checks the rotary table of a rank file against the source's rope. It shares no arithmetic with the converter."""

from pathlib import Path

import torch
from safetensors import safe_open

from enginebuild_api.models.rotary import TABLE, default_table_fits, rope_type
from enginebuild_api.models.shape import ModelShape
from enginebuild_builder.modeling.reference.config import CheckpointConfig
from enginebuild_builder.modeling.reference.rank_files import shard_name
from enginebuild_builder.modeling.reference.rope import Rope

_ROWS_AT_ONCE = 4096
# A float32 angle is off by a few units in its last place, and the largest angle of a row is its position.
_TOLERANCE, _PER_POSITION = 1e-5, 4e-7


def table_problems(folder: Path, config: CheckpointConfig, shape: ModelShape, rank: int) -> list[str]:
    """For a file that `read_shard` has accepted."""
    name = shard_name(config.layout, rank)
    rope = Rope(shape.head_size, shape.rope_base, shape.rope_scaling, config.max_position_embeddings)
    with safe_open(folder / name, "pt") as file:
        if TABLE not in file.keys():  # noqa: SIM118 (it is no mapping)
            fits = default_table_fits(shape.rope_base, rope_type(shape))
            return [] if fits else [f"{name} lacks {TABLE}, so attention without the plugin would get wrong positions"]
        (stored,) = file.get_tensor(TABLE)
        for first in range(0, len(stored), _ROWS_AT_ONCE):
            rows = stored[first : first + _ROWS_AT_ONCE]
            positions = range(first, first + len(rows))
            cosines, sines = rope.table(positions).unbind(1)
            errors = (rows - torch.cat([sines, cosines], dim=1)).abs().amax(1)
            wrong = ~(errors <= _TOLERANCE + _PER_POSITION * torch.arange(positions.start, positions.stop))
            if wrong.any():
                return [f"{name}: {TABLE} is not the source's rope at position {positions[int(wrong.nonzero()[0])]}"]
    return []

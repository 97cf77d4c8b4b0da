"""The rotary table of a rank file: for each position, the sines and then the cosines of its angles."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enginebuild_api.models.rotary import TABLE, rope_type, table_rows
from enginebuild_api.models.shape import ModelShape


@dataclass(frozen=True)
class RotaryPlan:
    model: ModelShape
    name = TABLE
    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> tuple[int, ...]:
        return 1, table_rows(self.model), self.model.head_size

    def blocks(self, block_bytes: int) -> Iterator[NDArray[Any]]:
        """Angles are float32 products, as in transformers."""
        frequencies, gain = _frequencies(self.model)
        _, rows, width = self.shape
        step = max(block_bytes // (width * self.dtype.itemsize), 1)
        for first in range(0, rows, step):
            angles = np.outer(np.arange(first, min(first + step, rows)).astype(self.dtype), frequencies)
            yield np.concatenate([np.sin(angles), np.cos(angles)], axis=1) * np.float32(gain)


def _frequencies(model: ModelShape) -> tuple[NDArray[np.float32], float]:
    """Dynamic scaling starts only past the table's end."""
    plain = model.rope_base ** (-np.arange(0, model.head_size, 2) / model.head_size)
    scaling, kind = model.rope_scaling or {}, rope_type(model)
    if kind in ("default", "dynamic"):
        return plain.astype(np.float32), 1.0
    # How far each pair goes from its own frequency to the one divided by the factor.
    share = {"linear": _linear_share, "llama3": _llama3_share, "yarn": _yarn_share}[kind](model, scaling, plain)
    scaled = plain * (1 - share + share / scaling["factor"])
    return scaled.astype(np.float32), _yarn_gain(scaling) if kind == "yarn" else 1.0


def _linear_share(model: ModelShape, scaling: Mapping[str, Any], plain: NDArray[Any]) -> NDArray[Any]:
    return np.ones_like(plain)


def _llama3_share(model: ModelShape, scaling: Mapping[str, Any], plain: NDArray[Any]) -> NDArray[Any]:
    turns = scaling["original_max_position_embeddings"] * plain / math.tau
    return np.asarray(np.interp(turns, [scaling["low_freq_factor"], scaling["high_freq_factor"]], [1.0, 0.0]))


def _yarn_share(model: ModelShape, scaling: Mapping[str, Any], plain: NDArray[Any]) -> NDArray[Any]:
    def pair_that_turns(times: float) -> float:
        cycles = scaling["original_max_position_embeddings"] / (times * math.tau)
        return model.head_size / 2 * math.log(cycles, model.rope_base)

    first = max(math.floor(pair_that_turns(scaling.get("beta_fast") or 32)), 0)
    last = min(math.ceil(pair_that_turns(scaling.get("beta_slow") or 1)), model.head_size - 1)
    return np.clip((np.arange(len(plain)) - first) / (last - first or 0.001), 0, 1)


def _yarn_gain(scaling: Mapping[str, Any]) -> float:
    """Preflight has refused the settings under which this is not transformers' gain."""
    growth = 0.1 * math.log(max(scaling["factor"], 1))
    return float((1 + growth * scaling.get("mscale", 1)) / (1 + growth * scaling.get("mscale_all_dim", 0)))

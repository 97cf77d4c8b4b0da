"""Rotary position embeddings, with the scalings that the supported models use."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from enginebuild_builder.checkpoint.expected import ArtifactError


@dataclass(frozen=True)
class Rope:
    head_size: int
    base: float
    scaling: Mapping[str, Any] | None
    max_positions: int

    def table(self, positions: range) -> Tensor:
        """Cosines and sines for the last positions of a sequence, as [position, 2, head_size / 2]."""
        try:
            frequencies, gain = self._frequencies(positions.stop)
        except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
            raise ArtifactError(f"config.json: rotary_scaling cannot be used: {error!r}") from None
        angles = torch.outer(torch.arange(positions.start, positions.stop).float(), frequencies)
        return torch.stack([angles.cos(), angles.sin()], dim=1) * gain

    def _frequencies(self, length: int) -> tuple[Tensor, float]:
        scaling = self.scaling or {}
        kind = scaling.get("rope_type") or scaling.get("type") or "default"
        plain = self._unscaled(self.base)
        if kind == "default":
            return plain, 1.0
        factor = scaling["factor"]
        if kind == "linear":
            return plain / factor, 1.0
        if kind == "dynamic":
            stretch = factor * max(length / self.max_positions, 1) - (factor - 1)
            return self._unscaled(self.base * stretch ** (self.head_size / (self.head_size - 2))), 1.0
        trained = scaling.get("original_max_position_embeddings") or self.max_positions
        if kind == "llama3":
            low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
            turns = trained * plain / (2 * math.pi)
            return torch.lerp(plain / factor, plain, ((turns - low) / (high - low)).clamp(0, 1)), 1.0
        if kind == "yarn":
            return torch.lerp(plain, plain / factor, self._yarn_ramp(scaling, trained)), _yarn_gain(scaling)
        raise ValueError(f"unknown type {kind}")

    def _unscaled(self, base: float) -> Tensor:
        return 1.0 / torch.pow(base, torch.arange(0, self.head_size, 2).float() / self.head_size)

    def _yarn_ramp(self, scaling: Mapping[str, Any], trained: int) -> Tensor:
        """0 for the pairs that turn often within the trained length, rising to 1 for those that turn seldom."""
        low, high = (
            self.head_size * math.log(trained / (turns * 2 * math.pi)) / (2 * math.log(self.base))
            for turns in (scaling.get("beta_fast") or 32, scaling.get("beta_slow") or 1)
        )
        if scaling.get("truncate", True):
            low, high = math.floor(low), math.ceil(high)
        low, high = max(low, 0), min(high, self.head_size - 1)
        return ((torch.arange(self.head_size // 2) - low) / (high - low or 0.001)).clamp(0, 1)


def _yarn_gain(scaling: Mapping[str, Any]) -> float:
    if scaling.get("attention_factor") is not None:
        return float(scaling["attention_factor"])
    growth = 0.1 * math.log(max(scaling["factor"], 1))
    if scaling.get("mscale") and scaling.get("mscale_all_dim"):
        return float((1 + growth * scaling["mscale"]) / (1 + growth * scaling["mscale_all_dim"]))
    return 1 + growth


def rotate(heads: Tensor, table: Tensor) -> Tensor:
    """Turns [token, head, head_size] by a table's angles, pairing each half of a head with the other."""
    cos, sin = table[:, :1], table[:, 1:]
    first, second = heads.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)

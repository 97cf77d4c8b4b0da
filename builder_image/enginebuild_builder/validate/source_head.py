"""The source's last step, from final hidden states to logits, apart from the rest of the model.

A hidden state is dozens of times smaller than its logits, so states are what is kept while the artifact runs.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Head:
    weight: Tensor
    bias: Tensor | None
    scale: float
    cap: float | None

    def __call__(self, states: Tensor) -> Tensor:
        logits = nn.functional.linear(states.to(self.weight.device), self.weight, self.bias).mul_(self.scale)
        return logits.div_(self.cap).tanh_().mul_(self.cap) if self.cap else logits

    def reproduces(self, states: Tensor, logits: Tensor) -> bool:
        """Whether the model's own code made these logits of the last state."""
        found = self(states[-1:]).cpu()
        near = _TOLERANCE * float(logits.nan_to_num(0, 0, 0).abs().max())
        return found.shape == logits.shape and torch.allclose(found, logits, rtol=0, atol=near, equal_nan=True)


def head_of(model: Any) -> Head | None:
    """What the config suggests, for a transformers model whose head is loaded. `reproduces` tells if that is right."""
    linear, config = model.get_output_embeddings(), model.config.get_text_config()
    if not isinstance(linear, nn.Linear):
        return None

    def setting(name: str) -> float | None:
        return value if isinstance(value := getattr(config, name, None), int | float) else None

    scale = (setting("logit_scale") or setting("lm_head_multiplier") or 1) / (setting("logits_scaling") or 1)
    bias = None if linear.bias is None else linear.bias.data
    return Head(linear.weight.data, bias, scale, setting("final_logit_softcapping"))

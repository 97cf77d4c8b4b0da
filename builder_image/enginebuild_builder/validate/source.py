"""The source model as transformers runs it. Only rank 0 imports this."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from enginebuild_builder.modeling.internlm2 import internlm2_shape, load_as_llama
from enginebuild_builder.modeling.offload import last_logits, stream
from enginebuild_builder.modeling.pretrained import Pretrained
from enginebuild_builder.validate.weights import map_source


class SourceModel:
    def __init__(self, folder: Path, trust_remote_code: bool) -> None:
        self._folder, self._pretrained = folder, Pretrained(folder, trust_remote_code)

    def logits(self, sequences: Sequence[Sequence[int]], rows: Sequence[int], device: torch.device) -> list[Tensor]:
        """The logits of the last `rows[i]` positions of each sequence, from one pass over the weights."""
        return last_logits(self.load(device), sequences, rows, device)

    def load(self, device: torch.device, dtype: torch.dtype = torch.float32) -> Any:
        """The weights stay on the host in their stored type. Each is on the device, in `dtype`, only while in use."""
        if shape := internlm2_shape(self._folder):
            tensors = map_source(self._folder)
            model = load_as_llama(tensors, shape, dtype=max(tensors.values(), key=Tensor.numel).dtype)
        else:
            model = self._pretrained.model()
        return stream(model, device, dtype)

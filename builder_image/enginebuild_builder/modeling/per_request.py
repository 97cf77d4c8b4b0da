"""Sets a streamed transformers model up for one request: an adapter, by peft, and an attention window."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch


@contextmanager
def with_adapter(model: Any, folder: Path, device: torch.device, dtype: torch.dtype = torch.float32) -> Iterator[None]:
    from peft import PeftModel

    adapted = PeftModel.from_pretrained(model, str(folder), torch_device="cpu")
    try:
        for name, parameter in model.named_parameters():
            if ".lora_" in name:
                parameter.data = parameter.to(device, dtype)
        yield
    finally:
        adapted.unload()


@contextmanager
def with_window(model: Any, window: int, dtype: torch.dtype = torch.float32) -> Iterator[None]:
    with model.register_forward_pre_hook(partial(_limit_attention, window, dtype), with_kwargs=True):
        yield


def _limit_attention(
    window: int, dtype: torch.dtype, _: Any, args: Any, kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """transformers uses a four-dimensional mask as it is, in every layer."""
    ids, padding, cache = kwargs["input_ids"], kwargs.get("attention_mask"), kwargs.get("past_key_values")
    earlier = 0 if cache is None else cache.get_seq_length()
    positions = torch.arange(earlier + ids.shape[1], device=ids.device)
    distance = positions[earlier:, None] - positions
    visible = ((distance >= 0) & (distance < window)).expand(len(ids), 1, -1, -1)
    if padding is not None:
        visible = visible & (padding.bool()[:, None, None] | (distance == 0))
    return args, kwargs | {"attention_mask": torch.where(visible, 0.0, torch.finfo(dtype).min).to(dtype)}

"""Sets a streamed transformers model up for one request: an adapter, by peft, and an attention window."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from enginebuild_api.models.adapters import CONFIG_NAME, WEIGHTS_NAME
from enginebuild_builder.modeling.streamed import StreamedModel

_ROUTED = re.compile(r"base_model\.model\.(.*\.(?:experts\.\d+\.\w+|gate))\.lora_A\.weight")


@contextmanager
def with_adapter(model: StreamedModel, folder: Path) -> Iterator[None]:
    """peft cannot reach experts that are streamed. Their updates, and the routers', are added to the weights."""
    tensors, config = load_file(folder / WEIGHTS_NAME), json.loads((folder / CONFIG_NAME).read_bytes())
    updates = {}
    for match in list(filter(None, map(_ROUTED.fullmatch, tensors))):
        down, up = tensors.pop(match[0]), tensors.pop(match[0].replace(".lora_A.", ".lora_B."))
        scale = config["lora_alpha"] / len(down) ** (0.5 if config.get("use_rslora") else 1)
        updates[f"{match[1]}.weight"] = up.float() * scale, down
    with ExitStack() as undo:
        if updates:
            undo.enter_context(model.updated(updates))
            folder = Path(undo.enter_context(TemporaryDirectory()))
            save_file(tensors, folder / WEIGHTS_NAME)
            targets = sorted({name.split(".")[-3] for name in tensors})
            (folder / CONFIG_NAME).write_text(json.dumps(config | {"target_modules": targets}))
        if tensors:
            undo.enter_context(_with_peft(model.module, folder, model.device, model.dtype))
        yield


@contextmanager
def _with_peft(model: Any, folder: Path, device: torch.device, dtype: torch.dtype) -> Iterator[None]:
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

"""Sets a streamed transformers model up for one request: an adapter, by peft, and an attention window."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from enginebuild_api.models.adapters import CONFIG_NAME, WEIGHTS_NAME, mismatch
from enginebuild_builder.modeling.streamed import StreamedModel

_FIELD, _OTHER_MODEL = "spec.lora.adapters", "Use an adapter that was trained on this model"
_MATRIX = re.compile(r".*?\.(?P<layer>\d+)\.(?P<module>.*)\.lora_A\.weight")
_ROUTED = re.compile(r".*\.(experts\.\d+\.\w+|gate)")


@contextmanager
def with_adapter(model: StreamedModel, folder: Path) -> Iterator[None]:
    """As servers do, it goes by each layer's number, whatever stands before that in a tensor's name.

    peft cannot reach experts that are streamed. Their updates, and the routers', are added to the weights.
    """
    tensors, config = load_file(folder / WEIGHTS_NAME), json.loads((folder / CONFIG_NAME).read_bytes())
    updates, plain = dict[str, tuple[Tensor, Tensor]](), dict[str, tuple[Tensor, Tensor]]()
    in_model = {stored: name for name, stored in model.stored_names.items()}
    for match in filter(None, map(_MATRIX.fullmatch, tensors)):
        layer = model.layers[int(match["layer"])]
        down, up = tensors[match[0]], tensors[match[0].replace(".lora_A.", ".lora_B.")]
        own = f"{layer.path}.{match['module']}.weight"
        stored = model.stored_names.get(own) or f"{model.stored_path(layer)}.{match['module']}.weight"
        if model.weights.shapes.get(stored) != (len(up), down.shape[1]):
            raise mismatch(_FIELD, f"{match[0]} fits no module of the model", _OTHER_MODEL)
        if _ROUTED.fullmatch(match["module"]):
            scale = config["lora_alpha"] / len(down) ** (0.5 if config.get("use_rslora") else 1)
            updates[stored] = up.float() * scale, down
        else:
            plain[in_model.get(stored, own).removesuffix(".weight")] = up, down
    with (
        model.updated(updates) if updates else nullcontext(),
        _with_peft(model, config, plain) if plain else nullcontext(),
    ):
        yield


@contextmanager
def _with_peft(
    model: StreamedModel, settings: Mapping[str, Any], pairs: Mapping[str, tuple[Tensor, Tensor]]
) -> Iterator[None]:
    """peft itself would skip a tensor that it finds no module for."""
    from peft import LoraConfig, LoraModel

    config = LoraConfig(
        # A list of names would be rewritten for some mixtures of experts.
        target_modules="|".join(map(re.escape, pairs)),
        rank_pattern={re.escape(name): len(down) for name, (_, down) in pairs.items()},
        lora_alpha=settings["lora_alpha"],
        use_rslora=bool(settings.get("use_rslora")),
    )
    adapted = LoraModel(model.module, config, "default")
    try:
        for name, matrices in pairs.items():
            for kind, matrix in zip("BA", matrices, strict=True):
                parameter = model.module.get_parameter(f"{name}.lora_{kind}.default.weight")
                parameter.data = matrix.to(model.device, model.dtype)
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

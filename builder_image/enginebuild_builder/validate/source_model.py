"""The source as transformers runs it, and its tensors under the names that it has there.

InternLM2 is loaded as the Llama that computes the same, so that its remote code is never run. This shares no naming or
slicing with its family: a mistake that both made would pass validation.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from enginebuild_api.models.shape import ModelShape, read_shape
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.modeling.versions import without_weights
from enginebuild_builder.modeling.weights import Views, Weights

if TYPE_CHECKING:  # Only rank 0 always needs transformers.
    from enginebuild_builder.modeling.streamed import StreamedModel

_RENAMES = (
    (r"^output\.", "lm_head."),
    (r"\.tok_embeddings\.", ".embed_tokens."),
    (r"\.attention_norm\.", ".input_layernorm."),
    (r"\.ffn_norm\.", ".post_attention_layernorm."),
    (r"\.attention\.wo\.", ".self_attn.o_proj."),
    (r"\.feed_forward\.w1\.", ".mlp.gate_proj."),
    (r"\.feed_forward\.w2\.", ".mlp.down_proj."),
    (r"\.feed_forward\.w3\.", ".mlp.up_proj."),
)


def source_weights(folder: Path, device: torch.device, dtype: torch.dtype = torch.float32) -> Weights:
    weights = Weights.of(TensorSource(folder), device, dtype)
    return (
        Weights(_llama_tensors(Views(weights), shape), {}, device, dtype)
        if (shape := _internlm2_shape(folder))
        else weights
    )


def map_source(folder: Path, device: torch.device) -> Mapping[str, Tensor]:
    """Only what has to be dequantized is on the device."""
    return Views(source_weights(folder, device))


def load_source_model(
    folder: Path, shape: ModelShape, trust_remote_code: bool, device: torch.device, dtype: torch.dtype
) -> "StreamedModel":
    from enginebuild_builder.modeling.pretrained import Pretrained
    from enginebuild_builder.modeling.streamed import StreamedModel

    is_llama = _internlm2_shape(folder)
    outline = _llama(shape, dtype) if is_llama else Pretrained(folder, shape, trust_remote_code).outline(dtype)
    return StreamedModel(outline, shape.layers, source_weights(folder, device, dtype))


def _internlm2_shape(folder: Path) -> ModelShape | None:
    config = json.loads((folder / "config.json").read_bytes())
    return read_shape(config) if config.get("architectures") == ["InternLM2ForCausalLM"] else None


def _llama_tensors(tensors: Mapping[str, Tensor], shape: ModelShape) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in tensors.items():
        if ".attention.wqkv." in name:
            groups = tensor.unflatten(0, (shape.kv_heads, -1, shape.head_size))
            for part, heads in zip("qkv", groups.split([groups.shape[1] - 2, 1, 1], dim=1), strict=True):
                renamed[name.replace("attention.wqkv", f"self_attn.{part}_proj")] = heads.flatten(0, 2)
        elif ".rotary_emb." not in name:
            for pattern, replacement in _RENAMES:
                name = re.sub(pattern, replacement, name)
            renamed[name] = tensor
    return renamed


def _llama(shape: ModelShape, dtype: torch.dtype) -> Any:
    import transformers

    config = transformers.LlamaConfig(
        num_hidden_layers=shape.layers,
        hidden_size=shape.hidden_size,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        intermediate_size=shape.intermediate_size,
        vocab_size=shape.vocab_size,
        max_position_embeddings=shape.max_positions,
        hidden_act=shape.activation,
        rms_norm_eps=shape.norm_epsilon,
        rope_theta=shape.rope_base,
        rope_scaling=shape.rope_scaling and dict(shape.rope_scaling),
        attention_bias=shape.qkv_bias,
        tie_word_embeddings=shape.tied_embeddings,
    )
    return without_weights(lambda: transformers.AutoModelForCausalLM.from_config(config, dtype=dtype))

"""The source as transformers runs it, and its tensors under the names that it has there.

InternLM2 is loaded as the Llama that computes the same, so that its remote code is never run. This shares no naming or
slicing with its family: a mistake that both made would pass validation.
"""

import json
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from enginebuild_api.models.shape import ModelShape, read_shape
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.modeling.versions import without_weights
from enginebuild_builder.modeling.weights import Views, Weights
from enginebuild_builder.validate.adapted import with_adapter_applied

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


def stored_source(job: Job, device: torch.device, dtype: torch.dtype) -> Weights:
    """Under the names that its files have, with the adapter that the build merges."""
    folder = Path(job.source_dir)
    base = Weights.of(TensorSource(folder), device, dtype)
    if job.merged_dir is None:
        return base
    from enginebuild_builder.modeling.pretrained import Pretrained

    outline = (
        None
        if _internlm2_shape(folder)
        else Pretrained(folder, job.shape, job.spec.model.trust_remote_code).outline(dtype)
    )
    return with_adapter_applied(base, Path(job.merged_dir), outline, job.shape.tied_embeddings)


def source_weights(folder: Path, stored: Weights) -> Weights:
    if (shape := _internlm2_shape(folder)) is None:
        return stored

    def part(name: str, renamed: str) -> Tensor:
        return _llama_tensors({name: stored.view(name)}, shape)[renamed]

    computed = {
        renamed: partial(part, name, renamed)
        for name in stored.computed
        for renamed in _llama_tensors({name: stored.stored[name].to("meta")}, shape)
    }
    return Weights(_llama_tensors(Views(stored.without_adapter()), shape), {}, stored.device, stored.dtype, computed)


def load_source_model(
    folder: Path,
    shape: ModelShape,
    trust_remote_code: bool,
    device: torch.device,
    dtype: torch.dtype,
    stored: Weights | None = None,
) -> "StreamedModel":
    """With the folder's own weights, unless `stored` gives them."""
    from enginebuild_builder.modeling.pretrained import Pretrained
    from enginebuild_builder.modeling.streamed import StreamedModel

    is_llama = _internlm2_shape(folder)
    outline = _llama(shape, dtype) if is_llama else Pretrained(folder, shape, trust_remote_code).outline(dtype)
    stored = Weights.of(TensorSource(folder), device, dtype) if stored is None else stored
    return StreamedModel(outline, shape.layers, source_weights(folder, stored))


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

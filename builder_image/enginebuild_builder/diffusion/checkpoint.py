"""A DiT as TensorRT-LLM's rank files and config.json."""

from typing import Any

import torch

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.dit import ARCHITECTURE
from enginebuild_api.resources.spec import MODEL, Dtype, EngineBuildSpec
from enginebuild_api.resources.spec.diffusion import LATENT_CHANNELS, Diffusion
from enginebuild_builder.diffusion.tensors import WEIGHT_SCALE, Tensors, is_fp8, parameters

# Any value above zero gives the label table its row for no class.
_CLASS_DROPOUT = 0.1


def checkpoint_config(spec: EngineBuildSpec, dtype: Dtype) -> dict[str, Any]:
    model, layout = spec.diffusion, spec.parallelism.layout
    assert model
    return {
        "architecture": ARCHITECTURE,
        "dtype": dtype,
        "input_size": model.latent_size,
        "patch_size": model.patch_size,
        "in_channels": LATENT_CHANNELS,
        "hidden_size": model.hidden_size,
        "num_hidden_layers": model.layers,
        "num_attention_heads": model.heads,
        "mlp_ratio": model.mlp_ratio,
        "class_dropout_prob": _CLASS_DROPOUT,
        "num_classes": model.classes,
        "learn_sigma": True,
        "cfg_scale": model.guidance_scale,
        "mapping": {
            "world_size": layout.world,
            "tp_size": layout.tensor,
            "pp_size": layout.pipeline,
            "cp_size": layout.context,
            "gpus_per_node": spec.gpus_per_node,
        },
        "quantization": {"quant_algo": spec.quantization.scheme.quant_algo},
    }


def make_shard(model: Diffusion, whole: Tensors, dtype: Dtype, ranks: int, rank: int) -> Tensors:
    shard = {}
    for parameter in parameters(model, is_fp8(whole)):
        part = parameter.part(whole[parameter.name], ranks, rank)
        if not part.float().isfinite().all() or (parameter.name.endswith(WEIGHT_SCALE) and part <= 0):
            message = f"{parameter.source_name} holds NaN, infinity or a scale of zero."
            raise BuildError(Reason.SOURCE_CORRUPT, MODEL, message, "Replace the file.")
        cast = part.to(parameter.fixed_type or getattr(torch, dtype))
        if not cast.float().isfinite().all():
            message = f"{parameter.source_name} has values beyond {dtype}."
            raise BuildError(Reason.INVALID_SPEC, "spec.dtype", message, "Use bfloat16 or float32.")
        shard[parameter.name] = cast
    return dict(sorted(shard.items()))

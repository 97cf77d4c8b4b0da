"""Which pre_quant_scale tensors TensorRT-LLM's PyTorch backend reads. It joins some linear layers as it loads them."""

from collections.abc import Mapping

import torch
from torch import Tensor

from enginebuild_builder.checkpoint.expected import ArtifactError
from enginebuild_builder.modeling.quantized import HUGGING_FACE, StoredQuantization

_SETS = (
    ("q_proj", "k_proj", "v_proj"),
    ("q_proj", "k_proj"),
    ("gate_proj", "up_proj"),
    ("qkv_proj",),
    ("gate_up_proj",),
)


def require_loadable_smoothing(tensors: Mapping[str, Tensor], quantization: StoredQuantization) -> None:
    """Our runtimes apply each layer's own, and so would not show that a server does otherwise."""
    if not quantization.scheme.awq:
        return
    modules = {name.removesuffix(".weight") for name, tensor in tensors.items() if tensor.element_size() == 1}
    # Experts have a loader of their own.
    for module in sorted(module for module in modules if ".experts." not in module):
        parent, name = module[: module.rfind(".") + 1], f"{module}.{HUGGING_FACE.smoothing}"
        sets = ([parent + part for part in parts] for parts in _SETS)
        joined = next((parts for parts in sets if module in parts and modules.issuperset(parts)), None)
        if not joined:
            if name not in tensors:
                raise ArtifactError(f"the checkpoint lacks {name}, without which the server cannot load it")
            continue
        # W4A8 takes the first layer's for all of them, and W4A16 takes none.
        used = tensors.get(f"{joined[0]}.{HUGGING_FACE.smoothing}") if quantization.scheme.widened else None
        if not torch.as_tensor(tensors.get(name, 1) == (1 if used is None else used)).all():
            raise ArtifactError(f"the server joins {module} with other layers, and would ignore {name}")

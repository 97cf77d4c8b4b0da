"""Has ModelOpt quantize a layer's linear modules, with the settings of its own presets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import modelopt.torch.quantization as mtq
import torch
from modelopt.torch.export import quant_utils
from modelopt.torch.quantization.extensions import get_cuda_ext
from torch import Tensor, nn

from enginebuild_api.planning.quantized import AWQ_FORMATS
from enginebuild_api.resources.spec.quantization import Format, KvCacheFormat
from enginebuild_builder.quantize.ranges import SharedInput

# ModelOpt would compile this on first use, which takes over a minute. Without it, it uses PyTorch's operators.
get_cuda_ext.extension = None

_FP8 = {"num_bits": (4, 3), "axis": None}
_INT8 = {"num_bits": 8, "axis": None}
_INT8_ROWS = {"num_bits": 8, "axis": 0}
_KV_QUANTIZERS = {"fp8": _FP8, "int8": _INT8}


@dataclass(frozen=True)
class QuantizedLinear:
    """The fields have the names of a Hugging Face checkpoint's tensors. A scale for a whole tensor has shape [1]."""

    weight: Tensor
    weight_scale: Tensor
    weight_scale_2: Tensor | None
    input_scale: Tensor | None
    pre_quant_scale: Tensor | None


def modelopt_config(
    name: Format, group_size: int | None, kv_cache: KvCacheFormat = "none", excluded: Sequence[str] = ()
) -> dict[str, Any]:
    """`excluded` has patterns for the names of quantizers."""
    int4 = {"num_bits": 4, "block_sizes": {-1: group_size, "type": "static"}}
    fp4 = {"num_bits": (2, 1), "block_sizes": {-1: group_size, "type": "dynamic", "scale_bits": (4, 3)}, "axis": None}
    weights, inputs, algorithm = {
        "none": (None, None, "max"),
        "fp8": (_FP8, _FP8, "max"),
        "int8_sq": (_INT8_ROWS, _INT8, "smoothquant"),
        "int8_wo": (_INT8_ROWS, None, "max"),
        "int4_wo": (int4, None, "max"),
        "int4_awq": (int4, None, "awq_lite"),
        "w4a8_awq": ([int4, _FP8], _FP8, "awq_lite"),
        "nvfp4": (fp4, fp4, "max"),
    }[name]
    quantizers: dict[str, Any] = {
        "*": None,
        "*weight_quantizer": weights,
        "*input_quantizer": inputs,
        **({"*[kv]_bmm_quantizer": _KV_QUANTIZERS[kv_cache]} if kv_cache != "none" else {}),
        **dict.fromkeys(excluded),
    }
    # Older versions take a mapping, and newer ones a list.
    if isinstance(mtq.FP8_DEFAULT_CFG["quant_cfg"], dict):
        mapping = {pattern: settings or {"enable": False} for pattern, settings in quantizers.items()}
        return {"quant_cfg": mapping, "algorithm": algorithm}
    entries = [
        {"quantizer_name": pattern, "enable": bool(settings), **({"cfg": settings} if settings else {})}
        for pattern, settings in quantizers.items()
    ]
    return {"quant_cfg": entries, "algorithm": algorithm}


def calibrate(inputs: list[SharedInput], name: Format, group_size: int | None) -> None:
    """Gives the linear modules their quantizers.

    ModelOpt keeps only the peaks of what it sees, so one row of peaks stands for all tokens of all ranks.
    AWQ also compares outputs, for which it gets the sample.
    """

    def feed(_: nn.Module) -> None:
        for each in inputs:
            rows = each.sample if name in AWQ_FORMATS else each.peaks
            for linear in each.linears.values():
                linear(linear.weight.new_ones(1, linear.in_features) if rows is None else torch.atleast_2d(rows))

    linears = nn.ModuleList(linear for each in inputs for linear in each.linears.values())
    mtq.quantize(linears, modelopt_config(name, group_size), feed)


def share_scales(shared: SharedInput) -> None:
    """For linear modules that the runtime joins into one."""
    if len(shared.linears) > 1:
        quant_utils.preprocess_linear_fusion(list(shared.linears.values()))


def export(shared: SharedInput, group_size: int | None) -> dict[str, QuantizedLinear]:
    exported = {}
    for name, linear in shared.linears.items():
        smoothing = quant_utils.get_prequant_scaling_factor(linear)
        inputs: Any = linear.input_quantizer
        if shared.sample is not None and shared.peaks is not None and inputs.is_enabled:
            # The input's range is that of all tokens, and not only of AWQ's sample.
            inputs.amax = (shared.peaks * smoothing).amax()
        scale, scale_2 = quant_utils.get_weight_scaling_factor(linear), quant_utils.get_weight_scaling_factor_2(linear)
        kind = quant_utils.get_quantization_format(linear)
        weight = quant_utils.to_quantized_weight(linear.weight, scale, kind, scale_2, group_size)
        input_scale = quant_utils.get_activation_scaling_factor(linear)
        exported[name] = QuantizedLinear(weight, scale, scale_2, input_scale, smoothing)
    return exported


def kv_scales(peaks: Tensor, kv_cache: KvCacheFormat) -> Tensor:
    """Of the keys and the values. Like ModelOpt's exporters, this raises FP8's to at least 1."""
    return (peaks / torch.finfo(torch.float8_e4m3fn).max).clamp(min=1) if kv_cache == "fp8" else peaks / 127

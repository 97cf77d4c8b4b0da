"""Has ModelOpt quantize a layer's linear modules, with the settings of its own presets."""

from typing import Any

import modelopt.torch.quantization as mtq
import torch
from modelopt.torch.export import quant_utils
from modelopt.torch.quantization.extensions import get_cuda_ext
from modelopt.torch.quantization.model_calib import max_calibrate
from torch import Tensor, nn

from enginebuild_api.formats import FP8, Format, Numbers
from enginebuild_builder.modeling.versions import quant_cfg
from enginebuild_builder.quantize.linear import QuantizedLinear
from enginebuild_builder.quantize.shared_inputs import SharedInput

# ModelOpt would compile this on first use, which takes over a minute. Without it, it uses PyTorch's operators.
get_cuda_ext.extension = None


def _modelopt_config(scheme: Format, group_size: int | None) -> dict[str, Any]:
    granularity: dict[str | None, dict[str, Any]] = {
        None: {},
        "tensor": {"axis": None},
        "row": {"axis": 0},
        "group": {"block_sizes": {-1: group_size, "type": "static"}},
        "block": {"block_sizes": {-1: group_size, "type": "dynamic", "scale_bits": FP8.float_bits}, "axis": None},
    }

    def quantizer(numbers: Numbers | None, scaling: str | None = "tensor") -> Any:
        return numbers and {"num_bits": numbers.float_bits or numbers.bits, **granularity[scaling]}

    weights = quantizer(scheme.weights, scheme.scaling)
    inputs = weights if scheme.scaling == "block" else quantizer(scheme.inputs)
    quantizers = {
        "*": None,
        "*weight_quantizer": [weights, inputs] if scheme.widened else weights,
        "*input_quantizer": inputs,
    }
    return {"quant_cfg": quant_cfg(quantizers), "algorithm": scheme.calibration}


def calibrate(inputs: list[SharedInput], scheme: Format, group_size: int | None) -> None:
    """Gives the linear modules their quantizers.

    ModelOpt keeps only the amax of what it sees, so one row of amax stands for all tokens of all ranks.
    AWQ also compares outputs, for which it gets the sample.
    """

    def feed(_: nn.Module) -> None:
        for each in inputs:
            rows = each.sample if scheme.awq else each.amax
            for linear in each.linears.values():
                weight = linear.get_parameter("weight")
                linear(weight.new_ones(1, weight.shape[1]) if rows is None else torch.atleast_2d(rows))

    linears = nn.ModuleList(linear for each in inputs for linear in each.linears.values())
    for linear in linears if scheme.calibration != "max" else ():
        # Smoothing changes the weight in place, and another format may still be made of it.
        linear.weight = nn.Parameter(linear.get_parameter("weight").clone(), requires_grad=False)
    mtq.quantize(linears, _modelopt_config(scheme, group_size), feed)
    for each in inputs:
        for linear in each.linears.values() if each.weight_amax is not None else ():
            quantizer: Any = linear.weight_quantizer
            quantizer.amax = each.weight_amax


def share_scales(shared: SharedInput) -> None:
    """For linear modules that the runtime joins into one."""
    if len(shared.linears) > 1:
        quant_utils.preprocess_linear_fusion(list(shared.linears.values()))


def smoothing_of(shared: SharedInput) -> Tensor:
    """What AWQ chose."""
    first: Any = next(iter(shared.linears.values()))
    scale: Tensor = first.input_quantizer.pre_quant_scale
    return scale.float().cpu()


def smooth_again(linear: Any, factor: Tensor) -> None:
    weight = linear.weight
    linear.weight = nn.Parameter((weight.float() * factor.to(weight.device)).to(weight.dtype))
    linear.weight_quantizer.reset_amax()
    max_calibrate(linear.weight_quantizer, lambda quantizer: quantizer(linear.weight), distributed_sync=False)


def export(shared: SharedInput, group_size: int | None) -> dict[str, QuantizedLinear]:
    exported = {}
    for name, linear in shared.linears.items():
        smoothing = quant_utils.get_prequant_scaling_factor(linear)
        inputs: Any = linear.input_quantizer
        if smoothing is not None and shared.sample is not None and shared.amax is not None and inputs.is_enabled:
            # The input's range is that of all tokens, and not only of AWQ's sample.
            inputs.amax = (shared.amax * smoothing).amax()
        scale, scale_2 = quant_utils.get_weight_scaling_factor(linear), quant_utils.get_weight_scaling_factor_2(linear)
        kind = quant_utils.get_quantization_format(linear)
        weight = quant_utils.to_quantized_weight(linear.weight, scale, kind, scale_2, group_size)
        input_scale = quant_utils.get_activation_scaling_factor(linear)
        exported[name] = QuantizedLinear(weight, scale, scale_2, input_scale, smoothing)
    return exported

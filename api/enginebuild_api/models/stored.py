"""How a source that is published quantized stores its weights."""

from collections.abc import Mapping
from typing import Any

from enginebuild_api.models.values import section, typed

# Each `quant_method` that the builder reads.
READABLE_METHODS = ("fp8", "mxfp4", "modelopt", "compressed-tensors")
# With a byte of scale for 16 weights, or two for 32.
_FOUR_BITS = 4.5
_MXFP4_BITS = 4.25


def read_quantization(config: Mapping[str, Any], *, has_experts: bool) -> dict[str, Any]:
    """Fields of ModelShape, from a respelled config."""
    settings: dict[str, Any] = typed(config, "quantization_config", {})
    if not settings:
        return {}
    by_modelopt = section(settings, "producer").get("name") == "modelopt" or "quant_algo" in settings
    method = str(settings.get("quant_method", "modelopt" if by_modelopt else "unknown"))[:100]
    groups = section(settings, "config_groups")
    widths = [section(section(groups, name), "weights").get("num_bits") for name in groups]
    # Where layers differ, the experts hold nearly all of the weights.
    mixed = section(settings, "quantized_layers")
    of_experts = next((section(mixed, name) for name in mixed if ".experts" in name), settings)
    algorithm = str(of_experts.get("quant_algo"))
    if method == "mxfp4":
        experts, others = _MXFP4_BITS, 16.0
    elif (widths and all(width == 4 for width in widths)) or "FP4" in algorithm or algorithm.startswith("W4"):
        # Beside 4-bit experts, the rest is often left as it was.
        experts, others = _FOUR_BITS, 16.0 if has_experts else _FOUR_BITS
    else:
        experts, others = _MXFP4_BITS if config.get("expert_dtype") == "fp4" else 8.0, 8.0
    return {"quantized_with": method, "expert_bits": experts, "linear_bits": others}

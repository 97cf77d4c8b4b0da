"""What a quantized checkpoint must declare to its loaders."""

from collections.abc import Mapping
from typing import Any

from enginebuild_api.formats import BY_ALGORITHM, FORMATS, MIXED, TILE, Format, Numbers
from enginebuild_api.planning.quantized import algorithm, group_size
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.expected import PRESENT
from enginebuild_builder.modeling.quantized import StoredQuantization

PRODUCER = {"name": "modelopt", "version": str}


def wanted_settings(job: Job, file: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The `quantization` of hf_quant_config.json, and of the config.json of rank files.

    Where the spec lets formats differ, they are those that `file` names, which `format_problems` holds to the spec.
    """
    asked = job.spec.quantization
    wanted = _format_settings(job, asked.scheme) | {"quant_algo": algorithm(job.spec)}
    if asked.is_mixed and file:
        stored = StoredQuantization.model_validate(file["quantization"])
        wanted = _format_settings(job, stored.scheme if stored.quant_algo != asked.scheme.quant_algo else asked.scheme)
        if stored.quant_algo == MIXED:
            entries = {name: _format_settings(job, each.scheme) for name, each in stored.quantized_layers.items()}
            wanted = {"quant_algo": MIXED, "quantized_layers": entries}
    wanted["kv_cache_quant_algo"] = asked.kv_scheme.quant_algo
    return wanted | {"exclude_modules": list} if wanted["quant_algo"] else wanted


def wanted_quantization_config(job: Job, settings: Mapping[str, Any], file: Mapping[str, Any]) -> dict[str, Any]:
    """The same in compressed-tensors' words, which some servers read instead. `file` is hf_quant_config.json."""
    wanted = {key: settings[key] for key in ("quant_algo", "group_size", "quantized_layers") if settings.get(key)}
    targets: dict[Format, list[str]] = {}
    for name, each in (settings.get("quantized_layers") or {"Linear": settings}).items():
        targets.setdefault(BY_ALGORITHM.get(each["quant_algo"], FORMATS["none"]), []).append(name)
    groups = [
        _wanted_group(job, scheme, scheme.weights) | {"targets": names}
        for scheme, names in targets.items()
        if scheme.weights and scheme.weights.float_bits
    ]
    if groups:
        wanted["config_groups"] = {f"group_{number}": group for number, group in enumerate(groups)}
    if cached := job.spec.quantization.kv_scheme.numbers:
        wanted["kv_cache_scheme"] = _float_scheme(cached)
    ignored = file["quantization"].get("exclude_modules") or []
    return wanted | {"quant_method": "modelopt", "ignore": ignored, "producer": file.get("producer", PRESENT)}


def undeclared(config: Any) -> Any:
    """A source's config.json, less all that it says of its own quantization."""
    if not isinstance(config, dict):
        return config
    said = ("quantization_config", "compression_config")
    return {key: undeclared(value) for key, value in config.items() if key not in said}


def _format_settings(job: Job, scheme: Format) -> dict[str, Any]:
    wanted: dict[str, Any] = {"quant_algo": scheme.quant_algo}
    if size := group_size(job.spec, job.shape, scheme):
        wanted["group_size"] = size
    if size and scheme.scaling == "group":
        wanted |= {"has_zero_point": False, "pre_quant_scale": scheme.awq}
    return wanted


def _wanted_group(job: Job, scheme: Format, weights: Numbers) -> dict[str, Any]:
    numbers = _float_scheme(weights)
    if scheme.scaling == "tile":
        return {"weights": numbers | {"strategy": "block", "block_structure": [TILE, TILE]}}
    if scheme.scaling == "row":
        by_token = numbers | {"dynamic": True, "strategy": "token"}
        return {"input_activations": by_token, "weights": numbers | {"strategy": "channel"}}
    if size := group_size(job.spec, job.shape, scheme):
        numbers["group_size"] = size
    return {"input_activations": numbers, "weights": numbers}


def _float_scheme(numbers: Numbers) -> dict[str, Any]:
    return {"dynamic": False, "num_bits": numbers.bits, "type": "float"}

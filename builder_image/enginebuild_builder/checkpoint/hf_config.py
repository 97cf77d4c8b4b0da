"""Writes the files that describe a Hugging Face checkpoint."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from enginebuild_api.formats import BY_ALGORITHM, FP8, TILE
from enginebuild_api.models.shape import read_shape
from enginebuild_api.planning.quantized import is_carried
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.expected import without_code
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME, INDEX_NAME, SINGLE_NAME

METADATA = {"format": "pt"}
_TIED = "tie_word_embeddings"
# The second is compressed-tensors' older name.
_DESCRIPTIONS = ("quantization_config", "compression_config")


def write_description(
    job: Job, places: Mapping[str, str], size: int, quantization: Mapping[str, Any] | None = None
) -> None:
    """config.json, and an index if one is needed. `places` has the file of each tensor."""
    folder = Path(job.checkpoint_dir)
    config = json.loads(Path(job.source_dir, CONFIG_NAME).read_bytes())
    if not job.spec.model.trust_remote_code:
        config = without_code(config)
    if read_shape(config).tied_embeddings and not job.shape.tied_embeddings:
        # Most loaders would go by the flag, and skip the stored head.
        config[_TIED] = False
        if _TIED in (config.get("text_config") or ()):
            config["text_config"][_TIED] = False
    if not is_carried(job.spec, job.shape):
        config = without_quantization(config) if job.shape.quantized_with else config
        # transformers 5 reads the first and older versions the second.
        config |= {"dtype": job.dtype, "torch_dtype": job.dtype}
    write_json(folder / CONFIG_NAME, config | {"quantization_config": quantization} if quantization else config)
    if set(places.values()) != {SINGLE_NAME}:
        write_json(folder / INDEX_NAME, {"metadata": {"total_size": size}, "weight_map": dict(sorted(places.items()))})


def without_quantization(config: Mapping[str, Any]) -> dict[str, Any]:
    """A config.json that no longer says how its weights, or those of a part such as text_config, were stored."""
    return {
        key: without_quantization(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in _DESCRIPTIONS
    }


def quantization_config(file: Mapping[str, Any]) -> dict[str, Any]:
    """config.json's, from hf_quant_config.json, as ModelOpt words it for loaders that know compressed-tensors."""
    settings, config = file["quantization"], dict[str, Any]()
    if layers := settings.get("quantized_layers"):
        algorithms = {each["quant_algo"]: each for each in layers.values()}
        kinds = [(each, [name for name in layers if layers[name] == each]) for each in algorithms.values()]
    else:
        kinds = [(settings, ["Linear"])]
    groups = [group | {"targets": targets} for each, targets in kinds if (group := _config_group(each))]
    if groups:
        config["config_groups"] = {f"group_{number}": group for number, group in enumerate(groups)}
    config["ignore"] = settings.get("exclude_modules") or []
    config |= {key: settings[key] for key in ("quant_algo", "group_size", "quantized_layers") if settings.get(key)}
    if cached := settings.get("kv_cache_quant_algo"):
        config["kv_cache_scheme"] = _static_floats(FP8.bits) if cached == FP8.name else cached
    return config | {"producer": file["producer"], "quant_method": "modelopt"}


def _config_group(settings: Mapping[str, Any]) -> dict[str, Any] | None:
    scheme, group_size = BY_ALGORITHM[settings.get("quant_algo")], settings.get("group_size")
    if not (scheme.weights and scheme.weights.float_bits):
        return None
    numbers = _static_floats(scheme.weights.bits)
    # What the inputs, and what the weights, have beside that.
    extras: dict[str | None, tuple[dict[str, Any] | None, dict[str, Any]]] = {
        "tensor": ({}, {}),
        "block": ({"group_size": group_size}, {"group_size": group_size}),
        "row": ({"dynamic": True, "strategy": "token"}, {"strategy": "channel"}),
        "tile": (None, {"strategy": "block", "block_structure": [TILE, TILE]}),
    }
    inputs, weights = extras[scheme.scaling]
    group = {} if inputs is None else {"input_activations": numbers | inputs}
    return group | {"weights": numbers | weights}


def _static_floats(bits: int) -> dict[str, Any]:
    return {"dynamic": False, "num_bits": bits, "type": "float"}


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")

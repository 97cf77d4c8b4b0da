"""Whether a source is quantized as its files say. A server goes by them, and is mostly silent if they are wrong."""

import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import translate
from pathlib import Path
from typing import Any

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.formats import BY_ALGORITHM
from enginebuild_api.models.shape import ModelShape
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.native_tensors import expected_tensors
from enginebuild_builder.checkpoint.stored_description import StoredDescription
from enginebuild_builder.checkpoint.stored_forms import QuantizedWeight, is_cache_scale

# The weights' numbers, by the first of these that a `quant_algo` holds.
_NUMBERS = {"FP4": "FP4", "W4": "INT4", "FP8": "FP8", "W8": "INT8", "INT8": "INT8"}


def check_claims(
    folder: Path, shape: ModelShape, quantized: Mapping[str, QuantizedWeight], names: Collection[str]
) -> None:
    """`names` are those of all the stored tensors."""
    if not (method := shape.quantized_with):
        if quantized:
            name, weight = next(iter(quantized.items()))
            raise _disagree(f"{name} is stored as {_numbers(weight)}, but config.json has no quantization_config")
        return
    settings, description = StoredDescription(folder).settings, f"its description ({method})"
    if any(each.get("transform_config") for each in settings):
        message = "its quantization_config has a transform_config: the weights are rotated, which is not undone."
        raise BuildError(Reason.UNSUPPORTED_MODEL, MODEL, message, "Use the model's original weights.")
    declared, is_static = set(_declared_numbers(method, settings)), _has_input_scales(settings)
    # One that declares no weights may have only its KV cache quantized.
    if not quantized and (declared or not any(map(is_cache_scale, names))):
        raise _disagree(f"the model is said to be quantized ({method}), but none of its weights is")
    for name, weight in quantized.items():
        if _numbers(weight) not in declared:
            said = " and ".join(sorted(declared)) or "no quantized weights"
            raise _disagree(f"{name} is stored as {_numbers(weight)}, but {description} has {said}")
        if is_static and "input_scale" not in weight.parts:
            raise _disagree(f"{name} has no input scale, but {description} calls for one")
    # Each loader matches the exclusions of `fp8` and `mxfp4` in a way of its own.
    if method in ("modelopt", "compressed-tensors"):
        # Only of a native family is it known that loaders have these modules under these names.
        is_known = shape.family.native and declared and _covers_all(settings)
        linear = [name for name in expected_tensors(shape) if name.endswith("_proj.weight")] if is_known else []
        plain = [name for name in linear if name in names and name not in quantized]
        _check_exclusions(list(_exclusions(settings)), quantized, plain, description)


def _check_exclusions(
    patterns: list[re.Pattern[str]], quantized: Collection[str], plain: Collection[str], description: str
) -> None:
    def is_excluded(name: str) -> bool:
        return any(pattern.match(name.removesuffix(".weight")) for pattern in patterns)

    if found := next(filter(is_excluded, quantized), None):
        raise _disagree(f"{found} is stored quantized, but {description} excludes it")
    if found := next((name for name in plain if not is_excluded(name)), None):
        raise _disagree(f"{found} is stored unquantized, but {description} does not exclude it")


def _numbers(weight: QuantizedWeight) -> str:
    return f"{'FP' if weight.codes in ('e4m3', 'e5m2', 'e2m1') else 'INT'}{weight.bits}"


def _declared_numbers(method: str, settings: list[dict[str, Any]]) -> Iterator[str]:
    # DeepSeek-V4 says `fp8`, and has experts in FP4.
    yield from {"fp8": ("FP8", "FP4"), "mxfp4": ("FP4",)}.get(method, ())
    for each in settings:
        if method == "modelopt":
            algorithm = str(each.get("quant_algo")).upper()
            yield from [numbers for word, numbers in _NUMBERS.items() if word in algorithm][:1]
        elif isinstance(weights := each.get("weights"), dict):
            yield f"{'FP' if weights.get('type') == 'float' else 'INT'}{weights.get('num_bits', 8)}"


def _has_input_scales(settings: list[dict[str, Any]]) -> bool:
    """Whether every quantized module should."""
    algorithms = {str(each["quant_algo"]) for each in settings if each.get("quant_algo")} - {"MIXED_PRECISION"}
    if algorithms:
        return all(name in BY_ALGORITHM and BY_ALGORITHM[name].inputs for name in algorithms)
    return any(each.get("activation_scheme") == "static" for each in settings)


def _covers_all(settings: list[dict[str, Any]]) -> bool:
    """Whether it is for every linear module that it does not exclude, and not for those that it lists."""
    return all("quantized_layers" not in each and each.get("targets", ["Linear"]) == ["Linear"] for each in settings)


def _exclusions(settings: list[dict[str, Any]]) -> Iterator[re.Pattern[str]]:
    lists = (each.get(key) for each in settings for key in ("ignore", "exclude_modules"))
    entries = sorted({str(entry) for each in lists if isinstance(each, list) for entry in each})
    if plain := [translate(entry) for entry in entries if not entry.startswith("re:")]:
        yield re.compile("|".join(plain))
    for entry in entries:
        if entry.startswith("re:"):
            try:
                yield re.compile(entry.removeprefix("re:"))
            except re.error:
                raise _disagree(f"its description excludes {entry[:100]}, which is no regular expression") from None


def _disagree(problem: str) -> BuildError:
    remedy = "Use the config.json, and any hf_quant_config.json, that were saved with these weights."
    return BuildError(Reason.SOURCE_CORRUPT, MODEL, f"{problem}.", remedy)

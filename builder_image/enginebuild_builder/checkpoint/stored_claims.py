"""Whether a source is quantized as its files say. A server goes by them, and is mostly silent if they are wrong."""

import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import translate
from pathlib import Path
from typing import Any

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.stored_description import StoredDescription
from enginebuild_builder.checkpoint.stored_forms import QuantizedWeight, is_cache_scale

# The weights' numbers, by the first of these that a `quant_algo` holds.
_BY_ALGORITHM = {"FP4": "FP4", "W4": "INT4", "FP8": "FP8", "W8": "INT8", "INT8": "INT8"}


def check_claims(
    folder: Path, method: str | None, quantized: Mapping[str, QuantizedWeight], names: Collection[str]
) -> None:
    """`method` is the `quant_method` that the source declares, and `names` are those of all its tensors."""
    if not method:
        if quantized:
            name, weight = next(iter(quantized.items()))
            raise _disagree(f"{name} is stored as {_numbers(weight)}, but config.json has no quantization_config")
        return
    settings = StoredDescription(folder).settings
    if any(each.get("transform_config") for each in settings):
        message = "its quantization_config has a transform_config: the weights are rotated, which is not undone."
        raise BuildError(Reason.UNSUPPORTED_MODEL, MODEL, message, "Use the model's original weights.")
    declared = set(_declared_numbers(method, settings))
    # One that declares no weights may have only its KV cache quantized.
    if not quantized and (declared or not any(map(is_cache_scale, names))):
        raise _disagree(f"the model is said to be quantized ({method}), but none of its weights is")
    for name, weight in quantized.items():
        if _numbers(weight) not in declared:
            said = " and ".join(sorted(declared)) or "no quantized weights"
            raise _disagree(f"{name} is stored as {_numbers(weight)}, but its description ({method}) has {said}")
    for pattern in _exclusions(method, settings):
        if module := next(filter(pattern.match, (name.removesuffix(".weight") for name in quantized)), None):
            raise _disagree(f"{module} is stored quantized, but its description ({method}) excludes it")


def _numbers(weight: QuantizedWeight) -> str:
    return f"{'FP' if weight.codes in ('e4m3', 'e5m2', 'e2m1') else 'INT'}{weight.bits}"


def _declared_numbers(method: str, settings: list[dict[str, Any]]) -> Iterator[str]:
    # DeepSeek-V4 says `fp8`, and has experts in FP4.
    yield from {"fp8": ("FP8", "FP4"), "mxfp4": ("FP4",)}.get(method, ())
    for each in settings:
        if method == "modelopt":
            algorithm = str(each.get("quant_algo")).upper()
            yield from [numbers for word, numbers in _BY_ALGORITHM.items() if word in algorithm][:1]
        elif isinstance(weights := each.get("weights"), dict):
            yield f"{'FP' if weights.get('type') == 'float' else 'INT'}{weights.get('num_bits', 8)}"


def _exclusions(method: str, settings: list[dict[str, Any]]) -> Iterator[re.Pattern[str]]:
    """Those of `fp8` and `mxfp4` are left out: each loader matches them in a way of its own."""
    lists = (each.get(key) for each in settings for key in ("ignore", "exclude_modules"))
    entries = sorted({str(entry) for each in lists if isinstance(each, list) for entry in each})
    if method not in ("modelopt", "compressed-tensors"):
        return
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

"""Each module here has FAMILIES, and is found by being here."""

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from enginebuild_api.models.family import Family

USUAL_HEADS = ("ForCausalLM", "LMHeadModel")
OTHER_HEAD = re.compile(r"(?P<score>ForSequenceClassification|(For)?(Process)?RewardModel)$|(Text)?(?<!LMHead)Model$")
# What holds under any head. No converter or loader does.
_OF_THE_DECODER = (
    *("stacked_experts", "needs_transformers_5", "defaults", "attention_bias_key", "mlp_bias_key", "always_qkv_bias"),
    *("joint_intermediate_size", "windows", "window_period", "gated_mlp", "norms", "head_norms", "eager_attention"),
    *("key_outliers", "overflows_float16", "opaque_experts"),
)


def family_of(architecture: str) -> Family:
    """By its name, or else by that of the same decoder with its usual head, or else by the longest start of it."""
    if architecture not in _families() and (usual := with_usual_head(architecture)):
        return Family(architecture, **{name: getattr(usual, name) for name in _OF_THE_DECODER})
    starts = (f"{architecture[:length]}*" for length in range(len(architecture), -1, -1))
    return next(_families()[name] for name in (architecture, *starts) if name in _families())


def with_usual_head(architecture: str) -> Family | None:
    """For a bare decoder or one with a score head: the family that names the same decoder as a generator of text."""
    stem = OTHER_HEAD.sub("", architecture)
    names = (stem + head for head in USUAL_HEADS if stem != architecture)
    return next((_families()[name] for name in names if name in _families()), None)


def architectures(wanted: Callable[[Family], object]) -> list[str]:
    return sorted(name for name, family in _families().items() if wanted(family) and not name.endswith("*"))


@cache
def _families() -> dict[str, Family]:
    found: dict[str, Family] = {}
    for module in iter_modules(__path__):
        for family in import_module(f"{__name__}.{module.name}").FAMILIES:
            for name in family.architectures.split():
                if found.setdefault(name, family) is not family:
                    raise TypeError(f"two families have {name}")
    return found

"""Each module here has FAMILIES, and is found by being here."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from enginebuild_api.models.family import Family


def family_of(architecture: str) -> Family:
    """By its name, or else by the longest start of it."""
    starts = (f"{architecture[:length]}*" for length in range(len(architecture), -1, -1))
    return next(_families()[name] for name in (architecture, *starts) if name in _families())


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

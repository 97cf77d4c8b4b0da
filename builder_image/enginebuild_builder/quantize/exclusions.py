"""The `exclude_modules` of a Hugging Face checkpoint. A loader takes any linear layer that it lacks for quantized."""

from collections.abc import Collection, Iterator
from itertools import accumulate


def exclusions(plain: Collection[str], quantized: Collection[str]) -> list[str]:
    """fnmatch patterns for the whole names of the plain modules, and for no quantized one.

    A loader joins and renames modules, so a part of the model in which nothing is quantized is excluded whole.
    """
    mixed = {part for module in quantized for part in _parts(module)}
    patterns, whole = {"lm_head"}, set()
    for module in plain:
        parts = list(_parts(module))
        outermost = next((part for part in parts if part not in mixed), module)
        if outermost == module:
            patterns.add(module)
        else:
            whole.add(outermost)
        # The loader renames the pattern of an MTP layer only where it has the layer's number.
        if outermost == "mtp" and parts[1:2] == ["mtp.layers"]:
            whole.update(parts[2:3])
    for part in whole:
        # model.layers.1* would also match model.layers.10.
        too_wide = any(other.startswith(part) for other in mixed)
        patterns.update((part, f"{part}.*") if too_wide else (f"{part}*",))
    return sorted(patterns)


def _parts(module: str) -> Iterator[str]:
    """From the outermost module that holds it to the module itself."""
    return accumulate(module.split("."), "{}.{}".format)

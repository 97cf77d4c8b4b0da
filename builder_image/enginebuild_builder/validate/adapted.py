"""The source of a build that merges an adapter: the base, with the adapter applied to each weight as it is read.

This shares no naming or arithmetic with checkpoint/: transformers says which weight a module has, and peft which alpha.
"""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from enginebuild_api.models.adapters import CONFIG_NAME, WEIGHTS_NAME, mismatch
from enginebuild_api.resources.spec import MERGED
from enginebuild_builder.checkpoint.mapped import fetch
from enginebuild_builder.modeling.versions import Conversion, conversions
from enginebuild_builder.modeling.weights import Weights

_BASE_LAYER = "base_layer."
_ROWS = 1024
_OTHER_MODEL = "Use an adapter that was trained on this model"


class _Names:
    """Between the names in a model's files and those in transformers. Without an outline, they are the same."""

    def __init__(self, base: Weights, outline: Any) -> None:
        self._base, self._outline = base, outline
        found = self._conversions(base.whole)
        self._stored = {each.targets[0]: each.sources[0] for each in found if each.is_renaming}
        # transformers rearranges these as it loads them, so an adapter does not fit them as they are stored.
        self._rearranged = {target for each in found if not each.is_renaming for target in each.targets}
        self.embedding, self.head = "model.tok_embeddings.weight", "output.weight"
        self.turned: set[str | None] = set()
        self._decoder = "model"
        if outline is None:
            return
        from transformers.pytorch_utils import Conv1D

        paths = {module: f"{path}.weight" for path, module in outline.named_modules()}
        self._decoder = paths[outline.get_input_embeddings()].rsplit(".", 2)[0]
        self.turned = {self._stored.get(path) for module, path in paths.items() if isinstance(module, Conv1D)}
        self.embedding = self._stored.get(paths[outline.get_input_embeddings()], "")
        if head := paths.get(outline.get_output_embeddings(), ""):
            beside = "language_model." if self.embedding.startswith("language_model.") else ""
            head = self._stored.setdefault(head, beside + head)
        self.head = head

    def stored(self, name: str) -> str:
        """The adapter may have been saved with any version's names."""
        if name not in self._rearranged:
            if name in self._base.whole:
                return name
            if name in self._stored:
                return self._stored[name]
            for each in self._conversions({name: ()}):
                if each.targets[0] in self._stored:
                    return self._stored[each.targets[0]]
            # As when only a wrapper's decoder was loaded for training.
            if (wrapped := f"{self._decoder}.{name.removeprefix('model.')}") in self._stored:
                return self._stored[wrapped]
        raise mismatch(MERGED, f"transformers finds no weight that is stored as its {name}", _OTHER_MODEL)

    def _conversions(self, shapes: Mapping[str, tuple[int, ...]]) -> list[Conversion]:
        return [] if self._outline is None else list(conversions(self._outline, shapes))


def with_adapter_applied(base: Weights, folder: Path, outline: Any, tied: bool) -> Weights:
    """`outline` is the model without weights, or None for InternLM2. `tied` is whether the artifact's head is."""
    config, names = json.loads((folder / CONFIG_NAME).read_bytes()), _Names(base, outline)
    # By the tensor that they change, and then by what follows its module's path.
    groups: dict[str, dict[str, Tensor]] = {}
    for saved, tensor in load_file(folder / WEIGHTS_NAME).items():
        module, is_lora, part = (name := saved.split(".", 2)[2]).partition(".lora_")
        if {"modules_to_save", "original_module"} & {*name.split(".")}:
            continue  # peft reads only the copy that has the module's own name.
        if is_lora:
            groups.setdefault(f"{module}.weight", {})[part.removesuffix(".weight")] = tensor
        else:
            groups.setdefault(name.replace(_BASE_LAYER, ""), {})["base" if _BASE_LAYER in name else "copy"] = tensor
    places, stored = {name: names.stored(name) for name in groups}, dict(base.stored)
    if tied and names.head and {names.embedding, names.head} & set(places.values()):
        raise mismatch(MERGED, "it changes the embedding or the head, and the build keeps them tied", _OTHER_MODEL)
    starts = {places[name]: parts[kind] for name, parts in groups.items() for kind in ("base", "copy") if kind in parts}
    if not tied and names.head and names.head not in stored:
        stored[names.head] = stored[names.embedding]
        for name, parts in groups.items():
            if places[name] == names.embedding and "base" in parts:
                starts.setdefault(names.head, parts["base"])
    computed: dict[str, Callable[[], Tensor]] = {name: start.detach for name, start in starts.items()}
    for name, parts in groups.items():
        if lora := {part: tensor for part, tensor in parts.items() if part not in ("base", "copy")}:
            place, module = places[name], name.removesuffix(".weight")
            start = starts.get(place, stored[place])
            computed[place] = partial(_adapted, start, lora, config, module, place in names.turned, base.device)
    return Weights(stored, {}, base.device, base.dtype, computed)


def _adapted(
    start: Tensor, lora: Mapping[str, Tensor], config: Mapping[str, Any], module: str, turn: bool, device: torch.device
) -> Tensor:
    from peft.utils.other import get_pattern_key

    weight, *copies = (each.float() for each in fetch([start, *lora.values()], device))
    parts = {part.removeprefix("embedding_"): each for part, each in zip(lora, copies, strict=True)}
    alphas, turn = config.get("alpha_pattern") or {}, turn or "embedding_A" in lora
    alpha = alphas.get(get_pattern_key(list(alphas), module), config["lora_alpha"])
    # A view with a row for each output.
    rows = weight.T if turn else weight
    scale = alpha / len(parts["A"]) ** (0.5 if config.get("use_rslora") else 1)
    # In float64, because NVIDIA's images have a GPU multiply float32 with fewer bits.
    down = parts["A"].double()
    for first in range(0, len(rows), _ROWS):
        some = slice(first, first + _ROWS)
        total = torch.addmm(rows[some].double(), parts["B"][some].double(), down, alpha=scale)
        if config.get("use_dora"):
            total *= (parts["magnitude_vector"][some] / torch.linalg.vector_norm(total, dim=1))[:, None]
        rows[some] = total
    return weight

"""The tensors of an adapter that is to be merged, and which of a model's tensors each one changes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from enginebuild_api.errors import BuildError
from enginebuild_api.models.adapters import WEIGHTS_NAME, mismatch
from enginebuild_api.models.merging import MERGE_WITH_PEFT, MergeSettings
from enginebuild_api.resources.spec import MERGED
from enginebuild_builder.checkpoint.header import StoredTensor, read_header

Shapes = Mapping[str, tuple[int, ...]]

_PREFIX = "base_model.model."
_PART = re.compile(r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(?:\.weight)?")
# With saved embeddings, PEFT writes these beside a module to save, and does not read them.
_SPARE = re.compile(r"\.(modules_to_save|original_module)\.")
# PEFT names a module as transformers does in memory. Files nest the same modules otherwise, and spell a few otherwise.
_WRAPPERS = {"model", "language_model", "vision_model", "transformer", "backbone", "gpt_neox"}
_SPELLINGS = {
    **dict.fromkeys(("block_sparse_moe", "ffn"), "mlp"),
    **dict.fromkeys(("head", "embed_out", "output", "output_layer"), "lm_head"),
    **dict.fromkeys(("embed", "embeddings", "embed_in", "tok_embeddings", "word_embeddings", "wte"), "embed_tokens"),
    "attn": "self_attn",
    "wq_a": "q_a_proj",
    "wq_b": "q_b_proj",
    "wkv": "kv_proj",
    "wo_b": "o_b_proj",
    "w1": "gate_proj",
    "w2": "down_proj",
    "w3": "up_proj",
    "wgate": "gate_proj",
}
_TOWER = "vision_model."
_HEAD = ("lm_head", "weight")
_EMBEDDINGS = (("embed_tokens", "weight"), ("text_model", "embed_tokens", "weight"))
_CONV1D = re.compile(r".*\.(c_attn|q_attn|c_proj|c_fc)\.weight")
_OTHER_MODEL = "Use an adapter that was trained on this model"
_TOGETHER = "Use the config and the weights that PEFT saved together"


@dataclass(frozen=True)
class Update:
    """LoRA's A and B for one module."""

    down: StoredTensor
    up: StoredTensor
    scale: float
    # DoRA's: the length of each output's weights.
    magnitudes: StoredTensor | None
    of_embedding: bool


@dataclass(frozen=True)
class Change:
    """To one of the model's tensors."""

    # What takes its place, before any update.
    replacement: StoredTensor | None = None
    update: Update | None = None
    # It is stored as [inputs, outputs].
    transposed: bool = False


class AdapterFile:
    """Opening one reads only its header. Its tensors go by the names that the adapted model's have in memory."""

    def __init__(self, folder: Path, settings: MergeSettings) -> None:
        try:
            self.tensors = read_header(folder / WEIGHTS_NAME)
        except BuildError as error:
            raise BuildError(error.reason, MERGED, error.message, error.remedy) from None
        if not self.tensors:
            raise mismatch(MERGED, f"{WEIGHTS_NAME} holds no tensor", "Save the adapter again")
        self._replacements: dict[str, StoredTensor] = {}
        # Of those, the ones that PEFT loads into the model's own tensor rather than into a copy.
        self._in_place: set[str] = set()
        parts: dict[str, dict[str, StoredTensor]] = {}
        for saved, tensor in sorted(self.tensors.items()):
            if (name := saved.removeprefix(_PREFIX)) == saved:
                raise mismatch(MERGED, f"{saved} does not start with {_PREFIX[:-1]}", "Save the adapter with PEFT")
            if _SPARE.search(saved) and _SPARE.sub(".", saved) in self.tensors:
                continue
            if part := _PART.fullmatch(name):
                parts.setdefault(part[1], {})[part[2]] = tensor
            elif ".lora_" in name:
                raise mismatch(MERGED, f"{saved} is of a form of LoRA that cannot be merged here", MERGE_WITH_PEFT)
            else:
                self._replacements[plain := name.replace(".base_layer.", ".")] = tensor
                self._in_place.update({plain} - {name})
        self._updates = {f"{module}.weight": _update(module, each, settings) for module, each in parts.items()}

    @property
    def changes_vocabulary(self) -> bool:
        """Whether it changes the embedding or the head, which then cannot stay one tensor."""
        return bool(self.vocabularies())

    def vocabularies(self) -> dict[str, int]:
        """How many tokens it takes the embedding and the head to have, if it changes them."""
        rows = {name: each.shape[0] for name, each in self._replacements.items() if each.shape}
        rows |= {name: it.down.shape[1] if it.of_embedding else it.up.shape[0] for name, it in self._updates.items()}
        return {name: size for name, size in rows.items() if _key(name) in (_HEAD, *_EMBEDDINGS)}

    def changes(self, shapes: Shapes, copies: Mapping[str, str]) -> dict[str, Change]:
        """By the stored names in `shapes`. `copies` has, for a head that was tied, the embedding that it starts as."""
        by_key: dict[tuple[str, ...], list[str]] = {}
        for name in shapes:
            by_key.setdefault(_key(name), []).append(name)
        # The config's fan_in_fan_out is only that of the last module that PEFT adapted.
        has_conv1d = any(name.endswith(".c_attn.weight") and size[0] < size[-1] for name, size in shapes.items())
        own: dict[str, str] = {}
        for name in sorted({*self._replacements, *self._updates}):
            found = [name] if name in shapes else by_key.get(_key(name), [])
            found = [each for each in found if (_TOWER in each) == (_TOWER in name)] or found
            if len(found) != 1 or own.setdefault(found[0], name) != name:
                problem = "matches no weight of the model" if not found else "matches no weight of its own in the model"
                raise mismatch(MERGED, f"its {name} {problem}", f"{_OTHER_MODEL}. If it was: {MERGE_WITH_PEFT}")
        changes = {}
        for stored, name in own.items():
            update = self._updates.get(name)
            transposed = bool(update and (update.of_embedding or (has_conv1d and _CONV1D.fullmatch(stored))))
            changes[stored] = Change(self._replacements.get(name), update, transposed)
            _require_shape(name, changes[stored], shapes[stored])
        for head, embedding in copies.items():
            if own.get(embedding) in self._in_place and not (change := changes.get(head, Change())).replacement:
                changes[head] = Change(changes[embedding].replacement, change.update)
        return changes


def untied_head(shapes: Shapes) -> dict[str, str]:
    """If the files hold no head: the name that a loader looks for it under, with that of the embedding."""
    keys = {_key(name): name for name in shapes}
    embedding = next((keys[key] for key in _EMBEDDINGS if key in keys), None)
    if _HEAD in keys or embedding is None:
        return {}
    return {"language_model." * embedding.startswith("language_model.") + "lm_head.weight": embedding}


def _key(name: str) -> tuple[str, ...]:
    # DeepSeek-V4's files have a compressor in the indexer, and transformers the indexer in a compressor.
    skipped = _WRAPPERS | {"compressor"} if ".indexer." in name else _WRAPPERS
    return tuple(_SPELLINGS.get(word, word) for word in name.split(".") if word not in skipped)


def _update(module: str, parts: Mapping[str, StoredTensor], settings: MergeSettings) -> Update:
    of_embedding = "embedding_A" in parts
    wanted = ["embedding_" * of_embedding + each for each in "AB"] + ["magnitude_vector"] * settings.dora
    if parts.keys() != set(wanted):
        found, needed = (", ".join(f"lora_{each}" for each in names) for names in (parts, wanted))
        raise mismatch(MERGED, f"{module} has {found}, and its config calls for {needed}", _TOGETHER)
    down, up, magnitudes = parts[wanted[0]], parts[wanted[1]], parts.get("magnitude_vector")
    if min(len(down.shape), len(up.shape)) < 2:
        raise mismatch(MERGED, f"{module} has empty or flat tensors", "Gather a sharded model's weights before saving")
    if max(len(down.shape), len(up.shape)) > 2:
        raise mismatch(MERGED, f"{module} is a convolution, whose adapter cannot be merged here", MERGE_WITH_PEFT)
    if not down.shape[0] == up.shape[1] == (rank := settings.rank_of(module)):
        problem = f"{module} has the ranks {down.shape[0]} and {up.shape[1]}, and r and rank_pattern give it {rank}"
        raise mismatch(MERGED, problem, _TOGETHER)
    if magnitudes and magnitudes.shape != up.shape[:1]:
        raise mismatch(MERGED, f"{module} needs a lora_magnitude_vector of {up.shape[0]} values", _TOGETHER)
    # With ensure_weight_tying, PEFT adapts the head without listing it.
    if not settings.is_target(module) and _key(f"{module}.weight") != _HEAD:
        raise mismatch(MERGED, f"{module} is not among target_modules, so PEFT would skip its tensors", _TOGETHER)
    return Update(down, up, settings.scale_of(module), magnitudes, of_embedding)


def _require_shape(name: str, change: Change, wanted: tuple[int, ...]) -> None:
    found = [change.replacement.shape] if change.replacement else []
    if update := change.update:
        found.append((update.up.shape[0], update.down.shape[1])[:: -1 if change.transposed else 1])
    for shape in found:
        if shape != wanted:
            raise mismatch(
                MERGED, f"its {name} has the shape {list(shape)}, and the model's {list(wanted)}", _OTHER_MODEL
            )

"""The weights in a Hugging Face folder: which files hold them."""

import json
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.header import StoredTensor, damaged, read_header

CONFIG_NAME = "config.json"
INDEX_NAME = "model.safetensors.index.json"
SINGLE_NAME = "model.safetensors"
QUANT_CONFIG_NAME = "hf_quant_config.json"
# The files beside config.json that tell a loader how the weights are quantized.
QUANTIZATION_FILES = (
    QUANT_CONFIG_NAME,
    "quant_cfg.json",
    "dtypes.json",
    "quant_config.json",
    "quantize_config.json",
    "quantization_config.json",
)
# llm-compressor's account of how it quantized them.
RECIPE_NAME = "recipe.yaml"


def weights_name(number: int, files: int) -> str:
    """What transformers calls one of a model's weight files, counted from 0."""
    return f"model-{number + 1:05}-of-{files:05}.safetensors" if files > 1 else SINGLE_NAME


def index_file(names: Collection[str]) -> str | None:
    """The index that `weight_files` will read, if any. As in transformers, a single file wins over an index."""
    return INDEX_NAME if INDEX_NAME in names and SINGLE_NAME not in names else None


def weight_files(folder: Path, names: Collection[str]) -> list[str]:
    """Those of a source's files, `names`, that hold the weights. Only `index_file(names)` need be in `folder` yet."""
    if index_file(names):
        files = _indexed_files(folder / INDEX_NAME)
        if missing := [file for file in files if file not in names]:
            message = f"{missing[0]} is missing ({len(missing)} of the {len(files)} files that {INDEX_NAME} lists are)."
            raise BuildError(Reason.SOURCE_NOT_FOUND, MODEL, message, "Copy or upload the whole model.")
        return files
    if SINGLE_NAME in names:
        return [SINGLE_NAME]
    raise _no_weights(names)


def beside_weights(folder: Path, names: Collection[str]) -> list[str]:
    """All of `names` but the model's weights and their index. A subfolder may hold weights that are not the model's."""
    others = {name for name in names if "/" in name and name.endswith(".safetensors")}
    if others and index_file(names):
        others.difference_update(_indexed_files(folder / INDEX_NAME))
    return [name for name in names if name in others or not (name.endswith(".safetensors") or name == INDEX_NAME)]


def stored_tensors(folder: Path) -> dict[str, StoredTensor]:
    """Where each tensor of a model is. Reads only headers."""
    try:
        names = {path.name for path in folder.iterdir() if path.is_file()}
    except PermissionError:
        raise _unreadable(str(folder)) from None
    except (FileNotFoundError, NotADirectoryError):
        raise BuildError(Reason.SOURCE_NOT_FOUND, MODEL, f"there is no folder {folder}.", "Check the path.") from None
    if index_file(names):
        names |= {file for file in _indexed_files(folder / INDEX_NAME) if (folder / file).is_file()}
    tensors: dict[str, StoredTensor] = {}
    for file in weight_files(folder, names):
        try:
            header = read_header(folder / file)
        except PermissionError:
            raise _unreadable(file) from None
        if repeated := sorted(tensors.keys() & header.keys()):
            message = f"{repeated[0]} is in both {tensors[repeated[0]].path.name} and {file}."
            raise BuildError(Reason.SOURCE_CORRUPT, MODEL, message, "Copy the whole model again, from one revision.")
        tensors |= header
    return tensors


def _indexed_files(index: Path) -> list[str]:
    try:
        files = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        paths = [PurePosixPath(file) for file in files]
    except PermissionError:
        raise _unreadable(index.name) from None
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise damaged(index, "is not JSON with a weight_map from tensors to files") from None
    if not files:
        raise damaged(index, "lists no files")
    for file, path in zip(files, paths, strict=True):
        if path.is_absolute() or ".." in path.parts or path.suffix != ".safetensors" or not file.isprintable():
            message = f"{index.name} lists {file!r}, which is not a .safetensors file inside the model's folder."
            raise BuildError(Reason.SOURCE_CORRUPT, MODEL, message, "Correct the index.")
    return sorted(set(map(str, paths)))


def _no_weights(names: Collection[str]) -> BuildError:
    if shards := sorted(name for name in names if name.startswith("model-") and name.endswith(".safetensors")):
        message = f"there is {shards[0]} but no {INDEX_NAME}."
        return BuildError(Reason.SOURCE_NOT_FOUND, MODEL, message, "Copy or upload the whole model.")
    suffixes = (".bin", ".pt", ".pth", ".gguf", ".safetensors")
    if others := sorted(name for name in names if name.endswith(suffixes) and name != "training_args.bin"):
        message = f"the weights are in {others[0]}, and only {SINGLE_NAME} or the files of {INDEX_NAME} are read."
        remedy = "Load the model with transformers and write it again with save_pretrained()."
        return BuildError(Reason.UNSUPPORTED_MODEL, MODEL, message, remedy)
    message = f"there is no {SINGLE_NAME} or {INDEX_NAME}."
    return BuildError(Reason.SOURCE_NOT_FOUND, MODEL, message, "Name the folder or repository with the weights.")


def _unreadable(file: str) -> BuildError:
    remedy = "Make the model's files readable by all (chmod -R a+rX)."
    return BuildError(Reason.SOURCE_ACCESS_DENIED, MODEL, f"no permission to read {file}.", remedy)

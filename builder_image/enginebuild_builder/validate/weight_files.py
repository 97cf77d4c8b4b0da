"""Checks that a loader finds each tensor of a PyTorchCheckpoint: by the index, and in a file that it takes."""

from collections.abc import Iterator
from pathlib import Path

from safetensors import safe_open

from enginebuild_builder.checkpoint.expected import key_problems, read_object
from enginebuild_builder.checkpoint.hf_folder import INDEX_NAME, SINGLE_NAME, stored_tensors


def weight_file_names(folder: Path) -> set[str]:
    names = {tensor.path.relative_to(folder).as_posix() for tensor in stored_tensors(folder).values()}
    return names if names == {SINGLE_NAME} else names | {INDEX_NAME}


def weight_file_problems(folder: Path) -> Iterator[str]:
    names, stored = weight_file_names(folder), stored_tensors(folder)
    for name in sorted(names - {INDEX_NAME}):
        with safe_open(folder / name, "pt") as file:
            if (kind := (file.metadata() or {"format": "pt"}).get("format")) != "pt":
                yield f"{name} says that its format is {kind}, not pt"
    if INDEX_NAME in names:
        wanted = {
            "metadata": {"total_size": sum(tensor.size for tensor in stored.values())},
            "weight_map": {name: tensor.path.relative_to(folder).as_posix() for name, tensor in stored.items()},
        }
        yield from (f"{INDEX_NAME}: {each}" for each in key_problems(read_object(folder, INDEX_NAME), wanted))

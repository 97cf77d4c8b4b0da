"""sentence-transformers' modules.json, which lists what follows the decoder: pooling, linear layers and so on."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.checkpoint.hf_folder import SINGLE_NAME
from enginebuild_builder.inputs.sources.base import OpenSource

MODULES_NAME = "modules.json"


class _Module(NamedTuple):
    # Its class, such as Pooling.
    kind: str
    folder: str


def pools(source: OpenSource) -> bool:
    """Whether the model gives a text's embedding. A reranker may have modules too, but they read its logits."""
    return any(module.kind == "Pooling" for module in _modules(source))


def module_weights(source: OpenSource) -> Iterator[str]:
    """The files with the weights of the modules after the decoder."""
    names = source.names()
    for module in _modules(source):
        if module.folder == ".":
            continue
        if (name := f"{module.folder}/{SINGLE_NAME}") in names:
            yield name
        elif module.kind == "Dense":
            message = f"{MODULES_NAME} lists a Dense module, but there is no {name}."
            remedy = "Load the model with sentence-transformers and write it again with save_pretrained()."
            raise BuildError(Reason.UNSUPPORTED_MODEL, MODEL, message, remedy)


def _modules(source: OpenSource) -> list[_Module]:
    if MODULES_NAME not in source.names():
        return []
    try:
        listed = source.read_any_json(MODULES_NAME)
        return [_Module(each["type"].rpartition(".")[2], PurePosixPath(each["path"]).as_posix()) for each in listed]
    except (AttributeError, KeyError, TypeError):
        message = f"{MODULES_NAME} is not a list of modules, each with a type and a path."
        raise BuildError(Reason.SOURCE_CORRUPT, MODEL, message, "Replace it, or remove it.") from None

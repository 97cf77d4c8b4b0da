"""A LoRA adapter in PEFT's format."""

from pathlib import Path

from enginebuild_api.adapters import AdapterShape, read_adapter
from enginebuild_api.reasons import BuildError, Reason
from enginebuild_builder.inputs.base import Input, SourceFiles
from enginebuild_builder.safetensors_file import read_header
from enginebuild_builder.sources.base import OpenSource

CONFIG_NAME = "adapter_config.json"
WEIGHTS_NAME = "adapter_model.safetensors"


def open_adapter(field: str, source: OpenSource) -> tuple[AdapterShape, Input]:
    return read_adapter(field, source.read_json(CONFIG_NAME)), SourceFiles(source, _files, _check)


def _files(source: OpenSource) -> list[str]:
    if WEIGHTS_NAME not in source.names():
        message = f"{source.field}: there is no {WEIGHTS_NAME}. Save the adapter with PEFT's save_pretrained()."
        raise BuildError(Reason.SOURCE_NOT_FOUND, message)
    return [CONFIG_NAME, WEIGHTS_NAME]


def _check(folder: Path) -> None:
    read_header(folder / WEIGHTS_NAME)

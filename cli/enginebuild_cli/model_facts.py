"""What preflight needs to know about a build's model, found without downloading it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from enginebuild_api.models.shape import ModelShape, read_shape
from enginebuild_api.planning.dit import dit_shape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.spec import MERGED, MODEL, EngineBuildSpec
from enginebuild_cli.documents import read_model_config
from enginebuild_cli.errors import UnreadableInputError, require_extra

# The config.json and shape of each source that a command has read, so that a set's members ask for them once.
Configs = dict[str, tuple[dict[str, Any], ModelShape]]


class VolumeNotGivenError(UnreadableInputError):
    def __init__(self, claim: str) -> None:
        self.message = f"the model is on the volume {claim}."
        self.remedy = f"Pass --volume {claim}=DIR or --model-config FILE"
        super().__init__(f"{self.message} {self.remedy}")


def facts_of(
    spec: EngineBuildSpec, model_config: Path | None, volumes: Mapping[str, Path], known: Configs | None = None
) -> Facts:
    """With `model_config` nothing is contacted, and only adapters on the given volumes are read."""
    if spec.diffusion:
        return Facts(shape=dit_shape(spec.diffusion))
    if spec.model.volume and not model_config and (claim := spec.model.volume.claim_name) not in volumes:
        raise VolumeNotGivenError(claim)
    address, known = spec.model.model_dump_json(), {} if known is None else known
    config = read_model_config(model_config) if model_config else spec.model.config
    if config is not None:
        known[address] = config, read_shape(config)
    read = known.get(address)
    adapters = [
        field
        for field, source in spec.named_adapters().items()
        if (source.volume.claim_name in volumes if source.volume else not model_config)
    ]
    if read and not adapters:
        return Facts(shape=_checked(spec, *read))
    require_extra("builder", "filelock", "httpx", "huggingface_hub", "numpy")

    from enginebuild_builder.inputs.adapter import open_adapter
    from enginebuild_builder.inputs.chat_settings import other_chat_settings
    from enginebuild_builder.inputs.model import with_other_files
    from enginebuild_builder.inputs.sources import Sources

    mounts = {claim: str(folder) for claim, folder in volumes.items()}
    sources = Sources(BuildRequest(run_id="check", spec=spec, workspace_uri="", volumes=mounts), lambda _: None)
    if read is None:
        config = (source := sources.open(MODEL)).read_json("config.json")
        read = known[address] = config, with_other_files(read_shape(config), source)
    shape = _checked(spec, *read)
    opened = [open_adapter(field, sources.open(field), shape, spec.merges)[0] for field in adapters]
    merges = spec.merges and not model_config and spec.model.config is None and MERGED in adapters
    chat = other_chat_settings(sources.open(MERGED), sources.open(MODEL)) if merges else []
    return Facts(shape=shape, adapters=opened, other_chat_settings=chat)


def _checked(spec: EngineBuildSpec, config: Mapping[str, Any], shape: ModelShape) -> ModelShape:
    if "auto_map" in config:
        from enginebuild_builder.inputs.own_code import check_model_code

        check_model_code(spec, config, shape)
    return shape

"""What preflight needs to know about a build's model, found without downloading it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from enginebuild_api.models.shape import ModelShape, read_shape
from enginebuild_api.planning.dit import dit_shape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.spec import MODEL, EngineBuildSpec
from enginebuild_cli.documents import read_model_config
from enginebuild_cli.errors import UnreadableInputError, require_extra

# The config.json of each source that a command has read, so that a set's members ask for it once.
Configs = dict[str, dict[str, Any]]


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
    config = read_model_config(model_config) if model_config else known.get(address, spec.model.config)
    adapters = [
        field
        for field, source in spec.adapters().items()
        if (source.volume.claim_name in volumes if source.volume else not model_config)
    ]
    if config is not None and not adapters:
        return Facts(shape=_shape(spec, config))
    require_extra("builder", "filelock", "httpx", "huggingface_hub", "numpy")

    from enginebuild_builder.inputs.adapter import open_adapter
    from enginebuild_builder.inputs.sources import Sources

    mounts = {claim: str(folder) for claim, folder in volumes.items()}
    sources = Sources(BuildRequest(run_id="check", spec=spec, workspace_uri="", volumes=mounts), lambda _: None)
    if config is None:
        config = known[address] = sources.open(MODEL).read_json("config.json")
    shape = _shape(spec, config)
    return Facts(shape=shape, adapters=[open_adapter(field, sources.open(field), shape)[0] for field in adapters])


def _shape(spec: EngineBuildSpec, config: Mapping[str, Any]) -> ModelShape:
    shape = read_shape(config)
    if "auto_map" in config:
        from enginebuild_builder.inputs.own_code import check_model_code

        check_model_code(spec, config, shape)
    return shape

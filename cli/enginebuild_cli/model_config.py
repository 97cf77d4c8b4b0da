"""Gets a build's config.json without downloading the model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from enginebuild_api.request import BuildRequest
from enginebuild_api.spec import EngineBuildSpec
from enginebuild_cli.documents import read_model_config
from enginebuild_cli.errors import UnreadableInputError, require_extra


def model_config_of(spec: EngineBuildSpec, given: Path | None, volumes: Mapping[str, Path]) -> dict[str, Any]:
    if given:
        return read_model_config(given)
    if spec.model.config is not None:
        return spec.model.config
    if spec.model.volume and (claim := spec.model.volume.claim_name) not in volumes:
        raise UnreadableInputError(
            f"the model is on the volume {claim}: pass --volume {claim}=DIR or --model-config FILE"
        )
    if spec.model.hugging_face:
        require_extra("builder", "httpx", "huggingface_hub", "filelock")

    from enginebuild_builder.sources import open_source

    mounts = {claim: str(folder) for claim, folder in volumes.items()}
    request = BuildRequest(run_id="plan", spec=spec, workspace_uri="", volumes=mounts)
    return open_source("spec.model", spec.model, request, lambda _: None).read_json("config.json")

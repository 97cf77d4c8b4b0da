"""Where and how the pods run."""

from pydantic import Field

from enginebuild_api.base import Input
from enginebuild_api.spec.sources import ObjectName, SecretRef


class Workspace(Input):
    claim_name: ObjectName | None = Field(
        None,
        description="The PersistentVolumeClaim that holds downloads, logs and artifacts. Unset, it is the chart's "
        "default. A build of several pods needs ReadWriteMany.",
    )


class Run(Input):
    image: str | None = Field(
        None,
        max_length=512,
        pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.:/@]*$",
        description="The builder image of the MPIJob. Unset, it is the chart's CPU or GPU builder.",
    )
    tensorrt_llm_version: str | None = Field(
        None,
        max_length=32,
        pattern=r"^[0-9]+\.[0-9]+[-.+0-9a-z]*$",
        description="The version of TensorRT-LLM in that image. With an image given by digest, no registry is asked.",
    )
    image_pull_secrets: list[SecretRef] = Field(
        default_factory=list, max_length=16, description="Secrets for pulling the builder images."
    )
    start_timeout_seconds: int | None = Field(
        None, ge=1, le=7 * 86400, description="How long pods may take to start. Unset, it is the chart's default."
    )

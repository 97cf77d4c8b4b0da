"""What the operator, or `enginebuild run`, asks of the builder.

The prepare, publish and refresh pods and the MPIJob's launcher each run their command, read the request from
REQUEST_ENV, log progress lines, and end by writing a report to their termination message.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import count, takewhile
from pathlib import PurePosixPath
from typing import Literal, Self

from enginebuild_api.hardware.gpus import GpuModel
from enginebuild_api.protocol import workspace
from enginebuild_api.protocol.refresh import LookUp
from enginebuild_api.records import Record
from enginebuild_api.resources.results import Resolved
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.status import PastArtifact

REQUEST_ENV = "ENGINEBUILD_REQUEST"
# Escaped once more, this still fits a Job within the API server's 1.5 MiB, and an environment within Linux's 2 MiB.
MAX_SPEC_BYTES = 512 * 1024
# Linux starts no program with a longer variable. A character has up to four bytes.
_MAX_VARIABLE_BYTES = 128 * 1024
_PART_CHARACTERS = 32_000
PREPARE_COMMAND = ("python3", "-m", "enginebuild_builder", "prepare")
LAUNCH_COMMAND = ("python3", "-m", "enginebuild_builder", "launch")
PUBLISH_COMMAND = ("python3", "-m", "enginebuild_builder", "publish")
REFRESH_COMMAND = ("python3", "-m", "enginebuild_builder", "refresh")

WORKSPACE_MOUNT = "/workspace"
# The workspace's folder of downloads. Prepare creates it; MPIJob pods mount it read-only.
SOURCES_FOLDER = workspace.SOURCES
# In the prepare pod, each pull Secret is a folder under this one.
PULL_SECRETS_MOUNT = "/var/run/enginebuild/pull-secrets"
CREDENTIALS_MOUNT = "/var/run/enginebuild/credentials"
# Names a PEM file of certificates that prepare trusts beside the usual ones.
EXTRA_CA_ENV = "ENGINEBUILD_EXTRA_CA"


class BuildRequest(Record):
    version: Literal[1] = 1
    # Unique to an attempt, and safe as a file name.
    run_id: str
    # None outside a cluster.
    namespace: str | None = None
    # The uid of the workspace's claim, by which pruning knows the cluster. Only prepare is told it.
    workspace_uid: str | None = None
    # With the chart's defaults filled in.
    spec: EngineBuildSpec
    workspace: str = WORKSPACE_MOUNT
    # Where the workspace is for others: pvc://CLAIM or file:///PATH.
    workspace_uri: str
    # The folder that each source claim is mounted on.
    volumes: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)
    # Set when the stages run in another image than prepare does.
    stage_image: str | None = None
    # For an automatic retry, what that image and its TensorRT-LLM were resolved to. No registry is asked again.
    resolved_image: str | None = None
    resolved_version: str | None = None
    # Should the image be known only by its tag: the earlier run whose results this one may reuse.
    image_scope: str | None = None
    # For a launcher, how long its workers' pods may take to start.
    start_timeout_seconds: int = 0
    # Set when a GPU profile of the chart says what the GPU is.
    profiled_gpu: GpuModel | None = None
    # For prepare: the artifact that a refreshed model is compared with, or else the one that spec.refresh.pin names.
    last_good: PastArtifact | None = None
    pinned: PastArtifact | None = None
    # For prepare, in an automatic retry of a build that refreshes: the attempt whose weights it must still find.
    continues: str | None = None
    # For the refresh pod.
    look_up: LookUp | None = None

    @property
    def run_path(self) -> str:
        """The attempt's logs and reports, relative to the workspace."""
        return f"{workspace.RUNS}/{self.run_id}"

    @property
    def run_dir(self) -> PurePosixPath:
        return PurePosixPath(self.workspace, self.run_path)

    def as_env_value(self) -> str:
        return env_json(self)

    def as_env(self) -> dict[str, str]:
        """What does not fit REQUEST_ENV goes on in REQUEST_ENV_1 and so on."""
        text = self.as_env_value()
        if len(f"{REQUEST_ENV}={text}".encode()) < _MAX_VARIABLE_BYTES:
            return {REQUEST_ENV: text}
        parts = (text[start : start + _PART_CHARACTERS] for start in range(0, len(text), _PART_CHARACTERS))
        return dict(zip(_request_variables(), parts, strict=False))

    @classmethod
    def from_env(cls, environment: Mapping[str, str]) -> Self:
        names = takewhile(environment.__contains__, _request_variables())
        return cls.model_validate_json("".join(environment[name] for name in names))


def env_json(record: Record) -> str:
    """JSON with no `$` in it, because the kubelet expands `$(NAME)` in a variable's value."""
    return record.model_dump_json(exclude_defaults=True).replace("$", "\\u0024")


def _request_variables() -> Iterator[str]:
    return (f"{REQUEST_ENV}_{index}" if index else REQUEST_ENV for index in count())


def hub_token_file(field: str) -> PurePosixPath:
    """Where a source's token is mounted. A container runtime may quote a variable that it cannot set."""
    return PurePosixPath(credentials_folder(f"{field}.huggingFace"), "token")


def credentials_folder(field: str) -> str:
    """Where the Secret of an S3 source, or of spec.publish, is mounted."""
    name = re.sub(r"\W+", "_", field).strip("_")
    return f"{CREDENTIALS_MOUNT}/{name}"


def known_before_prepare(spec: EngineBuildSpec) -> Resolved:
    model = spec.model
    if model.hugging_face:
        name = model.hugging_face.repo
    elif model.volume:
        name = str(PurePosixPath(model.volume.claim_name, model.volume.path))
    else:
        name = model.s3.uri if model.s3 else "(config only)"
    return Resolved(model=name, ranks=spec.ranks, gpus=spec.gpus, gpu_product=spec.gpu.product)

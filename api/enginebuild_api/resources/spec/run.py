"""Where and how the pods run."""

import math
import re
from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import Field

from enginebuild_api.records import Input
from enginebuild_api.resources.spec.sources import ObjectName, SecretRef

_YEAR = 366 * 86400

Quantity = int | Annotated[str, Field(max_length=32, pattern=r"^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$")]
_QUANTITY = re.compile(r"(-?(?:[0-9]+\.?[0-9]*|\.[0-9]+))([KMGTPE]i|[mkMGTPE])?")


def amount_of(quantity: int | str) -> Fraction:
    """Rounded up to thousandths, as the API server does. 0 for text that is no quantity."""
    if not (match := _QUANTITY.fullmatch(str(quantity))):
        return Fraction(0)
    number, unit = match.groups("")
    power = -1 if unit == "m" else "KMGTPE".index(unit[0].upper()) + 1 if unit else 0
    exact = Fraction(number) * Fraction(1024 if unit.endswith("i") else 1000) ** power
    return Fraction(math.ceil(exact * 1000), 1000)


class Workspace(Input):
    claim_name: ObjectName | None = Field(
        None,
        description="The PersistentVolumeClaim that holds downloads, logs and artifacts. Unset, it is the chart's "
        "default. A build of several pods needs ReadWriteMany.",
    )


class Resources(Input):
    requests: dict[str, Quantity] = Field(default_factory=dict, max_length=16, description="What a pod reserves.")
    limits: dict[str, Quantity] = Field(default_factory=dict, max_length=16, description="The most that it may use.")


class Toleration(Input):
    key: str | None = Field(None, max_length=317, description="The taint's key. Unset, every taint.")
    operator: Literal["Equal", "Exists"] | None = Field(None, description="Unset, it is Equal.")
    value: str | None = Field(None, max_length=63, description="The taint's value.")
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = Field(None, description="Unset, all.")
    toleration_seconds: int | None = Field(None, description="How long a pod stays after a NoExecute taint.")


class Affinity(Input):
    node_affinity: dict[str, Any] | None = Field(None, description="As in a pod.")
    pod_affinity: dict[str, Any] | None = Field(None, description="As in a pod.")
    pod_anti_affinity: dict[str, Any] | None = Field(None, description="As in a pod.")


class Variable(Input):
    name: str = Field(max_length=253, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", description="Its name.")
    value: str = Field("", max_length=4096, description="Its value, taken literally.")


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
    deadline_seconds: int | None = Field(
        None,
        ge=1,
        le=_YEAR,
        description="How long the build may take over all its retries, without time in a queue or a back-off. "
        "Unset, it is the chart's default.",
    )
    silence_timeout_seconds: int | None = Field(
        None, ge=1, le=_YEAR, description="How long a running stage may log nothing. Unset, it is the chart's default."
    )
    max_retries: int | None = Field(
        None,
        ge=0,
        le=1000,
        description="Retries after failures of the build's own that may pass on another try. "
        "Unset, it is the chart's default.",
    )
    max_interruptions: int | None = Field(
        None,
        ge=0,
        le=1000,
        description="Retries after an eviction, a preemption, a lost node or a deleted pod or job. "
        "Unset, it is the chart's default.",
    )
    ttl_seconds_after_finished: int | None = Field(
        None,
        ge=-1,
        le=_YEAR,
        description="How long finished jobs and pods are kept. -1 keeps them. Unset, it is the chart's default.",
    )
    queue_name: ObjectName | None = Field(
        None, description="The Kueue LocalQueue that admits the MPIJob. Unset, it is the chart's default, if any."
    )
    resources: Resources | None = Field(
        None,
        description="For each MPIJob pod, extra resources such as RDMA included. A resource that is named here "
        "replaces the chart's request and limit for it. The operator adds the GPUs.",
    )
    prepare_resources: Resources | None = Field(None, description="The same, for the prepare pod.")
    shared_memory: Quantity | None = Field(
        None, description="The size of /dev/shm in MPIJob pods. Unset, only the pod's memory limit bounds it."
    )
    env: list[Variable] = Field(
        default_factory=list,
        max_length=64,
        description="Variables of the MPIJob's pods and ranks, as far as the chart's policy allows them.",
    )
    node_selector: dict[str, str] = Field(
        default_factory=dict, max_length=32, description="Labels that the MPIJob's nodes need beside the GPU's."
    )
    affinity: Affinity | None = Field(None, description="The affinity of the MPIJob's pods.")
    runtime_class_name: ObjectName | None = Field(None, description="The RuntimeClass of the MPIJob's pods.")
    tolerations: list[Toleration] = Field(default_factory=list, max_length=32, description="For every pod.")
    priority_class_name: ObjectName | None = Field(None, description="The PriorityClass of every pod.")
    labels: dict[str, str] = Field(default_factory=dict, max_length=32, description="For every job and pod.")
    annotations: dict[str, str] = Field(default_factory=dict, max_length=32, description="For every job and pod.")
    service_account_name: ObjectName | None = Field(
        None,
        description="The ServiceAccount of the pods that hold credentials, for workload identity. "
        "The chart's policy must allow it. MPIJob pods never get it.",
    )

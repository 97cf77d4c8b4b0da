"""What the administrator chooses. The chart passes its values of the same names, as JSON in SETTINGS_ENV."""

from typing import Any, Literal

from pydantic import Field

from enginebuild_api.hardware.gpus import GIB, GpuModel
from enginebuild_api.records import Input
from enginebuild_api.resources.spec.run import Run, Workspace

SETTINGS_ENV = "ENGINEBUILD_SETTINGS"


class PodResources(Input):
    prepare: dict[str, Any] = Field(default={"requests": {"cpu": "100m", "memory": "256Mi"}})
    cpu: dict[str, Any] = Field(default={"requests": {"cpu": "200m"}})
    gpu: dict[str, Any] = Field(default={"requests": {"cpu": "500m"}})


class Builder(Input):
    cpu_image: str = "localhost/enginebuild-builder-cpu:0.1.0"
    gpu_image: str = "localhost/enginebuild-builder-gpu:0.1.0"
    # The defaults of the fields of spec.run with the same names.
    start_timeout_seconds: int = 1800
    deadline_seconds: int = 86400
    silence_timeout_seconds: int = 7200
    max_retries: int = 2
    max_interruptions: int = 20
    ttl_seconds_after_finished: int = 86400
    queue_name: str | None = None
    retry_backoff_seconds: int = 10
    # 0 is no limit.
    max_concurrent_builds: int = 0
    resources: PodResources = Field(default_factory=PodResources)

    def for_run(self, run: Run) -> "Builder":
        """With a build's own choices in place of the defaults."""
        chosen = {name: getattr(run, name) for name in _RUN_DEFAULTS}
        return self.replace(**{name: value for name, value in chosen.items() if value is not None})


_RUN_DEFAULTS = (Builder.model_fields.keys() & Run.model_fields.keys()) - {"resources"}


class GpuProfile(Input):
    # Unset, nodes are selected by their nvidia.com/gpu.product label.
    node_selector: dict[str, str] | None = None
    tolerations: list[dict[str, Any]] = Field(default_factory=list)
    resource_name: str = "nvidia.com/gpu"
    per_node: int | None = None
    # For a GPU that the catalogue lacks or has wrong. The chart's schema asks for both or neither.
    compute_capability: str | None = None
    memory_gib: float | None = Field(None, alias="memoryGiB")


class Gpus(Input):
    product: str | None = None
    profiles: dict[str, GpuProfile] = Field(default_factory=dict)

    def profile(self, product: str) -> GpuProfile:
        return self.profiles.get(product) or GpuProfile()

    def described(self, product: str) -> GpuModel | None:
        profile = self.profile(product)
        if not (profile.compute_capability and profile.memory_gib):
            return None
        size = int(profile.memory_gib * GIB)
        return GpuModel(product=product, compute_capability=profile.compute_capability, memory_bytes=size)


class HuggingFace(Input):
    endpoint: str | None = None


class Proxy(Input):
    https_proxy: str | None = None
    http_proxy: str | None = None
    no_proxy: str | None = None


class ExtraCa(Input):
    config_map_name: str | None = None
    key: str = "ca.crt"


class Policy(Input):
    """What a spec may ask for. A list holds patterns with *, and one that starts with ! refuses."""

    images: list[str] = Field(default=["*"])
    service_accounts: list[str] = Field(default=[])
    secrets: list[str] = Field(default=["*"])
    claims: list[str] = Field(default=["*"])
    env: list[str] = Field(
        default=[
            "NCCL_*",
            "UCX_*",
            "FI_*",
            "TLLM_LOG_LEVEL",
            "OMP_NUM_THREADS",
            "PYTORCH_*ALLOC_CONF",
            "CUDA_LAUNCH_BLOCKING",
        ]
    )
    priority_classes: list[str] = Field(default=["*", "!system-*"])
    runtime_classes: list[str] = Field(default=["*"])
    tolerations: list[str] = Field(default=["*"])
    labels: list[str] = Field(default=["*"])
    annotations: list[str] = Field(default=["*"])
    resources: list[str] = Field(default=["*"])
    queues: list[str] = Field(default=["*"])
    s3_endpoints: list[str] = Field(default=["*"])
    registries: list[str] = Field(default=["*"])
    remote_code: bool = True
    # 0 is no limit.
    max_gpus: int = 0


class Settings(Input):
    # Empty is every namespace.
    watch_namespaces: list[str] = Field(default_factory=list)
    policy: Policy = Field(default_factory=Policy)
    builder: Builder = Field(default_factory=Builder)
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    # Also the group and the fsGroup. None leaves all three to the cluster, as OpenShift requires.
    run_as_user: int | None = 1000
    workspace: Workspace = Field(default_factory=Workspace)
    gpu: Gpus = Field(default_factory=Gpus)
    hugging_face: HuggingFace = Field(default_factory=HuggingFace)
    proxy: Proxy = Field(default_factory=Proxy)
    extra_ca: ExtraCa = Field(default_factory=ExtraCa)

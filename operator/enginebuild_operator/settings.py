"""What the administrator chooses. The chart passes its values of the same names, as JSON in SETTINGS_ENV."""

from typing import Any, Literal

from pydantic import Field

from enginebuild_api.base import Input
from enginebuild_api.gpus import GIB, GpuModel
from enginebuild_api.spec.run import Workspace

SETTINGS_ENV = "ENGINEBUILD_SETTINGS"


class PodResources(Input):
    prepare: dict[str, Any] = Field(default={"requests": {"cpu": "100m", "memory": "256Mi"}})
    cpu: dict[str, Any] = Field(default={"requests": {"cpu": "200m"}})
    gpu: dict[str, Any] = Field(default={"requests": {"cpu": "500m"}})


class Builder(Input):
    cpu_image: str = "localhost/enginebuild-builder-cpu:0.1.0"
    gpu_image: str = "localhost/enginebuild-builder-gpu:0.1.0"
    start_timeout_seconds: int = 1800
    resources: PodResources = Field(default_factory=PodResources)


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


class Settings(Input):
    builder: Builder = Field(default_factory=Builder)
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    workspace: Workspace = Field(default_factory=Workspace)
    gpu: Gpus = Field(default_factory=Gpus)
    hugging_face: HuggingFace = Field(default_factory=HuggingFace)
    proxy: Proxy = Field(default_factory=Proxy)
    extra_ca: ExtraCa = Field(default_factory=ExtraCa)

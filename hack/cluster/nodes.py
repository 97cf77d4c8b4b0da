"""The local cluster's nodes. Each is a kubelet with its own containerd. They share the machine and a bridge."""

from dataclasses import dataclass

GPU_RESOURCE = "nvidia.com/gpu"
GPU_LABEL = "nvidia.com/gpu.product"
GPU_PRODUCT = "NVIDIA-H100-80GB-HBM3"


@dataclass(frozen=True)
class Node:
    number: int
    # Advertised to the scheduler. There is no device behind them.
    gpus: int = 0

    @property
    def name(self) -> str:
        return f"node-{self.number}"

    @property
    def kubelet(self) -> str:
        return f"kubelet-{self.number}"

    @property
    def containerd(self) -> str:
        return f"containerd-{self.number}"

    @property
    def socket(self) -> str:
        return f"/run/{self.name}/containerd.sock"


FIRST_NODE = Node(1)
# Runs only on request.
GPU_NODE = Node(2, gpus=4)
NODES = (FIRST_NODE, GPU_NODE)

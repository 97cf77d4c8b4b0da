"""What a GPU can do, from its nvidia.com/gpu.product label."""

import re

from pydantic import Field

from enginebuild_api.records import Record

GIB = 1 << 30

# Compute capability, then each name's memory in GiB. That is the size on the data sheet: CUDA sees up to 7% less.
_CATALOGUE: dict[str, dict[str, int]] = {
    "6.0": {"P100": 16},
    "6.1": {"P4": 8, "P40": 24},
    "7.0": {"V100": 16, "V100S": 32},
    "7.5": {"T4": 16, "T4G": 16, "RTX-2080-TI": 11, "QUADRO-RTX-6000": 24, "QUADRO-RTX-8000": 48, "TITAN-RTX": 24},
    "8.0": {"A100": 40, "A800": 80, "A30": 24},
    "8.6": {"A2": 16, "A10": 24, "A10G": 24, "A16": 16, "A40": 48, "RTX-3080": 12, "RTX-3090": 24, "RTX-3090-TI": 24}
    | {"RTX-A4000": 16, "RTX-A4500": 20, "RTX-A5000": 24, "RTX-A6000": 48},
    "8.9": {"L4": 24, "L20": 48, "L40": 48, "L40S": 48, "RTX-4080": 16, "RTX-4090": 24, "RTX-4090-D": 24}
    | {"RTX-4000-ADA": 20, "RTX-5000-ADA": 32, "RTX-6000-ADA": 48},
    "9.0": {"H100": 80, "H100-NVL": 94, "H800": 80, "H20": 96, "H20-3E": 141, "H200": 141, "H200-NVL": 141}
    | {"GH200": 96, "GH200-120GB": 96, "GH200-480GB": 96, "GH200-144G": 144},
    "10.0": {"B200": 180, "GB200": 186},
    "10.3": {"B300": 270, "GB300": 280},
    "12.0": {"RTX-5080": 16, "RTX-5090": 32, "RTX-PRO-6000": 96},
    "12.1": {"GB10": 128},
}
_BY_NAME = {name: (capability, size) for capability, names in _CATALOGUE.items() for name, size in names.items()}
# Words that change neither the compute capability nor the memory.
_FILLER = re.compile(
    r"NVIDIA|TESLA|GEFORCE|SXM\d?|PCIE|HBM\dE?|DGXS|AC|MEGA|GENERATION|BLACKWELL|SERVER|WORKSTATION|EDITION|MAX|Q"
)
_MIG = re.compile(r"-MIG-(?:\d+C\.)?\d+G\.(\d+)GB(?:[.-]ME)?$")
_SIZE = re.compile(r"-(\d+)GB\b")


class GpuModel(Record):
    product: str = Field(description="The product label or profile name.")
    compute_capability: str = Field(description="CUDA compute capability, such as 9.0.")
    memory_bytes: int = Field(description="Memory of one GPU, or of one MIG instance.")

    @property
    def sm(self) -> int:
        """The compute capability as TensorRT-LLM counts it: 89 for 8.9."""
        return int(self.compute_capability.replace(".", ""))

    @property
    def is_mig(self) -> bool:
        return "-MIG-" in self.product.upper()

    @property
    def is_shared(self) -> bool:
        return self.product.upper().endswith("-SHARED")

    def __str__(self) -> str:
        return f"{self.product} (compute capability {self.compute_capability})"


def look_up(product: str | None) -> GpuModel | None:
    """None unless every word of the label is understood: a guess could refuse a build that would work."""
    label = (product or "").upper().removesuffix("-SHARED")
    instance = _MIG.search(label)
    name = "-".join(word for word in _MIG.sub("", label).split("-") if not _FILLER.fullmatch(word))
    stated = None if name in _BY_NAME else _SIZE.search(name)
    if not product or (entry := _BY_NAME.get(_SIZE.sub("", name) if stated else name)) is None:
        return None
    size = instance or stated
    return GpuModel(product=product, compute_capability=entry[0], memory_bytes=GIB * int(size[1] if size else entry[1]))

"""One description for each number format. docs/validation.md has the evidence for their losses."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Numbers(NamedTuple):
    # As `kv_cache_quant_algo` spells it.
    name: str
    bits: int
    # The largest magnitude under a scale of 1.
    largest: float
    # The bits of the exponent and of the mantissa. None for integers.
    float_bits: tuple[int, int] | None = None


FP8 = Numbers("FP8", 8, 448.0, (4, 3))
INT8 = Numbers("INT8", 8, 127.0)
INT4 = Numbers("INT4", 4, 7.0)
# E2M1, which reaches 6, with an FP8 scale for each block.
NVFP4 = Numbers("NVFP4", 4, 6 * FP8.largest, (2, 1))
NVFP4_BLOCK = 16
# The side of the squares of fp8_block.
TILE = 128
# The `quant_algo` of a checkpoint that names a format for each module.
MIXED = "MIXED_PRECISION"


class Loss(NamedTuple):
    """What a good build may lose, which gives validation its default bounds."""

    kl_divergence: float
    # The share of best tokens that may change.
    changed: float
    # How close to the source's best a generated token must be, in standard deviations of that position's logits.
    near_tie: float


@dataclass(frozen=True)
class Format:
    """How linear layers are quantized."""

    name: str
    loss: Loss
    weights: Numbers | None = None
    # What has a scale of its own. The spec chooses a group's size. A block is NVFP4's, and a tile a square.
    scaling: Literal["tensor", "row", "group", "block", "tile"] | None = None
    inputs: Numbers | None = None
    # ModelOpt's name for it.
    calibration: Literal["max", "smoothquant", "awq_lite"] = "max"
    quant_algo: str | None = None
    # Set where rank files hold floats that trtllm-build rounds: their `quant_algo`.
    build_time_algo: str | None = None
    min_sm: int = 0
    # An engine's kernels need each rank's widths to be multiples of this.
    kernel_multiple: int | None = None
    gemm_plugin: str = "auto"
    engine_adapters: Literal["yes", "untried", "no"] = "untried"
    context_parallel: bool = True
    pytorch_backend: bool = True
    # That backend has a loader for experts, and we write them for the families that it reads stacked.
    pytorch_experts: bool = True
    stacked_experts: bool = False
    hopper_only: bool = False
    rank_files: bool = True
    # Kernels round the inputs to the weights' type under scales that they find as they run, so none are stored.
    dynamic_inputs: bool = False
    # The PyTorch backend takes it as an entry of a MIXED_PRECISION checkpoint.
    mixable: bool = False

    def __post_init__(self) -> None:
        if len({self.weights is None, self.scaling is None, self.quant_algo is None}) > 1:
            raise TypeError(f"the format {self.name} needs weights, scaling and quant_algo together")

    @property
    def awq(self) -> bool:
        return self.calibration == "awq_lite"

    @property
    def calibrated(self) -> bool:
        return self.inputs is not None or self.calibration != "max"

    @property
    def has_gptq(self) -> bool:
        """Wider formats lose too little for it to be worth its time."""
        return bool(self.weights and self.weights.bits == 4)

    @property
    def widened(self) -> bool:
        """Whether kernels widen the weights to the inputs' type, under a second scale."""
        return self.inputs not in (None, self.weights)


@dataclass(frozen=True)
class KvCacheFormat:
    name: str
    loss: Loss
    numbers: Numbers | None = None
    # ModelOpt's exporters raise a smaller scale to this.
    min_scale: float = 0.0

    @property
    def quant_algo(self) -> str | None:
        return self.numbers and self.numbers.name


# From the most precise to the smallest.
_FORMATS = (
    Format("none", Loss(0.01, 0.05, 0.1), engine_adapters="yes", mixable=True),
    # TensorRT's own FP8 GEMMs are quicker than the plugin's beyond tiny batches.
    Format(
        "fp8",
        Loss(0.15, 0.3, 0.5),
        FP8,
        "tensor",
        FP8,
        quant_algo="FP8",
        min_sm=89,
        gemm_plugin="disable",
        stacked_experts=True,
        engine_adapters="yes",
        mixable=True,
    ),
    Format(
        "fp8_row",
        Loss(0.15, 0.3, 0.5),
        FP8,
        "row",
        quant_algo="FP8_PER_CHANNEL_PER_TOKEN",
        min_sm=90,
        hopper_only=True,
        pytorch_experts=False,
        rank_files=False,
        dynamic_inputs=True,
    ),
    # TensorRT-LLM reads this name, in lower case only, as FP8_BLOCK_SCALES. vLLM knows no other.
    Format(
        "fp8_block",
        Loss(0.15, 0.3, 0.5),
        FP8,
        "tile",
        quant_algo="fp8_pb_wo",
        min_sm=90,
        rank_files=False,
        dynamic_inputs=True,
    ),
    Format(
        "int8_sq",
        Loss(0.25, 0.5, 1.0),
        INT8,
        "row",
        INT8,
        "smoothquant",
        "W8A8_SQ_PER_CHANNEL",
        engine_adapters="no",
        context_parallel=False,
        pytorch_backend=False,
        pytorch_experts=False,
    ),
    Format(
        "int8_wo",
        Loss(0.03, 0.15, 0.2),
        INT8,
        "row",
        quant_algo="W8A16",
        build_time_algo="W8A16",
        kernel_multiple=64,
        mixable=True,
    ),
    Format(
        "nvfp4",
        Loss(0.25, 0.65, 1.0),
        NVFP4,
        "block",
        NVFP4,
        quant_algo="NVFP4",
        min_sm=100,
        gemm_plugin="nvfp4",
        stacked_experts=True,
        engine_adapters="no",
        mixable=True,
    ),
    Format(
        "w4a8_awq",
        Loss(0.25, 0.6, 1.0),
        INT4,
        "group",
        FP8,
        "awq_lite",
        "W4A8_AWQ",
        min_sm=89,
        kernel_multiple=128,
        mixable=True,
    ),
    # The PyTorch backend reads any INT4 experts as w4a8_awq, whose input scales these two lack.
    Format(
        "int4_awq",
        Loss(0.25, 0.6, 1.0),
        INT4,
        "group",
        None,
        "awq_lite",
        "W4A16_AWQ",
        kernel_multiple=64,
        pytorch_experts=False,
        mixable=True,
    ),
    # In a PyTorchCheckpoint it has AWQ's layout, with nothing smoothed.
    Format(
        "int4_wo",
        Loss(0.25, 0.7, 1.0),
        INT4,
        "group",
        quant_algo="W4A16_AWQ",
        build_time_algo="W4A16",
        kernel_multiple=64,
        pytorch_experts=False,
    ),
)
_KV_CACHE_FORMATS = (
    KvCacheFormat("none", Loss(0, 0, 0)),
    KvCacheFormat("fp8", Loss(0.05, 0.1, 0.3), FP8, min_scale=1.0),
    KvCacheFormat("int8", Loss(0.05, 0.1, 0.3), INT8),
)
FORMATS = {each.name: each for each in _FORMATS}
KV_CACHE_FORMATS = {each.name: each for each in _KV_CACHE_FORMATS}
# By the `quant_algo` of a stored config. Formats that share one are stored alike, and the first stands for them.
BY_ALGORITHM = {
    name: each for each in reversed(_FORMATS) for name in (each.quant_algo, each.build_time_algo or each.quant_algo)
}
KV_CACHE_BY_ALGORITHM = {each.quant_algo: each for each in _KV_CACHE_FORMATS}

"""Latency estimates from NVIDIA's aiconfigurator, which interpolates timings of TensorRT-LLM's kernels."""

import json
import logging
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_cli.errors import NegativeVerdictError

# Its systems that have timings of TensorRT-LLM: a node's label for each, and the GPUs in such a node.
_SYSTEMS = {
    "a100_sxm": ("NVIDIA-A100-SXM4-80GB", 8),
    "l40s": ("NVIDIA-L40S", 8),
    "h100_sxm": ("NVIDIA-H100-80GB-HBM3", 8),
    "h200_sxm": ("NVIDIA-H200", 8),
    "b200_sxm": ("NVIDIA-B200", 8),
    "b300_sxm": ("NVIDIA-B300-SXM6-AC", 8),
    "gb200": ("NVIDIA-GB200", 4),
    "gb300": ("NVIDIA-GB300", 4),
    "rtx_pro_6000_server": ("NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", 8),
}
# Its names for a format in dense modules and in experts. Without one, it goes by config.json.
MODES = {"none": (None, None), "fp8": ("fp8_static", "fp8"), "fp8_block": ("fp8_block",) * 2, "nvfp4": ("nvfp4",) * 2}


@dataclass(frozen=True)
class Load:
    input_tokens: int
    output_tokens: int
    concurrency: int


@dataclass(frozen=True)
class Estimate:
    # In milliseconds.
    ttft: float
    tpot: float
    source: str


class NoEstimateError(Exception):
    """aiconfigurator lacks the model, or timings that it needs."""


def system_of(product: str) -> tuple[str, int]:
    """Its name for the GPU, and the GPUs in a node."""
    for system, (label, per_node) in _SYSTEMS.items():
        if product.upper().removeprefix("NVIDIA-") == label.upper().removeprefix("NVIDIA-"):
            return system, per_node
    raise NegativeVerdictError(
        f"--gpu: aiconfigurator has no timings of TensorRT-LLM on {product}, so there is no estimate. It has them for "
        f"{', '.join(label for label, _ in _SYSTEMS.values())}. Without --ttft and --tpot, init sizes by memory."
    )


@contextmanager
def estimator(
    config: Mapping[str, Any], system: str, load: Load
) -> Iterator[Callable[[EngineBuildSpec], Estimate | None]]:
    """Yields a function whose result is None where the weights and the load's KV cache do not fit."""
    # It warns of tables that no estimate here reads. Given a folder, it does not ask the Hub.
    logging.disable(logging.CRITICAL)
    try:
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
            Path(folder, "config.json").write_text(json.dumps(config))
            yield lambda spec: _estimate(folder, system, load, spec)
    finally:
        logging.disable(logging.NOTSET)


def _estimate(folder: str, system: str, load: Load, spec: EngineBuildSpec) -> Estimate | None:
    from aiconfigurator.cli.api import cli_estimate

    layout, cache = spec.parallelism.layout, spec.quantization.kv_cache
    dense, experts = MODES[spec.quantization.format]
    try:
        result = cli_estimate(
            folder,
            system,
            isl=load.input_tokens,
            osl=load.output_tokens,
            batch_size=load.concurrency,
            tp_size=layout.tensor,
            moe_tp_size=layout.moe_tensor,
            moe_ep_size=layout.moe_expert,
            gemm_quant_mode=dense,
            moe_quant_mode=experts,
            kvcache_quant_mode="bfloat16" if cache == "none" else cache,
            fmha_quant_mode="bfloat16" if cache == "none" else None,
        )
    except Exception as error:  # It has no one class for what it lacks, and asserts some of it.
        if str(error).startswith("OOM"):
            return None
        cause = re.split(r"\. | at /|\n|: tried ", str(error).replace(folder, "config.json"))[0].rstrip(".")
        raise NoEstimateError(f"config.json lacks {cause}" if isinstance(error, KeyError) else cause) from None
    source = f"aiconfigurator {version('aiconfigurator')}, from timings of TensorRT-LLM {result.backend_version}"
    return None if result.kv_cache_warning else Estimate(float(result.ttft), float(result.tpot), source)

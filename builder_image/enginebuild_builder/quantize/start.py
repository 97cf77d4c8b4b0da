"""Shortens the seconds in which the stage imports its libraries and the GPU would do nothing."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from torch.nn import functional

from enginebuild_builder.system.lasting_imports import lasting_imports


@contextmanager
def importing(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Meanwhile the GPU's libraries load."""
    with lasting_imports(), ThreadPoolExecutor(1) as thread:
        warming = thread.submit(_warm_up, device, dtype)
        yield
        warming.result()


def _warm_up(device: torch.device, dtype: torch.dtype) -> None:
    """CUDA loads each library and kernel when it is first used."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
        values = torch.ones(1, 8, 128, 128, dtype=dtype, device=device)
        functional.scaled_dot_product_attention(values, values, values, is_causal=True)
        functional.linear(values, values[0, 0])
        functional.silu(torch.cat([-values, values * values])).float().pow(2).mean(-1).add(1).rsqrt()

"""A stand-in for the library's helpers."""

import torch
from tensorrt import DataType


def trt_dtype_to_torch(dtype):
    assert isinstance(dtype, DataType)
    return getattr(torch, dtype.value)

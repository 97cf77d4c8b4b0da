"""The threads that work beside quantization."""

import gc
import time

import pytest
import torch

from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.modeling import copies
from enginebuild_builder.modeling.copies import CopyStream, moved
from enginebuild_builder.modeling.device import rank_device, spare_memory
from enginebuild_builder.system.process import lasting_imports

HOST, GPU = torch.device("cpu"), torch.device("cuda", 0)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_work_starts_only_once_the_last_has_ended():
    stream, done = CopyStream(HOST), []
    stream.start(lambda: (time.sleep(0.05), done.append("first")))
    stream.start(lambda: None)
    assert done == ["first"]


def test_no_work_follows_a_failure():
    stream, done = CopyStream(HOST), []
    stream.start(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        stream.start(lambda: done.append("second"))
    with pytest.raises(ZeroDivisionError):
        stream.wait()
    assert not done


def test_the_collector_runs_again_after_a_failed_import():
    with pytest.raises(ImportError), lasting_imports():
        raise ImportError
    assert gc.isenabled()


def test_a_rank_multiplies_in_float32_whatever_its_image_has_set():
    torch.backends.cuda.matmul.allow_tf32 = True
    spec = EngineBuildSpec.model_validate({"model": {"huggingFace": {"repo": "a/b"}}, "output": "PyTorchCheckpoint"})
    assert rank_device(spec, None) == HOST
    assert not torch.backends.cuda.matmul.allow_tf32


@needs_gpu
@pytest.mark.parametrize("tensor", [torch.randn(()), torch.randn(0, 3), torch.randn(37, 11).bfloat16().T])
def test_a_tensor_comes_back_from_the_gpu_the_same(tensor, monkeypatch):
    monkeypatch.setattr(copies, "PIECE_BYTES", 64)
    there = moved(tensor, GPU)
    assert there.device == GPU
    assert torch.equal(moved(there, HOST), tensor)


@needs_gpu
def test_work_waits_for_what_the_gpu_was_asked_before():
    stream, values, fetched = CopyStream(GPU), torch.zeros(1 << 28, device=GPU), []
    for _ in range(200):
        values += 1
    stream.start(lambda: fetched.append(moved(values[:4], HOST)))
    stream.wait()
    assert fetched[0].tolist() == [200] * 4


@needs_gpu
def test_spare_memory_is_below_the_peak_and_within_the_limit():
    torch.cuda.reset_peak_memory_stats(GPU)
    assert spare_memory(GPU, 0) == 0
    torch.empty(1 << 30, dtype=torch.uint8, device=GPU)
    assert spare_memory(GPU, 1 << 28) == 3 << 28
    limit = torch.cuda.memory_allocated(GPU) + (1 << 29)
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info(GPU)[1], GPU)
    try:
        assert 0 < spare_memory(GPU, 0) <= 1 << 28
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, GPU)

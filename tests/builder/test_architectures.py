"""A tiny copy of each published architecture: streamed as transformers runs it whole, quantized, and validated."""

import pytest
import torch
import transformers

from enginebuild_builder.modeling import experts
from enginebuild_builder.modeling.runner import Request
from enginebuild_builder.modeling.transformers_runner import TransformersRunner
from enginebuild_builder.validate.source_model import load_source_model
from tests.support.architectures import ARCHITECTURES, model_class, save_tiny
from tests.support.convert import shape_in
from tests.support.gate import QUICK, checks, failures
from tests.support.sources import built, tensors_in

CPU = torch.device("cpu")
# One of each way to store or run experts, a hybrid and a wrapper.
BY_DEFAULT = ("granitemoe", "gpt_oss", "llama4", "nemotron_h", "qwen3_5_moe", "deepseek_v3")
GENERATORS = [
    pytest.param(name, marks=() if name in BY_DEFAULT else pytest.mark.full)
    for name in ARCHITECTURES
    if name not in ("qwen3_classifier", "qwen3_bare")
]
PROMPTS = [list(range(30, 71)), list(range(100, 113))]


@pytest.fixture(scope="module", params=GENERATORS)
def source(request, tmp_path_factory):
    return save_tiny(request.param, tmp_path_factory.mktemp(request.param) / "model")


@torch.no_grad()
def test_the_streamed_model_gives_the_logits_of_the_whole_one(source, monkeypatch):
    monkeypatch.setattr(experts, "GROUP_VALUES", 100_000)
    shape = shape_in(source)
    runner = TransformersRunner(load_source_model(source, shape, False, CPU, torch.float32), shape, [])
    whole = model_class(transformers.AutoConfig.from_pretrained(source)).from_pretrained(source, dtype=torch.float32)

    for prompt, found in zip(PROMPTS, runner.generate(Request(PROMPTS, 3, 99)), strict=True):
        expected = whole(input_ids=torch.tensor([prompt + found.tokens[:-1]]), use_cache=False).logits[0]
        torch.testing.assert_close(found.logits, expected, rtol=1e-3, atol=1e-3)
        assert (found.routing is not None and found.routing.shape[1] == len(prompt)) == bool(shape.experts)


def test_it_is_ready_as_fp8(source):
    job = built(source, quantization={"format": "fp8"}, validation=QUICK)
    found = checks(job)
    assert not failures(found)
    assert {"weights", "scales", "logits-kl", *["routing"] * bool(job.shape.experts)} <= {
        name for name, check in found.items() if check.result == "Passed"
    }
    before, after = tensors_in(source), tensors_in(job.artifact_dir)
    for name, tensor in before.items():
        if any(word in name for word in ("vis", "mtp", "projector", "connector", "router", ".gate.")):
            assert torch.equal(after[name], tensor), name

"""compressed-tensors, the reader that vLLM uses, loads our checkpoints and finds the divergence that we do."""

import pytest
import torch
import transformers
from compressed_tensors.entrypoints.convert import convert_checkpoint
from compressed_tensors.entrypoints.convert.converters.modelopt import ModelOptConverter
from safetensors.torch import load_file
from torch.nn import functional

from enginebuild_api.formats import FORMATS
from enginebuild_builder.modeling.quantized import HUGGING_FACE, read_matrix
from tests.support.models import write_model
from tests.support.quantize import quantization_job, quantize_here


def divergence(logits, reference):
    logs = [each.float().log_softmax(-1).flatten(0, 1) for each in (logits, reference)]
    return float(functional.kl_div(*logs, log_target=True, reduction="batchmean"))


@pytest.mark.parametrize("name", ["fp8", "nvfp4"])
@torch.no_grad()
def test_compressed_tensors_agrees_with_our_reader(tmp_path, name):
    source = write_model(tmp_path / "model", num_hidden_layers=2)
    folder = quantize_here(
        quantization_job(source, tmp_path, output="PyTorchCheckpoint", quantization={"format": name})
    )
    convert_checkpoint(folder, tmp_path / "converted", ModelOptConverter.from_pretrained(folder), max_workers=1)
    ids = torch.randint(32, 127, (4, 48), generator=torch.Generator().manual_seed(0))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "converted")(ids).logits

    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    expected, tensors = model(ids).logits, load_file(folder / "model.safetensors")
    for path, module in model.named_modules():
        if matrix := read_matrix(tensors, path, FORMATS[name], HUGGING_FACE, torch.device("cpu")):
            module.forward = lambda inputs, m=matrix: functional.linear(m.rounded_inputs(inputs), m.values())
    ours = model(ids).logits

    figures = divergence(ours, expected), divergence(theirs, expected)
    print(f"KL divergence from the source: ours {figures[0]:.4f}, compressed-tensors' {figures[1]:.4f}")
    assert figures[1] == pytest.approx(figures[0], rel=0.25)
    # They make the same errors, and not only errors of the same size.
    assert divergence(theirs, ours) < figures[0]

"""A source that is already quantized is refused in prepare, and never read as plain weights."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from enginebuild_api.errors import Reason
from enginebuild_api.resources.build import parse_build
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare
from tests.support.cli import resource
from tests.support.models import read_weights, write_model

MODULE = "model.layers.0.mlp.up_proj"
SCALE = np.ones(1, np.float32)


def declared(method):
    def declare(folder):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"quantization_config": {"quant_method": method}}))

    return declare


def holding(**tensors):
    def hold(folder):
        added = {f"{MODULE}.{name}": tensor for name, tensor in tensors.items()}
        save_file(read_weights(folder) | added, folder / "edited")
        (folder / "edited").replace(folder / "model.safetensors")

    return hold


SOURCES = {
    **{method: (declared(method), f"({method})") for method in ("modelopt", "awq", "gptq", "fp8")},
    "ModelOpt's own file alone": (lambda folder: (folder / "hf_quant_config.json").write_text("{}"), "(modelopt)"),
    "FP8 weights alone": (holding(weight=np.ones((384, 256), ml_dtypes.float8_e4m3fn)), "F8_E4M3"),
    "ModelOpt's scales alone": (holding(weight_scale=SCALE), "weight_scale"),
    "block scales alone": (holding(weight_scale_inv=SCALE), "weight_scale_inv"),
    "packed weights alone": (holding(qweight=np.ones(8, np.int32)), "qweight"),
}


@pytest.mark.parametrize("architecture", ["LlamaForCausalLM", "GraniteForCausalLM"])
@pytest.mark.parametrize("name", SOURCES)
def test_it_is_refused_with_the_evidence(tmp_path, name, architecture):
    change, evidence = SOURCES[name]
    change(write_model(tmp_path / "model", num_hidden_layers=1, architectures=[architecture]))
    spec = parse_build(resource(output="PyTorchCheckpoint")).spec
    report, _ = prepare(local_request(spec, tmp_path / "workspace", {"models": tmp_path}), lambda _: None)
    assert report.failure.reason is Reason.UNSUPPORTED_MODEL
    assert "already quantized" in report.failure.text()
    assert evidence in report.failure.text()

"""A source that is published quantized is carried through as it is, or refused in prepare with the evidence."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch

from enginebuild_api.errors import Reason
from enginebuild_builder.system.files import files_under
from enginebuild_builder.validate.carried import carried_problems
from enginebuild_builder.validate.hf_config import hf_config_problems
from tests.support import quantized_sources as forms
from tests.support.models import write_model
from tests.support.quantized_sources import SOURCES, packed, source_of
from tests.support.sources import built, change_json, change_tensors, prepared, tensors_in

MODULE = "model.layers.0.mlp.up_proj"


def as_bytes(folder):
    tensors = tensors_in(folder).items()
    return {
        name: (each.dtype, each.shape, each.reshape(-1).view(torch.uint8).numpy().tobytes()) for name, each in tensors
    }


def described_wrongly(job):
    written = {"config.json", "model.safetensors", *["hf_quant_config.json"] * job.spec.quantization.enabled}
    return [*hf_config_problems(Path(job.artifact_dir), job), *carried_problems(job, written)]


@pytest.mark.parametrize("name", SOURCES)
def test_with_no_format_every_tensor_and_description_is_kept(tmp_path, name):
    job = built(source := source_of(name, tmp_path))
    artifact = Path(job.artifact_dir)
    assert as_bytes(artifact) == as_bytes(source)
    assert files_under(artifact) == files_under(source)
    assert json.loads((artifact / "config.json").read_text()) == json.loads((source / "config.json").read_text())
    assert described_wrongly(job) == []


def test_the_gate_sees_a_description_that_was_changed_or_lost(tmp_path):
    job = built(source_of("ModelOpt's mixed precision", tmp_path))
    change_json(Path(job.artifact_dir, "config.json"), quantization_config=forms.TILES)
    change_json(Path(job.artifact_dir, "quant_cfg.json"), kv_cache_quant_algo=None)
    Path(job.artifact_dir, "hf_quant_config.json").unlink()
    assert described_wrongly(job) == [
        "quantization_config is unexplained",
        "hf_quant_config.json is missing",
        "quant_cfg.json is not the source's",
    ]


def declared(**description):
    return lambda folder: change_json(folder / "config.json", quantization_config=description)


def amended(**values):
    def amend(folder):
        declared(**json.loads((folder / "config.json").read_text())["quantization_config"] | values)(folder)

    return amend


def holding(**parts):
    return partial(change_tensors, change=lambda all: all.update({f"{MODULE}.{k}": v for k, v in parts.items()}))


def in_own_file(**settings):
    return lambda folder: (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": settings}))


CORRUPT, UNSUPPORTED = Reason.SOURCE_CORRUPT, Reason.UNSUPPORTED_MODEL
REFUSED = [
    ([declared(quant_method="gptq")], UNSUPPORTED, "already quantized (gptq)"),
    ([holding(qweight=torch.ones(8).int())], UNSUPPORTED, "GPTQ or AutoAWQ"),
    ([holding(weight=torch.ones(384, 256).double())], UNSUPPORTED, "is of type F64"),
    ([packed, amended(transform_config={"config_groups": {"u": {}}})], UNSUPPORTED, "the weights are rotated"),
    ([declared(**forms.TILES)], CORRUPT, "said to be quantized (fp8), but none of its weights is"),
    ([in_own_file(quant_algo="FP8")], CORRUPT, "said to be quantized (modelopt), but none"),
    ([forms.block_fp8, declared()], CORRUPT, "stored as FP8, but config.json has no quantization_config"),
    ([forms.block_fp8, declared(quant_method="mxfp4")], CORRUPT, "stored as FP8, but its description (mxfp4) has FP4"),
    ([forms.block_fp8, amended(weight_block_size=[64, 64])], CORRUPT, "weight_scale_inv has the shape"),
    ([forms.modelopt_mixed, in_own_file(quant_algo="W4A8_NVFP4_FP8")], CORRUPT, "stored as FP8, but"),
    ([packed, amended(ignore=["re:.*up_proj"])], CORRUPT, f"{MODULE}.weight is stored quantized, but its"),
    ([partial(packed, modules=r".*q_proj.weight")], CORRUPT, "k_proj.weight is stored unquantized, but"),
    ([forms.block_fp8, amended(activation_scheme="static")], CORRUPT, "has no input scale"),
    ([packed, amended(ignore=[MODULE])], CORRUPT, "excludes it"),
    ([packed, lambda folder: change_json(folder / "config.json", intermediate_size=512)], CORRUPT, "calls for [512,"),
    ([holding(weight=torch.ones(384, 256).to(torch.float8_e4m3fn))], CORRUPT, "has no scale"),
    ([holding(weight_scale=torch.ones(1))], CORRUPT, f"{MODULE}.weight_scale is a scale, but"),
]


@pytest.mark.parametrize(("changes", "reason", "evidence"), REFUSED, ids=[each[2] for each in REFUSED])
def test_one_that_is_not_what_it_says_is_refused_with_the_evidence(tmp_path, changes, reason, evidence):
    source = write_model(tmp_path / "model", num_hidden_layers=1)
    for change in changes:
        change(source)
    failure = prepared(source)[0].failure
    assert evidence in failure.text()
    assert failure.reason is reason


def test_one_may_have_only_its_kv_cache_quantized(tmp_path):
    source = write_model(tmp_path / "model", num_hidden_layers=1)
    in_own_file(quant_algo=None, kv_cache_quant_algo="FP8")(source)
    assert prepared(source)[0].failure
    change_tensors(source, lambda tensors: tensors.update({"model.layers.0.self_attn.k_proj.k_scale": torch.ones(())}))
    assert prepared(source)[1]

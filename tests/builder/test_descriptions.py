"""What a quantized checkpoint declares to its loaders."""

import pytest
import torch
from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format

from enginebuild_api.formats import FORMATS
from enginebuild_builder.checkpoint.expected import key_problems
from enginebuild_builder.checkpoint.hf_config import quantization_config
from enginebuild_builder.modeling.quantized import StoredQuantization
from enginebuild_builder.validate.declared import wanted_quantization_config, wanted_settings
from enginebuild_builder.validate.module_formats import format_problems
from tests.support.models import write_model
from tests.support.sources import prepared

PLAIN, FP8 = torch.ones(2, 2), torch.ones(2, 2).to(torch.float8_e4m3fn)


@pytest.fixture(scope="module")
def job_with(tmp_path_factory):
    job = prepared(write_model(tmp_path_factory.mktemp("descriptions") / "model", num_hidden_layers=2))[1]

    def changed(**settings):
        spec = job.spec.replace(quantization=job.spec.quantization.replace(**settings))
        shape = job.shape.replace(architecture="HarbourForCausalLM")
        return job.replace(request=job.request.replace(spec=spec), shape=shape)

    return changed


@pytest.mark.parametrize("cache", ["none", "fp8"])
@pytest.mark.parametrize("name", FORMATS)
def test_config_json_says_what_modelopt_would_and_what_the_gate_expects(job_with, name, cache):
    job = job_with(format=name, kv_cache=cache)
    settings = wanted_settings(job) | {"exclude_modules": ["lm_head"]}
    file = {"producer": {"name": "modelopt", "version": "1"}, "quantization": settings}
    ours, algorithm = quantization_config(file), settings["quant_algo"]
    assert not list(key_problems(ours, wanted_quantization_config(job, settings, file)))
    # TensorRT-LLM needs block FP8's name in lower case, and ModelOpt knows it in upper case.
    theirs = convert_hf_quant_config_format(
        file | {"quantization": settings | {"quant_algo": algorithm and algorithm.upper()}}
    )
    assert ours == theirs | ({"quant_algo": algorithm} if algorithm else {})


def left_plain(job, *names):
    tensors = {"model.layers.0.self_attn.o_proj.weight": FP8} | dict.fromkeys(names, PLAIN)
    declared = StoredQuantization(quant_algo="FP8", exclude_modules=[name.rpartition(".")[0] for name in names])
    return list(format_problems(tensors, declared, job))


@pytest.mark.parametrize(
    "name",
    [
        "model.layers.1.mlp.experts.3.up_proj.weight",
        "model.layers.1.block_sparse_moe.experts.0.w2.weight",
        "model.layers.1.block_sparse_moe.input_linear.weight",
        "model.language_model.layers.1.experts.down_proj",
        "language_model.model.layers.1.feed_forward.experts.gate_up_proj",
        "backbone.layers.1.mixer.experts.0.up_proj.weight",
        "layers.1.ffn.experts.0.w1.weight",
    ],
)
def test_routed_experts_may_stay_plain_only_if_the_spec_says_so(job_with, name):
    (problem,) = left_plain(job_with(format="fp8"), name)
    assert problem.endswith("is stored unquantized, and the spec does not exclude it")
    assert not left_plain(job_with(format="fp8", exclude_modules=["*layers.1"]), name)


def test_routers_towers_heads_and_mtp_layers_stay_plain(job_with):
    modules = [
        *("model.layers.1.mlp.gate", "model.layers.1.self_attn.kv_b_proj", "model.layers.1.mlp.shared_expert_gate"),
        *("model.layers.2.mlp.experts.0.up_proj", "mtp.layers.0.mlp.experts.0.up_proj", "score"),
        *("model.mtp.layers.0.mlp.experts.0.up_proj", "model.visual.layers.0.mlp.experts.0.up_proj"),
    ]
    assert not left_plain(job_with(format="fp8"), *(f"{module}.weight" for module in modules))

"""AWQ's smoothing is where TensorRT-LLM's PyTorch backend finds it, and in a norm only where that is exact."""

from pathlib import Path

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from transformers.models.gemma2.modeling_gemma2 import Gemma2RMSNorm

from benchmarks.gate_builds import write_tiny_model
from enginebuild_api.formats import INT4
from enginebuild_builder.checkpoint.expected import ArtifactError
from enginebuild_builder.inputs.data.default_text import default_rows
from enginebuild_builder.inputs.tokenizer import load_tokenizer
from enginebuild_builder.modeling.codecs import round_integer, scale_for
from enginebuild_builder.modeling.reference.hf_files import read_quantization, require_scales
from enginebuild_builder.quantize.shared_inputs import shared_inputs
from enginebuild_builder.quantize.smoothing import fold
from enginebuild_builder.validate.probes import trace_inputs
from enginebuild_builder.validate.source_model import load_source_model
from tests.support.adapters import write_adapter
from tests.support.architectures import save_tiny
from tests.support.convert import shape_in
from tests.support.gate import QUICK, checks
from tests.support.pytorch_backend import load_into
from tests.support.sources import built, change_tensors, tensors_in

CPU = torch.device("cpu")
CONFIGS = {
    "exaone4": {"sliding_window": 32, "layer_types": ["sliding_attention", "full_attention"]},
    "gemma2": {"head_dim": 32},
}


def with_outliers(tensors):
    """Channels of very different sizes, for which AWQ chooses strong smoothing."""
    generator = torch.Generator().manual_seed(0)
    for name, tensor in tensors.items():
        if "norm" in name and len(tensor) == 128:
            tensor += torch.randn(128, generator=generator).to(tensor.dtype) / 4
            tensor[5], tensor[7], tensor[9] = 12, 0, -1
    tensors["model.embed_tokens.weight"][:, :3] *= 12


@pytest.mark.parametrize(
    ("family", "name", "excluded"),
    [
        ("llama", "int4_wo", []),
        ("exaone4", "int4_awq", []),
        ("exaone4", "w4a8_awq", []),
        ("gemma2", "int4_awq", []),
        ("starcoder2", "int4_awq", []),
        ("cohere", "int4_awq", ["*.mlp"]),
        pytest.param("gemma2", "w4a8_awq", [], marks=pytest.mark.full),
        pytest.param("phi3", "int4_awq", [], marks=pytest.mark.full),
        pytest.param("nemotron", "int4_awq", [], marks=pytest.mark.full),
    ],
)
def test_the_servers_loader_gets_the_sources_output(tmp_path, family, name, excluded):
    source = write_tiny_model(tmp_path / "model", family, seed=0, **CONFIGS.get(family, {}))
    change_tensors(source, with_outliers)
    job = built(source, quantization={"format": name, "groupSize": 64, "excludeModules": excluded}, validation=QUICK)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    ids = torch.tensor([load_tokenizer(job).encode(row.text)[:32] for row in default_rows()[:4]])
    expected = model(ids).logits
    for module in model.model.modules():
        if isinstance(module, nn.Linear):
            groups = module.weight.data.view(-1, 64)
            groups.copy_(round_integer(groups, scale_for(groups, INT4.largest, -1), INT4.largest))
    by_plain_rounding = (model(ids).logits - expected).norm()
    assert 0 < (load_into(model, Path(job.artifact_dir))(ids).logits - expected).norm() < 1.25 * by_plain_rounding
    verdicts = checks(job)
    assert (verdicts["files"].result, verdicts["weights"].result) == ("Passed", "Passed"), verdicts


@pytest.mark.parametrize("name", ["int4_awq", "w4a8_awq"])
def test_adapters_get_the_input_that_they_were_trained_on(tmp_path, name):
    source = write_tiny_model(tmp_path / "model", "llama", seed=0, num_hidden_layers=1)
    change_tensors(source, with_outliers)
    write_adapter(tmp_path / "adapter", source)
    lora = {"adapters": [{"name": "adapter", "volume": {"claimName": "m", "path": "adapter"}}]}
    written = tensors_in(built(source, quantization={"format": name}, lora=lora).artifact_dir)
    assert all(torch.equal(written[name], tensor) for name, tensor in tensors_in(source).items() if "norm" in name)


@pytest.mark.parametrize(
    ("name", "module", "value", "said"),
    [
        ("int4_awq", "self_attn.q_proj", 2, "would ignore"),
        ("int4_awq", "mlp.up_proj", 2, "would ignore"),
        ("w4a8_awq", "self_attn.v_proj", 2, "would ignore"),
        ("int4_wo", "mlp.down_proj", None, "lacks"),
    ],
)
def test_validation_refuses_smoothing_that_the_server_would_ignore_or_miss(tmp_path, name, module, value, said):
    source = write_tiny_model(tmp_path / "model", "qwen3", seed=0, num_hidden_layers=1, head_dim=32)
    folder = Path(built(source, quantization={"format": name}).artifact_dir)
    tensors, scale = tensors_in(folder), f"model.layers.0.{module}.pre_quant_scale"
    require_scales(tensors, read_quantization(folder))
    tensors.pop(scale, None)
    tensors |= {scale: torch.full([128], value, dtype=torch.bfloat16)} if value else {}
    with pytest.raises(ArtifactError, match=f"{said} {scale}"):
        require_scales(tensors, read_quantization(folder))


@given(
    st.sampled_from([nn.RMSNorm, nn.LayerNorm, Gemma2RMSNorm]),
    st.sampled_from([torch.bfloat16, torch.float16]),
    st.booleans(),
    st.lists(st.sampled_from([0, -1, -0.99, 1e-6, 0.3, 1, 4e4]), min_size=8, max_size=8),
    st.lists(st.sampled_from([1e-3, 0.013, 0.7, 1, 3.3, 900]), min_size=4, max_size=4),
)
def test_a_folded_norm_multiplies_by_what_it_says_whatever_its_values(kind, dtype, wide, values, scales):
    norm, inputs = kind(4), torch.tensor([[0.5, -1.0, 2.0, 0.1], [-3.0, 1.0, 0.2, 2.0]])
    parts = torch.tensor(values).to(dtype).to(torch.float32 if wide else dtype).chunk(2)
    stored = dict(zip(dict(norm.named_parameters()), parts, strict=False))
    tensors, kept = fold(norm, stored, torch.tensor(scales), dtype)

    def output(parameters, **others):
        served = {name: each.to(dtype).float() for name, each in parameters.items()}
        return torch.func.functional_call(norm, served | others, inputs)

    assert {name: each.dtype for name, each in tensors.items()} == {name: each.dtype for name, each in stored.items()}
    # The two terms may cancel, so the error is measured against their sizes.
    bias = stored.get("bias", torch.zeros(4)).float()
    size = (output(stored) - bias).abs() + bias.abs()
    assert ((output(tensors) / kept - output(stored)).abs() <= 1.1 * torch.finfo(dtype).eps * size).all()


def test_a_scale_that_a_norm_can_hold_is_folded_whole_and_one_that_it_cannot_is_the_nearest():
    scale, weight = torch.tensor([0.5, 3.0, 0.005]), {"weight": torch.zeros(3, dtype=torch.bfloat16)}
    assert fold(Gemma2RMSNorm(3), weight, scale, torch.bfloat16)[1].tolist() == [0.5, 3.0, 1 / 256]


class OddNorm(nn.RMSNorm):
    def forward(self, inputs):
        return super().forward(inputs).tanh()


def test_nothing_is_folded_into_a_norm_of_another_form():
    tensors, kept = fold(OddNorm(3), {"weight": torch.ones(3)}, torch.full([3], 2.0), torch.bfloat16)
    assert (tensors, kept.tolist()) == ({}, [1, 1, 1])


class GatedNorm(nn.RMSNorm):
    def forward(self, inputs, gate=None):
        return super().forward(inputs if gate is None else inputs * gate.sigmoid())


class Layer(nn.Module):
    def __init__(self, reader):
        super().__init__()
        self.norm, self.q_proj, self.k_proj, self.reader = GatedNorm(4), nn.Linear(4, 4), nn.Linear(4, 4), reader

    def forward(self, inputs):
        normed = self.norm(inputs, gate=inputs) if self.reader == "gate" else self.norm(inputs)
        output = self.q_proj(normed) + self.k_proj(normed.to(normed.dtype)).view(normed.shape)
        if self.reader == "router":
            return output * (normed.view(-1, 4) @ torch.ones(4, 1)).argmax()
        if self.reader == "twice":
            return self.norm(output)
        return {"residual": lambda: output + normed, "caller": lambda: normed}.get(self.reader, lambda: output)()


@pytest.mark.parametrize("reader", [None, "router", "residual", "caller", "gate", "twice"])
def test_a_norm_takes_smoothing_only_if_nothing_else_reads_it(reader):
    layer = Layer(reader)
    (shared,) = shared_inputs(layer, lambda: layer(torch.ones(2, 4)))
    assert list(shared.linears) == ["q_proj", "k_proj"]
    assert shared.norm_name == (None if reader else "norm")
    assert shared.only(["q_proj"]).norm is None


def test_validation_too_lets_no_norm_that_a_router_reads_hold_smoothing(tmp_path):
    source = save_tiny("qwen2_moe", tmp_path)
    sites = trace_inputs(load_source_model(source, shape_in(source), False, CPU, torch.float32))
    assert sites["model.layers.0.self_attn.k_proj"].norm == "model.layers.0.input_layernorm"
    assert sites["model.layers.0.mlp.shared_expert.up_proj"].norm is None

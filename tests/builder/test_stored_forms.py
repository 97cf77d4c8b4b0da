"""Each stored form is read as the library that defines it reads it."""

import json

import modelopt.torch.quantization as mtq
import pytest
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from hypothesis import given, settings
from hypothesis import strategies as st
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.export.quant_utils import pack_int4_in_uint8
from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP4QTensor, NVFP4QTensor
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from enginebuild_api.errors import BuildError, Reason
from enginebuild_builder.checkpoint.hf_folder import stored_tensors
from enginebuild_builder.checkpoint.stored_forms import is_cache_scale, quantized_weights
from enginebuild_builder.modeling.codecs import relative_error
from enginebuild_builder.modeling.dequantize import dequantize
from tests.support.architectures import save_tiny
from tests.support.sources import tensors_in

FP8 = torch.float8_e4m3fn


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def some_bytes(*shape, low=0, high=256):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


def found_in(folder, tensors, **description):
    tensors = {f"layer.{name}": tensor.contiguous() for name, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"text_config": {"quantization_config": description}}))
    return quantized_weights(folder, stored_tensors(folder)), tensors


def read(folder, tensors, name="weight", **description):
    """The one weight that all of `tensors` make up."""
    found, tensors = found_in(folder, tensors, **description)
    assert list(found) == [f"layer.{name}"]
    weight = found[f"layer.{name}"]
    assert set(weight.parts.values()) == set(tensors)
    parts = {role: tensors[part].clone() for role, part in weight.parts.items()}
    if len(weight.shape) == 2:
        values = dequantize(weight, parts)
    else:
        experts = [
            {role: part[expert] if role in weight.per_expert else part for role, part in parts.items()}
            for expert in range(weight.shape[0])
        ]
        values = torch.stack([dequantize(weight, each) for each in experts])
    assert (values.shape, values.dtype) == (weight.shape, torch.float32)
    assert all(parts[role].float().equal(tensors[part].float()) for role, part in weight.parts.items())
    return values


def by_transformers(weight, scale):
    return Fp8Dequantize(None)._dequantize_one(weight, scale, torch.float32)


@settings(max_examples=25)
@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([(128, 128), (32, 64), (1, 32)]), st.booleans())
def test_fp8_tiles_with_ragged_edges(tmp_path_factory, rows, columns, tile, exponents):
    grid = (-(-rows // tile[0]), -(-columns // tile[1]))
    scale = some_bytes(*grid, low=110, high=130).view(torch.float8_e8m0fnu) if exponents else normal(*grid).abs()
    # transformers takes only whole tiles.
    whole = (normal(grid[0] * tile[0], grid[1] * tile[1]) * 50).to(FP8)
    tensors = {"weight": whole[:rows, :columns], "weight_scale_inv": scale}
    values = read(tmp_path_factory.mktemp("tiles"), tensors, weight_block_size=tile)
    assert values.equal(by_transformers(whole, scale)[:rows, :columns])


@pytest.mark.parametrize("dtype", [FP8, torch.float8_e5m2])
def test_fp8_with_one_scale(tmp_path, dtype):
    weight, scale = normal(200, 160).to(dtype), torch.tensor(0.3, dtype=torch.bfloat16)
    values = read(tmp_path, {"weight": weight, "weight_scale_inv": scale, "activation_scale": torch.ones(())})
    assert values.equal(by_transformers(weight, scale))


def test_fp4_experts_under_deepseek_v4s_names(tmp_path):
    weight, scale = some_bytes(8, 32).view(torch.int8), some_bytes(8, 2, low=120, high=130).view(torch.float8_e8m0fnu)
    values = read(tmp_path, {"weight": weight, "scale": scale}, weight_block_size=[128, 128])
    assert values.equal(by_transformers(weight, scale))


@pytest.mark.parametrize("grid", [(2, 1), (1, 1)])
def test_stacked_fp8_experts(tmp_path, grid):
    weight, scale = normal(3, 256, 128).to(FP8), normal(3, *grid).abs()
    tensors = {"down_proj": weight, "down_proj_scale_inv": scale, "down_proj_activation_scale": torch.ones(3)}
    assert read(tmp_path, tensors, "down_proj").equal(by_transformers(weight, scale))


def test_gpt_oss_mxfp4(tmp_path):
    blocks, scales = some_bytes(3, 10, 2, 16), some_bytes(3, 10, 2, low=110, high=135)
    values = read(tmp_path, {"gate_up_proj_blocks": blocks, "gate_up_proj_scales": scales}, "gate_up_proj")
    assert values.equal(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))


def grouped(size, **others):
    return {"strategy": "group", "group_size": size, **others}


# The format, its weights' settings, and the shapes of a weight and of its scale.
COMPRESSED = [
    ("float-quantized", {"type": "float", "strategy": "tensor"}, (20, 64), (1,)),
    ("float-quantized", {"type": "float", "strategy": "channel"}, (20, 64), (20, 1)),
    ("float-quantized", {"type": "float", "strategy": "block", "block_structure": [16, 32]}, (24, 80), (2, 3)),
    ("int-quantized", {"strategy": "channel"}, (20, 64), (20, 1)),
    ("int-quantized", grouped(16, symmetric=False), (20, 64), (20, 4)),
    ("pack-quantized", grouped(32, num_bits=4), (20, 64), (20, 2)),
    ("pack-quantized", grouped(16, num_bits=4, symmetric=False), (20, 64), (20, 4)),
    ("pack-quantized", grouped(16, num_bits=2, symmetric=False), (20, 64), (20, 4)),
    ("pack-quantized", {"strategy": "channel", "num_bits": 8, "symmetric": False}, (21, 61), (21, 1)),
    ("pack-quantized", {"strategy": "channel", "num_bits": 4}, (20, 61), (20, 1)),
    ("nvfp4-pack-quantized", grouped(16, num_bits=4, type="float", strategy="tensor_group"), (20, 64), (20, 4)),
    ("mxfp4-pack-quantized", grouped(32, num_bits=4, type="float", scale_dtype=torch.uint8), (20, 64), (20, 2)),
    ("mxfp8-quantized", grouped(32, type="float", scale_dtype=torch.uint8), (20, 64), (20, 2)),
]


@pytest.mark.parametrize(("form", "weights", "shape", "grid"), COMPRESSED)
def test_compressed_tensors(tmp_path, form, weights, shape, grid):
    scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**weights))
    # Powers of two, since the library multiplies some forms in bfloat16.
    plain = {"weight": normal(*shape), "weight_scale": 2.0 ** -some_bytes(*grid, low=1, high=5).float()}
    if not scheme.weights.symmetric:
        plain["weight_zero_point"] = some_bytes(*grid, high=4).to(torch.int8) - 2
    if form.startswith("nvfp4"):
        plain["weight_global_scale"] = torch.tensor([0.5])
    compressor = BaseCompressor.get_value_from_registry(form)
    tensors = compressor.compress(plain, scheme)
    values = read(tmp_path, tensors, config_groups={"group_0": scheme.model_dump(mode="json")})
    assert values.equal(compressor.decompress(tensors, scheme)["weight"].float())


def test_groups_that_gptq_chose_are_those_of_the_columns_in_its_order(tmp_path):
    scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**grouped(16, num_bits=4)))
    compressor, order = BaseCompressor.get_value_from_registry("pack-quantized"), normal(64).argsort()
    scale, codes = normal(8, 4).abs(), some_bytes(8, 64, high=16).float() - 8
    tensors = compressor.compress({"weight": codes[:, order], "weight_scale": torch.ones(8, 4)}, scheme)
    values = read(tmp_path, tensors | {"weight_scale": scale, "weight_g_idx": (order // 16).int()})
    assert values.equal((codes * scale.repeat_interleave(16, 1))[:, order])


def test_modelopt_nvfp4_and_mxfp4(tmp_path):
    packed, scale, scale_2 = NVFP4QTensor.quantize(normal(8, 64), 16)
    tensors = {"weight": packed._quantized_data, "weight_scale": scale, "weight_scale_2": scale_2}
    theirs = packed.dequantize(torch.float32, scale=scale, double_scale=scale_2, block_sizes={-1: 16})
    torch.testing.assert_close(read(tmp_path, tensors | {"input_scale": torch.ones(())}), theirs)
    packed, scale = MXFP4QTensor.quantize(normal(8, 64), 32)
    theirs = packed.dequantize(torch.float32, scale=scale, block_sizes={-1: 32})
    assert read(tmp_path, {"weight": packed._quantized_data, "weight_scale": scale.reshape(8, 2)}).equal(theirs)


@pytest.mark.parametrize(
    ("options", "name", "grid"),
    [
        ({}, "weight_scale", ()),
        ({"axis": 0}, "weight_scale", (256,)),
        ({"block_sizes": {-1: 128, -2: 128}}, "weight_scale", (2, 1, 3, 1)),
        ({"block_sizes": {-1: 128, -2: 128}}, "weight_scale_inv", (2, 3)),
    ],
)
def test_modelopt_fp8(tmp_path, options, name, grid):
    packed, scale = FP8QTensor.quantize(normal(256, 384), **options)
    theirs = packed.dequantize(torch.float32, scale=scale, block_sizes=options.get("block_sizes"))
    assert read(tmp_path, {"weight": packed._quantized_data, name: scale.reshape(grid)}).equal(theirs)


def test_modelopt_awq_has_its_smoothing_folded_in(tmp_path):
    scale, smoothing, codes = normal(8, 2).abs(), normal(64, seed=1).abs(), some_bytes(8, 64, high=16).float() - 8
    weight = codes * scale.repeat_interleave(32, 1)
    tensors = {"weight": pack_int4_in_uint8(weight, scale, 32), "weight_scale": scale, "pre_quant_scale": smoothing}
    values = read(tmp_path, tensors | {"weight_scale_2": torch.tensor(3.0)}, group_size=32)
    assert values.equal(weight * smoothing)


@pytest.mark.parametrize(("preset", "bound"), [("FP8_DEFAULT_CFG", 0.03), ("NVFP4_DEFAULT_CFG", 0.11)])
def test_modelopts_stacks_of_experts(tmp_path, preset, bound):
    source = save_tiny("gpt_oss", tmp_path / "source", num_hidden_layers=1, layer_types=["full_attention"])
    plain, model = tensors_in(source), AutoModelForCausalLM.from_pretrained(source)
    mtq.quantize(model, getattr(mtq, preset), lambda model: model(torch.arange(32)[None]))
    export_hf_checkpoint(model, export_dir=tmp_path / "export")
    exported = tensors_in(tmp_path / "export")
    for stack in ("gate_up_proj", "down_proj"):
        name = f"model.layers.0.mlp.experts.{stack}"
        parts = {stack + each.removeprefix(name): exported[each] for each in exported if each.startswith(name)}
        del parts[f"{stack}_bias"]
        error = relative_error(read(tmp_path, parts, stack), plain[name].float())
        assert error < bound


WEIGHT, ONE = torch.ones(256, 256).to(FP8), torch.ones(())
NVFP4 = {"weight": some_bytes(8, 32), "weight_scale": torch.ones(8, 4).to(FP8)}
CORRUPT, UNSUPPORTED = Reason.SOURCE_CORRUPT, Reason.UNSUPPORTED_MODEL


@pytest.mark.parametrize(
    ("tensors", "reason", "words"),
    [
        ({"weight": WEIGHT}, CORRUPT, "layer.weight is of type F8_E4M3, and so is quantized, but has no scale"),
        ({"up_proj_blocks": some_bytes(2, 4, 2, 16)}, CORRUPT, "layer.up_proj_blocks .* has no scale"),
        ({"weight": WEIGHT, "weight_scale_inv": torch.ones(1, 2)}, CORRUPT, r"weight_scale_inv has the shape \[1, 2\]"),
        ({"weight": WEIGHT, "weight_scale_inv": ONE}, CORRUPT, r"weight_scale_inv has the shape \[\]"),
        ({"weight": WEIGHT, "weight_scale": torch.ones(255)}, CORRUPT, r"weight_scale has the shape \[255\]"),
        ({"weight": WEIGHT.float(), "weight_scale": ONE}, CORRUPT, "layer.weight_scale is a scale, but"),
        ({"table": WEIGHT}, CORRUPT, "layer.table is of type F8_E4M3"),
        (NVFP4, CORRUPT, "no weight_scale_2"),
        (NVFP4 | {"weight_scale_2": torch.ones(2)}, CORRUPT, r"weight_scale_2 has the shape \[2\]"),
        ({"weight_packed": torch.ones(8, 8).int(), "weight_scale": torch.ones(8, 1)}, CORRUPT, "no weight_shape"),
        ({"qweight": torch.ones(8, 8).int()}, UNSUPPORTED, "layer.qweight .* GPTQ or AutoAWQ"),
        ({"weight": some_bytes(8, 1), "weight.absmax": ONE}, UNSUPPORTED, "bitsandbytes"),
        ({"weight": torch.ones(8, 8).to(torch.uint32), "scales": torch.ones(8, 1)}, UNSUPPORTED, "of type U32"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, tensors, reason, words):
    with pytest.raises(BuildError, match=words) as caught:
        found_in(tmp_path, tensors, weight_block_size=[128, 128])
    assert caught.value.reason is reason


def test_a_plain_model_may_have_masks_tables_and_scales_of_its_own(tmp_path):
    tensors = {"weight": normal(4, 4), "scale": normal(4), "attn.bias": some_bytes(4, 4), "tid2eid": ONE.long()}
    assert found_in(tmp_path, tensors | {"router.per_expert_scale": normal(4)})[0] == {}
    assert is_cache_scale("layer.self_attn.k_proj.k_scale")
    assert not any(map(is_cache_scale, ["layer.router.scale", "layer.attn.k_bias", "layer.attn.k_proj.bias"]))

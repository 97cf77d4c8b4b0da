"""The reference runtime's arithmetic, against ModelOpt's and PyTorch's own."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from modelopt.torch.export.quant_utils import pack_int4_in_uint8
from modelopt.torch.quantization.qtensor import NVFP4QTensor

from enginebuild_api.formats import FORMATS, KV_CACHE_FORMATS, Numbers
from enginebuild_builder.modeling.codecs import as_fp8, codec_of, round_fp8, round_integer, scale_for
from enginebuild_builder.modeling.quantized import Matrix
from enginebuild_builder.modeling.reference.linear import fp8_product

seeds = st.integers(0, 1000)


def weight(seed, rows=16):
    return torch.randn(rows, 64, generator=torch.Generator().manual_seed(seed)) * 10.0 ** (seed % 5 - 3)


@given(seeds)
def test_nvfp4_is_read_and_rounded_as_modelopt_does(seed):
    packed, scale, scale_2 = NVFP4QTensor.quantize(weight(seed), 16)
    theirs = packed.dequantize(torch.float32, scale=scale, double_scale=scale_2, block_sizes={-1: 16})
    matrix = Matrix(FORMATS["nvfp4"], packed._quantized_data, scale, scale_2, None, None)
    torch.testing.assert_close(matrix.values(), theirs)
    # A value halfway between two may go either way.
    assert (~matrix.nearest(weight(seed)).isclose(theirs, atol=0)).sum() <= 16


@given(seeds, st.sampled_from([torch.uint8, torch.int8]))
def test_int4_is_read_as_modelopt_packs_it(seed, dtype):
    scale = weight(seed).unflatten(1, (2, 32)).abs().amax(-1) / 7
    matrix = Matrix(
        FORMATS["int4_awq"], pack_int4_in_uint8(weight(seed), scale, 32).view(dtype), scale, None, None, None
    )
    torch.testing.assert_close(matrix.values(), matrix.nearest(weight(seed)))


@pytest.mark.parametrize("tokens", [0, 1, 5])
def test_the_emulation_agrees_with_pytorchs_fp8_product(tokens):
    scale, inputs = scale_for(weight(0), 448), weight(1, tokens)
    matrix = Matrix(FORMATS["fp8"], as_fp8(weight(0), scale), scale.reshape(1), None, torch.tensor([5e-5]), None)
    torch.testing.assert_close(fp8_product(matrix, inputs), matrix.rounded_inputs(inputs) @ matrix.values().T)


def test_values_beyond_a_scales_range_saturate():
    values, one = torch.tensor([-1e6, 1e6]), torch.ones(())
    assert round_fp8(values, one).tolist() == [-448, 448]
    assert round_integer(values, one).tolist() == [-128, 127]


def test_every_format_has_its_codecs_and_other_numbers_have_none():
    used = {numbers for each in FORMATS.values() for numbers in (each.weights, each.inputs)}
    for numbers in (used | {each.numbers for each in KV_CACHE_FORMATS.values()}) - {None}:
        beyond = torch.full([16], 1e9)
        assert codec_of(numbers).round(beyond, torch.ones(())).unique().tolist() == [numbers.largest]
    with pytest.raises(TypeError, match="FP6 has no codec"):
        codec_of(Numbers("FP6", 6, 28.0))

"""Four-bit rounding by GPTQ, on matrices whose inputs are known."""

import pytest
import torch

from enginebuild_api.formats import FORMATS
from enginebuild_builder.modeling.codecs import nearest_e2m1
from enginebuild_builder.modeling.quantized import Matrix
from enginebuild_builder.quantize import gptq
from enginebuild_builder.quantize.four_bits import FourBits, Tokens
from enginebuild_builder.quantize.grids import grid_of
from enginebuild_builder.quantize.samples import tokens_of

GROUPS = {"nvfp4": 16, "int4_awq": 64, "w4a8_awq": 64, "int4_wo": 64}
WIDTH = 256


def problem(seed, tokens=2048, width=WIDTH):
    """Weights, and two draws of inputs with a few strong directions and a few loud channels."""
    random = torch.Generator().manual_seed(seed)
    directions, loudness = torch.randn(8, width, generator=random), torch.randn(width, generator=random).exp()

    def draw():
        common = torch.randn(tokens, 8, generator=random) @ directions
        return (common + torch.randn(tokens, width, generator=random)) * loudness

    return torch.randn(48, width, generator=random) / 16, draw(), draw()


def as_loaded(name, linear):
    """By the gate's reader, which shares no code with the packing."""
    return Matrix(FORMATS[name], linear.weight, linear.weight_scale, linear.weight_scale_2, linear.input_scale, None)


def quantized(name, weights, tokens, ways=1):
    (linear,) = FourBits(FORMATS[name], GROUPS[name], ways).quantize(
        [[weights]], tokens, tokens.fitted.abs().amax((0, 1))
    )
    return as_loaded(name, linear)


def plainly(name, weights):
    grid = grid_of(FORMATS[name], GROUPS[name], weights.abs().amax()[None])
    return gptq.round_plainly(weights[None], grid).values()[0]


def test_e2m1_rounds_to_the_nearest_and_ties_to_even():
    numbers = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    values = torch.rand(4096, generator=torch.Generator().manual_seed(0)) * 16 - 8
    expected = numbers[(values.abs()[:, None] - numbers).abs().argmin(1)] * values.sign()
    assert torch.equal(nearest_e2m1(values.clone()), expected)
    assert nearest_e2m1((numbers[1:] + numbers[:-1]) / 2).tolist() == [0, 1, 1, 2, 2, 4, 4]
    assert nearest_e2m1(torch.tensor([torch.nan])).isnan().all()


@pytest.mark.parametrize("name", ["nvfp4", "int4_awq"])
@pytest.mark.parametrize("seed", range(3))
def test_what_is_stored_reads_back_as_what_was_chosen(name, seed):
    weights, inputs, _ = problem(seed, 256)
    weights[:2], weights[:, :64] = 0, 0
    grid = grid_of(FORMATS[name], GROUPS[name], weights.abs().amax()[None])
    rounded = gptq.round_by_gptq(weights[None], inputs[None], 1.0, grid)
    packed, scales = grid.stored(*rounded)
    loaded = Matrix(FORMATS[name], packed[0], scales[0], getattr(grid, "unit", None), None, None)
    assert len(rounded.codes.unique()) >= 15
    torch.testing.assert_close(loaded.values(), rounded.values()[0], rtol=1e-6, atol=0)


@pytest.mark.parametrize("name", GROUPS)
@pytest.mark.parametrize("seed", range(3))
def test_each_step_lowers_the_outputs_error_on_other_tokens(name, seed):
    weights, inputs, others = problem(seed)
    grid = grid_of(FORMATS[name], GROUPS[name], weights.abs().amax()[None])
    searched = gptq.round_by_search(weights[None], inputs[None], grid).values()[0]
    found = (plainly(name, weights), searched, quantized(name, weights, tokens_of(inputs)).values())
    plain, search, whole = (float((others @ (each - weights).T).norm()) for each in found)
    assert whole < 0.95 * search < 0.85 * plain


@pytest.mark.parametrize("name", ["nvfp4", "int4_awq"])
def test_where_gptq_harms_the_held_out_tokens_rounding_is_plain(name):
    weights, inputs, _ = problem(0)
    harm = quantized(name, weights, tokens_of(inputs)).values() - weights
    # Tokens that read just what GPTQ moved.
    moved = harm - (plainly(name, weights) - weights)
    blind = torch.linalg.svd(plainly(name, weights) - weights).Vh[len(weights) :]
    held_out = moved @ blind.T @ blind
    found = quantized(name, weights, Tokens(tokens_of(inputs).fitted, held_out[None]))
    torch.testing.assert_close(found.values(), plainly(name, weights))


@pytest.mark.parametrize("name", ["nvfp4", "int4_awq"])
@pytest.mark.parametrize("seed", range(6))
def test_no_ranks_part_strays_beyond_what_the_gate_allows(name, seed):
    weights, inputs, _ = problem(seed)
    # One rank's channels are far louder, so the others' weights are pressed to make up for them.
    inputs[:, :64] *= 10**seed
    found = quantized(name, weights, tokens_of(inputs), ways=4).values()
    for ours, plain, source in zip(
        *(each.chunk(4, 1) for each in (found, plainly(name, weights), weights)), strict=True
    ):
        assert (ours - source).norm() <= 1.25 * (plain - source).norm()


@pytest.mark.parametrize("name", ["nvfp4", "int4_awq"])
def test_a_wide_matrix_is_rounded_in_parts_and_several_groups_at_a_step(name, monkeypatch):
    weights, inputs, others = problem(0, width=448)
    monkeypatch.setattr(gptq, "_MOST_COLUMNS", 256)
    monkeypatch.setattr(gptq, "_MOST_STEPS", 3)
    errors = [
        others @ (each - weights).T
        for each in (quantized(name, weights, tokens_of(inputs)).values(), plainly(name, weights))
    ]
    assert errors[0].norm() < 0.8 * errors[1].norm()


@pytest.mark.parametrize("name", ["nvfp4", "int4_awq"])
def test_the_parts_of_a_matrix_come_out_the_same_as_a_stack(name, monkeypatch):
    weights, inputs, _ = problem(0, width=384)
    monkeypatch.setattr(gptq, "_MOST_COLUMNS", 128)
    stacked = quantized(name, weights, tokens_of(inputs)).values()
    monkeypatch.setattr(gptq, "_MOST_STACKED", 0)
    assert (stacked == quantized(name, weights, tokens_of(inputs)).values()).float().mean() > 0.98
    assert (stacked == plainly(name, weights)).float().mean() < 0.9


def test_a_stack_is_rounded_as_its_matrices_are_alone():
    problems = [problem(seed, 512) for seed in range(3)]
    tokens = Tokens(*map(torch.cat, zip(*(tokens_of(inputs) for _, inputs, _ in problems), strict=True)))
    stack = FourBits(FORMATS["nvfp4"], 16, 1).quantize([[each[0]] for each in problems], tokens, torch.ones(()))
    for linear, (weights, inputs, _) in zip(stack, problems, strict=True):
        same = as_loaded("nvfp4", linear).values() == quantized("nvfp4", weights, tokens_of(inputs)).values()
        assert same.float().mean() > 0.98


@pytest.mark.parametrize("name", GROUPS)
@pytest.mark.parametrize(
    "inputs", [torch.zeros(64, WIDTH), torch.ones(64, WIDTH), torch.ones(1, WIDTH)], ids=["0", "1", "one"]
)
@pytest.mark.parametrize("size", [0, 1])
def test_silent_or_single_tokens_and_zero_weights_give_finite_files(name, inputs, size):
    weights, four_bits = problem(0, 1)[0] * size, FourBits(FORMATS[name], GROUPS[name], 1)
    smoothing = four_bits.smoothing([weights], tokens_of(inputs), inputs.amax(0))
    assert ((smoothing > 0) & smoothing.isfinite()).all()
    found = quantized(name, weights, tokens_of(inputs))
    assert (found.scale.float() > 0).all()
    assert (found.values_in_use() - weights).norm() <= 0.15 * weights.norm()


def test_smoothing_quiets_loud_channels_and_for_nvfp4_is_exact():
    weights, inputs, _ = problem(0)
    inputs[:, ::32] *= 100
    factors = FourBits(FORMATS["nvfp4"], 16, 1).smoothing([weights], tokens_of(inputs), inputs.abs().amax(0))
    assert factors[::32].max() <= 0.5
    assert torch.equal(factors.log2(), factors.log2().round())

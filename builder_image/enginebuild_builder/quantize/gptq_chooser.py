"""Chooses four-bit scales and codes by `algorithm: gptq`, in the form that the presets give them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from torch import Tensor

from enginebuild_builder.modeling.experts import Experts, Stage
from enginebuild_builder.modeling.finite import require_finite
from enginebuild_builder.quantize.chooser import Chooser, Linears, WithNorm, by_input
from enginebuild_builder.quantize.four_bits import FourBits, Tokens
from enginebuild_builder.quantize.linear import matrix_of
from enginebuild_builder.quantize.samples import expert_tokens, tokens_of
from enginebuild_builder.quantize.shared_inputs import ExpertInputs, SharedInput
from enginebuild_builder.quantize.smoothing import place


@dataclass(frozen=True)
class GptqChooser(Chooser):
    four_bits: FourBits

    def for_rank_files(self, inputs: list[SharedInput]) -> Linears:
        smoothed = ((each, self._best_smoothing(each) if self.scheme.awq else None) for each in inputs)
        return {name: it for each, scale in smoothed for name, it in self._rounded(each, scale).items()}

    def _with_norms(self, inputs: list[SharedInput]) -> Iterator[WithNorm]:
        for shared in inputs:
            scale, norm, stored = None, None, self._norm_tensors(shared)
            if self.scheme.awq or (self.scheme.inputs and stored):
                scale, norm = place(shared, self._best_smoothing(shared), self.scheme, stored, self.dtype)
            yield shared, self._rounded(shared, scale), norm

    def _for_group(
        self, experts: Experts, group: Mapping[int, list[Tensor]], seen: ExpertInputs, largest: Mapping[Stage, Tensor]
    ) -> Linears:
        assert seen.sample, "the observer keeps one for GPTQ"
        linears, found = Linears(), list(by_input(experts, group))
        require_finite({name: each for _, matrices in found for name, each in matrices.items()})
        for stage, tokens in expert_tokens(experts, group, seen.sample).items():
            stack = [matrices for own, matrices in found if own == stage]
            weights = [list(each.values()) for each in stack]
            rounded = self.four_bits.quantize(weights, tokens, seen.amax[stage], weight_amax=largest.get(stage))
            linears.update(zip((name for each in stack for name in each), map(self._smoothed, rounded), strict=True))
        return linears

    def _best_smoothing(self, shared: SharedInput) -> Tensor:
        """As the build's type holds it."""
        return self.four_bits.smoothing(*_observed(shared)).to(self.dtype)

    def _rounded(self, shared: SharedInput, smoothing: Tensor | None) -> Linears:
        matrices, tokens, amax = _observed(shared)
        factors = None if smoothing is None else smoothing.to(amax.device)
        found = self.four_bits.quantize([matrices], tokens, amax, factors)
        own = None if factors is None else factors.to(self.dtype)
        return {name: replace(each, pre_quant_scale=own) for name, each in zip(shared.linears, found, strict=True)}


def _observed(shared: SharedInput) -> tuple[list[Tensor], Tokens, Tensor]:
    assert shared.sample is not None
    assert shared.amax is not None
    return list(map(matrix_of, shared.linears.values())), tokens_of(shared.sample), shared.amax

"""Chooses the scales and codes of an observed layer, as each kind of checkpoint's loader needs them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from enginebuild_api.formats import FP8, Format, KvCacheFormat
from enginebuild_builder.modeling.experts import Experts, Stage
from enginebuild_builder.modeling.finite import require_finite
from enginebuild_builder.quantize.fp8 import quantize_fp8, quantize_fp8_stack
from enginebuild_builder.quantize.linear import QuantizedLinear, is_joined, plain_linear
from enginebuild_builder.quantize.shared_inputs import ExpertInputs, SharedInput
from enginebuild_builder.quantize.smoothing import place

Linears = dict[str, QuantizedLinear]
# With the new tensors of the norm before them. None where they keep any smoothing themselves.
WithNorm = tuple[SharedInput, Linears, dict[str, Tensor] | None]


@dataclass(frozen=True)
class Chooser:
    """With the bits of ModelOpt's presets. Modules go by their names in the files."""

    scheme: Format
    group_size: int | None
    dtype: torch.dtype
    # By its name, a norm's tensor that smoothing may be folded into.
    norm_tensor: Callable[[str], Tensor | None]

    def for_hugging_face(self, inputs: list[SharedInput]) -> tuple[Linears, dict[str, Tensor]]:
        """Also the tensors of the norms that have taken smoothing."""
        # The runtime itself gives modules with one scale each the largest when it joins them.
        if self.scheme.weights is FP8 or not inputs:
            return self._quantized(inputs, lambda _: False), {}
        linears, norms = Linears(), dict[str, Tensor]()
        for shared, found, norm in self._with_norms(inputs):
            norms |= {f"{shared.norm_name}.{kind}": tensor for kind, tensor in (norm or {}).items()}
            linears |= {name: it if norm is None else replace(it, pre_quant_scale=None) for name, it in found.items()}
        # The loader requires smoothing of every module that it does not join.
        return {
            name: each if is_joined(name, linears) else self._smoothed(each) for name, each in linears.items()
        }, norms

    def for_rank_files(self, inputs: list[SharedInput]) -> Linears:
        """They join the attention's modules. trtllm-build joins the MLP's, unless each has its own smoothing."""
        return self._quantized(
            inputs,
            lambda shared: self.scheme.calibration == "max" or any(name.endswith(".q_proj") for name in shared.linears),
        )

    def for_experts(
        self, experts: Experts, numbers: Sequence[int], seen: ExpertInputs, stacked: bool = False
    ) -> Iterator[Linears]:
        """A group of them at a time. `stacked` ones share each weight scale that is one number.

        Loaders have one smoothing for all of a layer's experts, which suits none of them, so they get none.
        """
        largest: dict[Stage, Tensor] = {}
        for group in experts.read(numbers) if stacked else ():
            for stage, matrices in by_input(experts, group):
                own = torch.stack([each.abs().amax() for each in matrices.values()]).amax()
                largest[stage] = own.maximum(largest.get(stage, own))
        for group in experts.read(numbers):
            yield self._for_group(experts, group, seen, largest)

    def _for_group(
        self, experts: Experts, group: Mapping[int, list[Tensor]], seen: ExpertInputs, largest: Mapping[Stage, Tensor]
    ) -> Linears:
        if self.scheme.weights is FP8 and self.scheme.scaling == "tensor":
            return _fp8_experts(experts, group, seen.amax, largest)
        inputs, weights = [], dict[str, Tensor]()
        for stage, matrices in by_input(experts, group):
            any_one = next(iter(matrices.values()))
            row = seen.amax[stage].to(any_one).expand(any_one.shape[1]) if seen.amax else None
            linears: dict[str, torch.nn.Module] = {name: plain_linear(each) for name, each in matrices.items()}
            inputs.append(SharedInput(linears, amax=row, weight_amax=largest.get(stage)))
            weights |= matrices
        require_finite(weights)
        plain = replace(self, scheme=replace(self.scheme, calibration="max"))
        return {name: self._smoothed(each) for name, each in plain._quantized(inputs, lambda _: True).items()}

    def _with_norms(self, inputs: list[SharedInput]) -> Iterator[WithNorm]:
        from enginebuild_builder.quantize import recipes

        recipes.calibrate(inputs, self.scheme, self.group_size)
        for shared in inputs:
            recipes.share_scales(shared)
            norm = None
            if self.scheme.awq:
                scale = recipes.smoothing_of(shared)
                kept, norm = place(shared, scale, self.scheme, self._norm_tensors(shared), self.dtype)
                for linear in () if torch.equal(kept, scale) else shared.linears.values():
                    recipes.smooth_again(linear, scale / kept)
            yield shared, recipes.export(shared, self.group_size), norm

    def _norm_tensors(self, shared: SharedInput) -> dict[str, Tensor]:
        found = {kind: self.norm_tensor(f"{shared.norm_name}.{kind}") for kind in ("weight", "bias")}
        return {kind: tensor for kind, tensor in found.items() if tensor is not None}

    def _quantized(self, inputs: list[SharedInput], is_one: Callable[[SharedInput], bool]) -> Linears:
        """`is_one` says whether the modules of an input share their scales."""
        if self.scheme.weights is FP8 or not inputs:
            return {name: it for each in inputs for name, it in quantize_fp8(each, self.scheme, is_one(each)).items()}
        from enginebuild_builder.quantize import recipes

        recipes.calibrate(inputs, self.scheme, self.group_size)
        for shared in filter(is_one, inputs):
            recipes.share_scales(shared)
        return {name: linear for each in inputs for name, linear in recipes.export(each, self.group_size).items()}

    def _smoothed(self, linear: QuantizedLinear) -> QuantizedLinear:
        """By ones, in a format that has smoothing and a module that has none."""
        if self.scheme.scaling != "group" or linear.pre_quant_scale is not None:
            return linear
        return replace(linear, pre_quant_scale=linear.weight.new_ones(linear.weight.shape[1], dtype=self.dtype))


def kv_scales(amax: Tensor | None, cache: KvCacheFormat) -> Tensor | None:
    """Of the keys and the values."""
    return (amax / cache.numbers.largest).clamp(min=cache.min_scale) if cache.numbers and amax is not None else None


def _fp8_experts(
    experts: Experts, group: Mapping[int, list[Tensor]], amax: Mapping[Stage, Tensor], largest: Mapping[Stage, Tensor]
) -> Linears:
    """All at once: one by one, small experts would keep a GPU waiting."""
    linears, found = Linears(), list(by_input(experts, group))
    for stage in amax:
        matrices = {name: each for own, named in found if own == stage for name, each in named.items()}
        stack = torch.stack(list(matrices.values())).unflatten(0, (len(group), -1))
        own_amax = stack.abs().flatten(1).amax(1)
        if not own_amax.isfinite().all():
            require_finite(matrices)
        weight_amax = own_amax.maximum(largest[stage]) if largest else own_amax
        linears.update(zip(matrices, quantize_fp8_stack(stack, weight_amax, amax[stage].to(stack)), strict=True))
    return linears


def by_input(experts: Experts, group: Mapping[int, list[Tensor]]) -> Iterator[tuple[Stage, dict[str, Tensor]]]:
    for number, matrices in group.items():
        modules = (name.removesuffix(".weight") for name in experts.stored.names(number))
        *first, second = zip(modules, matrices, strict=True)
        yield "in", dict(first)
        yield "out", dict([second])

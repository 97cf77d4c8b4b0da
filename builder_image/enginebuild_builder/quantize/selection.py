"""The format of each module of a layer. What a loader might not take quantized stays as it is, and is excluded."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.formats import TILE, Format
from enginebuild_api.planning.auto import suits_experts
from enginebuild_api.planning.quantized import group_size, is_excluded, set_format
from enginebuild_api.protocol.job import Job
from enginebuild_builder.modeling.codecs import codec_of
from enginebuild_builder.modeling.streamed import Layer, StreamedModel
from enginebuild_builder.quantize.linear import joined_with, matrix_of

# Among a layer's modules, all its routed experts.
EXPERTS = "experts"
_EXCLUDED, _OVERRIDES = "spec.quantization.excludeModules", "spec.quantization.overrides"
# By any part of their names in transformers.
_KEPT = re.compile(
    # Routers, and the gate of a shared expert.
    r"gate|\w*router\w*|shared_expert_gate"
    # Latent attention, whose loaders join and absorb these, and what picks the tokens that sparse attention reads.
    r"|q_[ab]_proj|kv_a_proj_with_mqa|kv_b_proj|kv_proj|o_a_proj|indexer|compressor"
    # Linear attention, which loaders repack, and what gives a state space its steps.
    r"|linear_attn|x_proj|dt_proj"
)


class Selection(NamedTuple):
    # Of the modules that are quantized, by their names in the layer.
    formats: Mapping[str, Format]
    # Their names in the files.
    stored: Mapping[str, str]
    # Those whose format is not set by an override.
    free: Collection[str] = ()

    @property
    def linears(self) -> list[str]:
        return [name for name in self.formats if name != EXPERTS]

    @property
    def experts(self) -> Format | None:
        return self.formats.get(EXPERTS)


@dataclass(frozen=True)
class Selector:
    """A pattern may go by the files' names or by transformers'."""

    job: Job
    model: StreamedModel

    def select(self, layer: Layer, schemes: Sequence[Format]) -> Selection:
        """A module that nothing sets a format for gets the first of `schemes` that it can take."""
        linears, stored = layer.linears(), self._stored(layer)
        given = {name: self._given(stored[name], f"{layer.path}.{name}") for name in stored}
        formats, free = dict[str, Format](), list[str]()

        def choose(name: str, asked: Format | None, fits: Callable[[Format], bool]) -> None:
            found = next((each for each in ([asked] if asked else schemes) if each.weights and fits(each)), None)
            if found:
                formats[name] = found
                free.extend([name] * (asked is None))

        for name in (name for name in stored if not any(map(_KEPT.fullmatch, name.split(".")))):
            joined = joined_with(name, stored)
            shapes = [matrix_of(linears[each]).shape for each in joined]
            asked = self._one_format([stored[each] for each in joined], [given[each] for each in joined])
            choose(name, asked, lambda scheme, shapes=shapes: self._fits(scheme, shapes))  # type: ignore[misc]
        if experts := layer.experts:
            stored[EXPERTS], whole = experts.stored.module, self._experts_path(layer)
            matrices = [self._given(name, whole) for name in self._matrices(layer)]
            asked = self._one_format([f"the matrices of {experts.stored.module}"], matrices)
            choose(EXPERTS, asked, lambda scheme: self._fits_experts(scheme, layer, is_asked=asked is not None))
        return Selection(formats, stored, free)

    def require_matches(self) -> None:
        """An override that is misspelt would leave its modules in another format without a word."""
        names: list[str] = []
        for layer in self.model.layers if self.job.spec.quantization.overrides else ():
            names += [each for name, stored in self._stored(layer).items() for each in (stored, f"{layer.path}.{name}")]
            names += [self._experts_path(layer), *self._matrices(layer)] if layer.experts else []
        for index, override in enumerate(self.job.spec.quantization.overrides):
            if not any(is_excluded(name, override.modules) for name in names):
                message = f"it matches no linear module of {self.job.shape.architecture}'s decoder layers."
                raise BuildError(
                    Reason.INVALID_SPEC, f"{_OVERRIDES}[{index}]", message, f"Use names such as {names[0]}."
                )

    def _stored(self, layer: Layer) -> dict[str, str]:
        return {name: found for name in layer.linears() if (found := self.model.stored_module(layer, name))}

    def _experts_path(self, layer: Layer) -> str:
        return next(f"{layer.path}.{name}" for name, _ in layer.module.named_modules() if name.endswith("experts"))

    def _matrices(self, layer: Layer) -> list[str]:
        assert layer.experts
        stored = layer.experts.stored
        return [name.removesuffix(".weight") for each in range(layer.experts.number) for name in stored.names(each)]

    def _given(self, *names: str) -> Format | None:
        return set_format(self.job.spec.quantization, *names)

    def _one_format(self, joined: Sequence[str], given: Sequence[Format | None]) -> Format | None:
        asked = self.job.spec.quantization
        if len({each or (None if asked.is_auto else asked.scheme) for each in given}) > 1:
            message = f"the runtime joins {', '.join(joined)} into one."
            if asked.overrides:
                raise BuildError(Reason.INVALID_SPEC, _OVERRIDES, message, "Give them all one format.")
            raise BuildError(Reason.INVALID_SPEC, _EXCLUDED, message, "Exclude all or none.")
        return given[0]

    def _fits(self, scheme: Format, shapes: Sequence[Sequence[int]]) -> bool:
        rows, columns = codec_of(scheme.weights).packing[0], group_size(self.job.spec, self.job.shape, scheme) or 1
        rows, columns = (TILE, TILE) if scheme.scaling == "tile" else (rows, columns)
        return all(shape[0] % rows == 0 == shape[1] % columns for shape in shapes)

    def _fits_experts(self, scheme: Format, layer: Layer, is_asked: bool) -> bool:
        assert layer.experts
        spec, fits = self.job.spec, self._fits(scheme, layer.experts.shapes)
        if spec.quantization.is_auto and not is_asked:
            return fits and suits_experts(spec, self.job.shape, scheme)
        if not fits:
            module = layer.experts.stored.module
            multiple = TILE if scheme.scaling == "tile" else group_size(spec, self.job.shape, scheme)
            message = f"{scheme.name} needs widths that are multiples of {multiple}, which {module} lacks."
            raise BuildError(
                Reason.INVALID_SPEC, "spec.quantization.format", message, f"Use fp8, or add them to {_EXCLUDED}."
            )
        return True

"""Which modules of a layer are quantized. What a loader might not take quantized stays as it is, and is excluded."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.formats import TILE, Format
from enginebuild_api.planning.quantized import is_excluded
from enginebuild_builder.modeling.codecs import codec_of
from enginebuild_builder.modeling.streamed import Layer, StreamedModel
from enginebuild_builder.quantize.linear import joined_with, matrix_of

_FIELD = "spec.quantization.excludeModules"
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
    # From their names in the layer to their names in the files.
    linears: dict[str, str]
    experts: bool = False


def select(
    model: StreamedModel, layer: Layer, scheme: Format, group_size: int | None, patterns: Sequence[str]
) -> Selection:
    """A pattern may go by the files' names or by transformers'."""
    if not scheme.weights:
        return Selection({})
    rows, columns = (TILE, TILE) if scheme.scaling == "tile" else (codec_of(scheme.weights).packing[0], group_size or 1)

    def fits(shape: Sequence[int]) -> bool:
        return shape[0] % rows == 0 == shape[1] % columns

    linears = layer.linears()
    stored = {name: found for name in linears if (found := model.stored_module(layer, name))}
    excluded = {
        name for name in stored if any(is_excluded(each, patterns) for each in (stored[name], f"{layer.path}.{name}"))
    }
    chosen = {}
    for name in (name for name in stored if not any(map(_KEPT.fullmatch, name.split(".")))):
        joined = joined_with(name, stored)
        if not _is_excluded([stored[each] for each in joined], [each in excluded for each in joined]) and all(
            fits(matrix_of(linears[each]).shape) for each in joined
        ):
            chosen[name] = stored[name]
    if not (experts := layer.experts):
        return Selection(chosen)
    names = [name.removesuffix(".weight") for each in range(experts.number) for name in experts.stored.names(each)]
    in_model = next(f"{layer.path}.{name}" for name, _ in layer.module.named_modules() if name.endswith("experts"))
    if is_excluded(in_model, patterns) or _is_excluded(
        [f"the matrices of {experts.stored.module}"], [is_excluded(name, patterns) for name in names]
    ):
        return Selection(chosen)
    if not all(map(fits, experts.shapes)):
        message = f"{scheme.name} needs widths that are multiples of {columns}, which {experts.stored.module} lacks."
        raise BuildError(Reason.INVALID_SPEC, "spec.quantization.format", message, f"Use fp8, or add them to {_FIELD}.")
    return Selection(chosen, experts=True)


def _is_excluded(joined: Sequence[str], verdicts: Sequence[bool]) -> bool:
    if len(set(verdicts)) > 1:
        message = f"the runtime joins {', '.join(joined)} into one."
        raise BuildError(Reason.INVALID_SPEC, _FIELD, message, "Exclude all or none.")
    return verdicts[0]

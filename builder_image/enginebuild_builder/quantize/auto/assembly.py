"""Writes a mixture from the candidates' tensors. No group's rounding depends on another's, so nothing is redone."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from enginebuild_api.protocol.manifest import FileEntry
from enginebuild_builder.modeling.reference.hf_files import KEY_SCALE, VALUE_SCALE
from enginebuild_builder.modeling.streamed import Layer
from enginebuild_builder.quantize.auto.candidates import Candidate
from enginebuild_builder.quantize.auto.sensitivity import Sensitivity
from enginebuild_builder.quantize.outputs import DENSE, HuggingFaceOutput, layer_units
from enginebuild_builder.quantize.selection import EXPERTS

_ByModule = Mapping[str, Mapping[str, Tensor]]


def assemble(
    output: HuggingFaceOutput, candidates: Sequence[Candidate], groups: Sequence[Sensitivity]
) -> list[FileEntry]:
    """What is in no group, such as overridden modules and the cache's scales, is the same in all candidates."""
    model, writer, offers = output.model, output.writer, list(map(_by_module, candidates))
    cached = {name: each for name, each in candidates[0].tensors.items() if name.endswith((KEY_SCALE, VALUE_SCALE))}

    def offer(layer: Layer, module: str) -> _ByModule:
        """For an unquantized module, nothing: the writer takes the source's tensors."""
        scheme = output.selections[layer.index].formats.get(module)
        formats = [each.selections[layer.index].formats.get(module) for each in candidates]
        return offers[formats.index(scheme)] if scheme else {}

    writer.start()
    for layer in model.layers:
        origins = {
            model.stored_module(layer, name): offer(layer, group.modules[0])
            for group in groups
            if group.layer == layer.index
            for name in (*group.modules, group.norm)
            if name
        }
        for unit, names in layer_units(model, layer, output.selections[layer.index], output.stack).items():
            if not writer.holds((layer.index, unit)):
                continue
            usual, tensors = offers[0] if unit == DENSE else offer(layer, EXPERTS), dict[str, Tensor]()
            for module in dict.fromkeys(map(_module, names)):
                # The experts' biases are in the dense unit, and stay the source's.
                if unit != DENSE or not layer.experts or module != layer.experts.stored.module:
                    tensors |= origins.get(module, usual).get(module, {})
            if unit == DENSE:
                tensors |= {
                    name: each for name, each in cached.items() if name.startswith(f"{model.stored_path(layer)}.")
                }
            writer.add((layer.index, unit), tensors)
    return writer.finish()


def _by_module(candidate: Candidate) -> _ByModule:
    found: dict[str, dict[str, Tensor]] = {}
    for name, tensor in candidate.tensors.items():
        found.setdefault(_module(name), {})[name] = tensor
    return found


def _module(name: str) -> str:
    return name.rpartition(".")[0]

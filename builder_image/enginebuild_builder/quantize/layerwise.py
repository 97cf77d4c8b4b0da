"""Takes each decoder layer through the three steps."""

from functools import partial

import torch

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.quantized import is_excluded
from enginebuild_api.resources.spec.quantization import Quantization
from enginebuild_builder.modeling.layers import Layers
from enginebuild_builder.quantize.chooser import Chooser, kv_scales
from enginebuild_builder.quantize.hf_writer import HuggingFaceWriter
from enginebuild_builder.quantize.observer import Observer
from enginebuild_builder.quantize.rank_writer import RankWriter
from enginebuild_builder.quantize.shared_inputs import SharedInput, shared_inputs
from enginebuild_builder.system.progress import Reporter


def quantize_layers(
    layers: Layers,
    observer: Observer,
    chooser: Chooser,
    writer: HuggingFaceWriter | RankWriter | None,
    settings: Quantization,
    device: torch.device,
    progress: Reporter,
) -> None:
    """Every rank observes its share of the batches. A rank that writes nothing has no `writer`."""
    probe = layers.probe().to(device)
    if isinstance(writer, HuggingFaceWriter):
        writer.copy_all_but(tuple(f"{layers.path}.{index}." for index in range(layers.count)))
    for layer in layers.on(device):
        progress("Quantizing", layer.index, layers.count, "layers")
        found = shared_inputs(layer.module, partial(layer.run, probe))
        inputs = [each.only(names) for each in found if (names := _to_quantize(settings, layer.path, each))]
        scales = None
        if settings.calibrated:
            kv_amax = observer.observe(layer, inputs, kv_cache=settings.kv_scheme.numbers is not None)
            scales = kv_scales(kv_amax, settings.kv_scheme)
        if isinstance(writer, HuggingFaceWriter):
            writer.add(layer.path, chooser.for_hugging_face(layer, inputs, scales))
        elif writer and writer.holds(layer.index):
            writer.add(layer.index, chooser.for_rank_files(layer.path, inputs), layer.tensors(), scales)
    progress("Writing the last files", layers.count, layers.count, "layers")


def _to_quantize(settings: Quantization, path: str, shared: SharedInput) -> list[str]:
    excluded = [name for name in shared.linears if is_excluded(f"{path}.{name}", settings.exclude_modules)]
    # Where attention and the MLP read one input, the runtime still keeps them apart.
    for parent in sorted({name.rpartition(".")[0] for name in excluded}):
        joined = [name for name in shared.linears if name.rpartition(".")[0] == parent]
        if not set(joined) <= set(excluded):
            names = ", ".join(f"{path}.{name}" for name in joined)
            message = f"the runtime joins {names} into one."
            raise BuildError(Reason.INVALID_SPEC, "spec.quantization.excludeModules", message, "Exclude all or none.")
    return [name for name in shared.linears if settings.scheme.weights and name not in excluded]

"""`format: auto`: the smallest mixture of formats whose estimated loss is within the driver's target.

The model is quantized once to each candidate format, and each group's loss is measured once. Both are kept, so a
second mixture costs only a copy.
"""

import gc
import shutil
from collections.abc import Sequence
from pathlib import Path

import torch
from pydantic import TypeAdapter

from enginebuild_api.formats import FORMATS, Format
from enginebuild_api.planning.auto import auto_formats_of
from enginebuild_api.protocol.choices import Estimate
from enginebuild_api.protocol.job import StageResult
from enginebuild_builder.quantize.auto.assembly import assemble
from enginebuild_builder.quantize.auto.candidates import Candidate
from enginebuild_builder.quantize.auto.mixtures import Mixtures, Option
from enginebuild_builder.quantize.auto.sensitivity import Sensitivity, measure
from enginebuild_builder.quantize.description import bits_of, choices_of, describe_hugging_face, weights_in
from enginebuild_builder.quantize.model import Quantizer
from enginebuild_builder.quantize.selection import Selection
from enginebuild_builder.system.files import write_atomically

_MEASURED = TypeAdapter(list[Sensitivity])
_FRONTIER_POINTS = 40


def quantize_to_budget(quantizer: Quantizer) -> StageResult:
    job, model = quantizer.job, quantizer.model
    schemes = auto_formats_of(job)
    candidates = [
        Candidate(quantizer.unfinished / scheme.name, quantizer.select(schemes[index:]))
        for index, scheme in enumerate(schemes)
    ]
    _write(quantizer, candidates)
    groups = _measured(quantizer, candidates)
    sizes = [sum(weights_in(model.layers[each.layer], name) for name in each.modules) for each in groups]
    mixtures = Mixtures(
        [
            [Option(size * bits_of(job, FORMATS[name]), loss) for name, loss in group.losses.items()]
            for group, size in zip(groups, sizes, strict=True)
        ]
    )

    def selections(mixture: Sequence[int]) -> list[Selection]:
        return _with_formats(candidates[0].selections, groups, _formats(groups, mixture))

    def estimate(mixture: Sequence[int]) -> Estimate:
        bits = choices_of(job, model, selections(mixture)).bits_per_weight
        return Estimate(bits_per_weight=bits, kl_divergence=mixtures.loss(mixture))

    assert job.loss_target is not None, "the driver sets it"
    chosen = mixtures.smallest(job.loss_target)
    quantizer.progress(f"Writing a mixture of {estimate(chosen).bits_per_weight:g} bits a weight")
    folder = quantizer.unfinished / "mixture"
    if quantizer.world.rank == 0:
        shutil.rmtree(folder, ignore_errors=True)
    quantizer.world.collect(None)
    output = quantizer.hugging_face_output(folder, selections(chosen))
    files = assemble(output, candidates, groups)
    quantizer.world.collect(None)
    if quantizer.world.rank == 0:
        quantizer.complete(folder, output)
    choices = choices_of(job, model, output.selections)
    frontier = list(map(estimate, mixtures.frontier(_FRONTIER_POINTS)))
    return StageResult(files=files, quantization=choices.replace(estimate=estimate(chosen), frontier=frontier))


def _write(quantizer: Quantizer, candidates: Sequence[Candidate]) -> None:
    world, done = quantizer.world, quantizer.unfinished / "candidates.done"
    if world.broadcast(done.exists()):
        return
    outputs = [quantizer.hugging_face_output(each.folder, each.selections) for each in candidates]
    quantizer.write(outputs)
    if world.rank == 0:
        for each, output in zip(candidates, outputs, strict=True):
            describe_hugging_face(quantizer.job, each.folder, output.writer.names, each.selections)
        write_atomically(done, "")
    world.collect(None)


def _measured(quantizer: Quantizer, candidates: Sequence[Candidate]) -> list[Sensitivity]:
    world, path = quantizer.world, Path(quantizer.unfinished, "sensitivities.json")
    if stored := world.broadcast(path.read_bytes() if world.rank == 0 and path.exists() else None):
        return _MEASURED.validate_json(stored)
    # What rounding has left in the allocator is of other sizes than measuring needs.
    gc.collect()
    torch.cuda.empty_cache()
    groups = measure(quantizer, candidates)
    if world.rank == 0:
        write_atomically(path, _MEASURED.dump_json(groups).decode())
    return groups


def _formats(groups: Sequence[Sensitivity], mixture: Sequence[int]) -> list[Format]:
    return [FORMATS[list(group.losses)[index]] for group, index in zip(groups, mixture, strict=True)]


def _with_formats(
    selections: Sequence[Selection], groups: Sequence[Sensitivity], schemes: Sequence[Format]
) -> list[Selection]:
    formats = [dict(each.formats) for each in selections]
    for group, scheme in zip(groups, schemes, strict=True):
        formats[group.layer].update(dict.fromkeys(group.modules, scheme))
    return [
        selection._replace(formats={name: scheme for name, scheme in own.items() if scheme.weights})
        for selection, own in zip(selections, formats, strict=True)
    ]

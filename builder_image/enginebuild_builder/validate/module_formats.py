"""Checks each module's format: as it is stored, as a loader will take it, and as the spec asks for it."""

import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import translate
from itertools import product

from torch import Tensor

from enginebuild_api.formats import FORMATS, MIXED, Format
from enginebuild_api.planning.auto import auto_formats_of
from enginebuild_api.planning.quantized import is_excluded, set_format
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.experts import EXPERT
from enginebuild_builder.modeling.quantized import StoredQuantization
from enginebuild_builder.modeling.reference.hf_files import joined_set

_EMBEDDING = re.compile(r"embed|\.(wte|wpe)$")
# A layer of the decoder itself: those of towers and of MTP have other names before theirs.
_LAYER = r"(?:(?:model|language_model|text_model|backbone|transformer)\.)*layers\.(?P<layer>\d+)\."
_DENSE = re.compile(_LAYER + r"\w+\.\w+_proj")
# Some models' experts are two stacks, each with a module's name.
_ROUTED = re.compile(rf"(?P<block>{_LAYER}(\w+\.)?)(experts(\..+)?|(?<=moe\.)(in|out)put_linear)")


def format_problems(tensors: Mapping[str, Tensor], quantization: StoredQuantization, job: Job) -> Iterator[str]:
    """A loader goes by the names that are declared, and says nothing of one that is wrong or missing."""
    asked = job.spec.quantization
    if not asked.has_weights:
        return
    quantized = _matrices(tensors, job)
    declared = re.compile("|".join(map(translate, quantization.exclude_modules or ())) or "(?!)")
    given = _given_formats(quantized, job)
    free = _free_formats(quantized, job)
    for module, is_quantized in quantized.items():
        allowed = [given[module]] if given[module] else free
        needed = given[module] or asked.scheme
        if is_quantized and (declared.match(module) or is_excluded(module, asked.exclude_modules)):
            yield f"{module} is excluded, but is stored quantized"
        elif is_quantized and asked.is_mixed:
            if (found := quantization.of(module).scheme).quant_algo not in [
                each.quant_algo for each in allowed if each
            ]:
                yield f"{module} is declared as {found.name}, which the spec does not ask for"
        elif not is_quantized and quantization.quant_algo and not declared.match(module):
            yield f"{module} is stored unquantized, but is not in exclude_modules"
        elif not is_quantized and needed.weights and _takes_a_format(module, job):
            yield f"{module} is stored unquantized, and the spec does not exclude it"
    if not (asked.is_auto or any(quantized.values())):
        yield f"no layer is stored as {asked.format}"
    if quantization.quant_algo == MIXED:
        yield from _entry_problems(quantized, quantization)


def _matrices(tensors: Mapping[str, Tensor], job: Job) -> dict[str, bool]:
    """Whether each module that has one is quantized."""
    # A tied head has no tensor of its own.
    quantized = {"lm_head": False} if job.shape.tied_embeddings and job.shape.family.native else {}
    for name, tensor in tensors.items():
        module, _, part = name.rpartition(".")
        is_matrix = part == "weight" and tensor.dim() > 1 and not _EMBEDDING.search(f".{module}")
        if is_matrix or (module.endswith(".experts") and part.endswith("_proj")):
            quantized[module] = tensor.element_size() == 1 and quantized.get(module, True)
    return quantized


def _takes_a_format(module: str, job: Job) -> bool:
    """Those that are known to: a native family's projections, and any model's routed experts."""
    if not (layer := re.match(_LAYER, module)) or int(layer["layer"]) >= job.shape.layers:
        return False
    return bool(_ROUTED.fullmatch(module) or (job.shape.family.native and _DENSE.fullmatch(module)))


def _given_formats(modules: Collection[str], job: Job) -> dict[str, Format | None]:
    """What exclusions and overrides set. A loader gives all of a layer's experts one format."""
    asked, blocks = job.spec.quantization, dict[str, list[str]]()
    for module in modules:
        routed = _ROUTED.fullmatch(module)
        blocks.setdefault(routed["block"] if routed else module, []).append(module)
    given = {block: set_format(asked, *names, *_spellings(names[0])) for block, names in blocks.items()}
    return {name: given[block] for block, names in blocks.items() for name in names}


def _spellings(module: str) -> list[str]:
    """Patterns may go by transformers' names too."""
    if not (layer := re.match(_LAYER, module)):
        return []
    inner = [module[layer.end() :]]
    if routed := _ROUTED.fullmatch(module):
        inner = [f"{routed['block'][layer.end() :]}experts", "mlp.experts"]
    paths = (layer[0], *(f"{path}.{layer['layer']}." for path in ("model.layers", "model.language_model.layers")))
    return [path + name for path, name in product(paths, inner)]


def _free_formats(modules: Collection[str], job: Job) -> list[Format]:
    """For a module that no pattern is seen to name. One that names none at all uses some other spelling."""
    asked = job.spec.quantization
    names = [name for module in modules for name in (module, *_spellings(module))] if asked.overrides else []
    idle = {each.format for each in asked.overrides if not any(is_excluded(name, each.modules) for name in names)}
    own = [asked.scheme]
    if asked.is_auto:
        # A user's folder may have been built for another GPU than the one that checks it.
        own = [each for each in FORMATS.values() if each.mixable] if job.read_only else auto_formats_of(job)
    return own + [each for each in asked.schemes if each.name in idle]


def _entry_problems(quantized: Mapping[str, bool], quantization: StoredQuantization) -> Iterator[str]:
    names = {expert[1] if (expert := EXPERT.fullmatch(name)) else name for name in quantized if quantized[name]}
    for name in sorted(quantization.quantized_layers.keys() - names):
        yield f"quantized_layers has {name}, which is no quantized module"
    for name in sorted(names - quantization.quantized_layers.keys()):
        yield f"quantized_layers lacks {name}, which a loader would take as unquantized"
    for name in quantized:
        if (joined := joined_set(name, quantized.keys())) and quantization.of(name) != quantization.of(joined[0]):
            yield f"the server joins {name} with {joined[0]}, which has another format"

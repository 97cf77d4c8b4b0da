"""What `enginebuild report` shows beyond the checks."""

import math
import re
from collections.abc import Callable, Iterable, Sequence

from enginebuild_api.resources.results import LayerError, Sample
from enginebuild_builder.modeling.runner import Generation, Request
from enginebuild_builder.validate.weights import WeightError

_MAX_SAMPLES = 8
_MAX_TOKENS = 256
_LAYER = re.compile(r"\.(\d+)\.")


def layer_errors(errors: Iterable[WeightError]) -> list[LayerError]:
    worst: dict[int, tuple[float, str]] = {}
    for error, _, tensor in errors:
        if found := _LAYER.search(tensor):
            layer = int(found[1])
            worst[layer] = max(worst.get(layer, (0.0, "")), (error, tensor))
    return [
        LayerError(layer=layer, error=error if math.isfinite(error) else None, tensor=tensor if error else None)
        for layer, (error, tensor) in sorted(worst.items())
    ]


def sample_outputs(
    request: Request, generations: Sequence[Generation], decode: Callable[[list[int]], str]
) -> list[Sample]:
    def text(tokens: Sequence[int]) -> str:
        try:
            return decode(list(tokens))
        except (IndexError, OverflowError):  # A faulty artifact may give tokens that do not exist.
            return " ".join(map(str, tokens))

    pairs = zip(request.prompts[:_MAX_SAMPLES], generations, strict=False)
    return [
        Sample(prompt=text(prompt[-_MAX_TOKENS:]), output=text(each.tokens[:_MAX_TOKENS])) for prompt, each in pairs
    ]

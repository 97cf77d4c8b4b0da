import math

from enginebuild_api.resources.results import LayerError, Sample
from enginebuild_builder.modeling.runner import Generation, Request
from enginebuild_builder.validate.details import layer_errors, sample_outputs
from enginebuild_builder.validate.weights import WeightError


def test_each_layer_shows_its_worst_weight():
    errors = {"h.10.a.weight": math.inf, "h.2.a.weight": 0.1, "h.2.experts.7.w": 0.3, "lm_head": 0.9}
    assert layer_errors(WeightError(error, 0.0, name) for name, error in errors.items()) == [
        LayerError(layer=2, error=0.3, tensor="h.2.experts.7.w"),
        LayerError(layer=10, tensor="h.10.a.weight"),
    ]


def test_tokens_that_do_not_exist_are_shown_as_numbers():
    samples = sample_outputs(
        Request([[0, 1]], 2), [Generation([1, 9])], lambda ids: "".join("ab"[each] for each in ids)
    )
    assert samples == [Sample(prompt="ab", output="1 9")]

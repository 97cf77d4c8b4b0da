"""A bound that no check of the build could enforce is refused."""

import pytest

from enginebuild_api.models.shape import read_shape
from enginebuild_api.planning.facts import Facts
from enginebuild_api.preflight import check_all
from enginebuild_api.resources.spec import EngineBuildSpec
from tests.support.models import model_config

BOUNDS = {"maxKlDivergence": 0.1, "maxPerplexityRatio": 1.1, "minTop1Agreement": 0.9, "maxWeightError": 0.1}
OF_OUTPUT = {"maxKlDivergence", "maxPerplexityRatio", "minTop1Agreement"}
LLAMA, GRANITE = model_config(), model_config(architectures=["GraniteForCausalLM"], model_type="granite")
STAGES, FROM_CONFIG = {"parallelism": {"pipeline": 2}}, {"model": {"config": LLAMA}}


def refused(config, validation=BOUNDS, **spec):
    spec = {"model": {"volume": {"claimName": "m"}}, "gpu": {"product": "NVIDIA-H100-80GB-HBM3"}} | spec
    found = check_all(
        EngineBuildSpec.model_validate(spec | {"validation": validation}), Facts(shape=read_shape(config))
    )
    ours = [finding for finding in found if finding.rule == "validation-bounds"]
    assert all(finding.severity == "error" for finding in ours)
    return {finding.field.removeprefix("spec.validation.") for finding in ours}


@pytest.mark.parametrize(
    ("config", "spec", "fields"),
    [
        (LLAMA, {}, set()),
        (LLAMA, STAGES, set()),
        (LLAMA, {"quantization": {"format": "fp8"}}, set()),
        (LLAMA, {"quantization": {"format": "int8_wo"}}, {"maxWeightError"}),
        (LLAMA, {"quantization": {"format": "int4_wo"}}, {"maxWeightError"}),
        (LLAMA, {"quantization": {"format": "int4_wo"}, "output": "PyTorchCheckpoint"}, set()),
        (GRANITE, {"output": "PyTorchCheckpoint"} | STAGES, set()),
        (GRANITE, {}, {"maxPerplexityRatio", "maxWeightError"}),
        (GRANITE, STAGES, {"maxPerplexityRatio", "maxWeightError", "maxKlDivergence"}),
        (LLAMA, FROM_CONFIG, set(BOUNDS)),
        (LLAMA, FROM_CONFIG | {"output": "TensorRTCheckpoint"}, OF_OUTPUT),
        (LLAMA, {"diffusion": {"vae": {"volume": {"claimName": "m"}}}}, set(BOUNDS)),
        (LLAMA, {"diffusion": {"vae": {"volume": {"claimName": "m"}}}, "output": "TensorRTCheckpoint"}, OF_OUTPUT),
    ],
)
def test_only_a_bound_that_cannot_be_enforced_is_refused(config, spec, fields):
    assert refused(config, **spec) == fields
    assert not refused(config, {}, **spec)
    assert not refused(config, BOUNDS | {"skip": True}, **spec)


def test_no_waiver_admits_one():
    assert refused(GRANITE, {"maxPerplexityRatio": 1.1}, preflight={"waive": ["validation-bounds"]})


def asking(**questions):
    return {"tokens": 4096, "questions": {"volume": {"claimName": "m"}, **questions}}


NO_CACHE = {"build": {"kvCacheType": "disabled"}}


@pytest.mark.parametrize(
    ("config", "validation", "spec", "fields"),
    [
        (LLAMA, asking(), STAGES, set()),
        (GRANITE, asking(), {"output": "PyTorchCheckpoint"}, set()),
        (GRANITE, asking(), {}, {"tokens"}),
        (GRANITE, asking(), STAGES, {"tokens", "questions"}),
        (GRANITE, asking(type="exact_match"), STAGES, {"tokens"}),
        (LLAMA, asking(), NO_CACHE, {"questions"}),
        (LLAMA, asking(type="multiple_choice"), NO_CACHE, set()),
        (LLAMA, asking(), FROM_CONFIG, {"tokens", "questions"}),
        (LLAMA, asking(), {"diffusion": {"vae": {"volume": {"claimName": "m"}}}}, {"tokens", "questions"}),
        (model_config(architectures=["LlamaForSequenceClassification"]), asking(), {}, {"tokens", "questions"}),
    ],
)
def test_tokens_and_questions_are_refused_where_nothing_could_score_them(config, validation, spec, fields):
    assert refused(config, validation, **spec) == fields

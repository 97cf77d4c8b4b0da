"""The gate's rules, without a model."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from enginebuild_api.hardware.layout import Layout
from enginebuild_api.protocol.checks import GREEDY, KL, WEIGHTS, at_least, at_most, conclude, not_run
from enginebuild_api.resources.spec.limits import Limits
from enginebuild_builder.modeling.reference.rope import Rope
from enginebuild_builder.modeling.runner import Generation, Request
from enginebuild_builder.validate.output import check_output
from enginebuild_builder.validate.prompts import make_request
from enginebuild_builder.validate.tolerances import tolerances_of
from tests.support.models import LLAMA3_ROPE, write_model
from tests.support.validation import job_for


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    model = write_model(tmp_path_factory.mktemp("model"), num_hidden_layers=1)
    return job_for(model, model / "artifact", Layout())


@given(st.integers(2, 600), st.integers(1, 600), st.integers(1, 600), st.integers(2, 600))
def test_a_request_fits_the_engine_and_the_model(job, sequence, prompt, step, positions):
    limits = Limits(max_seq_len=sequence, max_input_len=min(prompt, sequence), max_num_tokens=step).explicit(positions)
    job = job.replace(resolved=job.resolved.replace(limits=limits), shape=job.shape.replace(max_positions=positions))
    request = make_request(job, None)
    assert request.new_tokens >= 1
    for tokens in request.prompts:
        assert 1 <= len(tokens) <= min(prompt, step, min(sequence, positions) - request.new_tokens)


@pytest.mark.parametrize(
    ("tokens", "result"),
    [([0, 0], "Passed"), ([1, 1], "Passed"), ([0, 2], "Failed"), ([0], "Failed"), ([0, 9], "Failed")],
)
def test_a_token_must_be_the_sources_best_or_nearly_tied_with_it(job, tokens, result):
    logits = torch.tensor([[5.0, 4.9, 4.0, -5.0]] * 2)
    checks = check_output(Request([[3]], 2), [Generation(tokens)], lambda *_: [logits], 4, tolerances_of(job.spec), str)
    assert (checks[-1].name, checks[-1].result) == (GREEDY, result)


@given(st.floats(width=32), st.sampled_from([at_most, at_least]))
def test_only_a_finite_figure_is_reported_or_passes(value, bound):
    check = bound(KL, "figure", value, 0.5)
    if check.value is None:
        assert check.result == "Failed"
    assert "Infinity" not in check.model_dump_json()
    assert (check.result == "Passed") == (
        check.value is not None and (value <= 0.5 if bound is at_most else value >= 0.5)
    )


def test_passing_takes_a_check_of_the_output():
    weights = at_most(WEIGHTS, "error", 0, 0)
    assert conclude("reference", [weights, not_run(KL, "no logits")]).result == "Failed"
    assert conclude("reference", [weights, at_least(GREEDY, "share", 1, 1)]).result == "Passed"


@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_type": "dynamic", "factor": 4.0},
        LLAMA3_ROPE,
        {"rope_type": "yarn", "factor": 4.0, "beta_fast": 8, "truncate": False, "mscale": 1.0, "mscale_all_dim": 0.5},
        {"rope_type": "yarn", "factor": 4.0, "attention_factor": 1.5},
    ],
)
def test_rope_matches_transformers_beyond_the_trained_length(scaling):
    from transformers.models.llama import modeling_llama

    parameters = {**scaling, "rope_theta": 500.0}
    config = modeling_llama.LlamaConfig(head_dim=32, max_position_embeddings=128, rope_parameters=parameters)
    cos, sin = modeling_llama.LlamaRotaryEmbedding(config)(torch.zeros(1), torch.arange(290, 300)[None])
    expected = torch.stack([cos[0, :, :16], sin[0, :, :16]], dim=1)
    torch.testing.assert_close(Rope(32, 500.0, scaling, 128).table(range(290, 300)), expected, atol=1e-4, rtol=0)

"""Which tokens are scored, and that the figures over them are those of whole logits."""

import json
import math
import random
import statistics

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.gate_builds import write_tiny_model
from enginebuild_api.protocol.keys import validation_key
from enginebuild_api.resources.spec import CALIBRATION_DATA, EVALUATION_DATA, EngineBuildSpec
from enginebuild_builder.inputs.data.evaluation import HOLD_OUT, draw_evaluation, rank_of
from enginebuild_builder.inputs.data.rows import Row
from enginebuild_builder.validate.prompts import make_texts
from enginebuild_builder.validate.source_results import SourceResults
from enginebuild_builder.validate.standard_error import mean_over_rows
from enginebuild_builder.validate.token_budget import within_budget
from tests.support.data import draw, on_volume
from tests.support.gate import HF, QUICK, RANKS, checks, damaged, times
from tests.support.tasks import checkpoint_job
from tests.support.validation import checks_of, validate_all

TINY = {"hidden_size": 32, "intermediate_size": 64, "initializer_range": 0.2}
DATASET = {"volume": {"claimName": "models", "path": "rows.jsonl"}}


def spec_of(**spec):
    return EngineBuildSpec.model_validate({"model": {"volume": {"claimName": "m"}}} | spec)


def write_rows(folder, lengths, order=0):
    texts = ["".join(random.Random(seed).choices("abcdefgh", k=length)) for seed, length in enumerate(lengths)]
    random.Random(order).shuffle(texts)
    (folder / "rows.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


@pytest.mark.parametrize(
    ("spec", "tokens"),
    [
        ({}, 2048),
        ({"quantization": {"format": "fp8"}}, 8192),
        ({"quantization": {"format": "fp8", "calibration": {"samples": 64}}}, 4096),
        ({"quantization": {"format": "fp8", "calibration": {"samples": 4}}}, 2048),
        ({"validation": {"tokens": 1_000_000}}, 1_000_000),
    ],
)
def test_the_default_follows_the_calibration(spec, tokens):
    assert spec_of(**spec).scored_tokens == tokens


def test_other_tokens_or_longer_rows_validate_again():
    specs = [spec_of(), spec_of(validation={"tokens": 4096}), spec_of(limits={"maxInputLen": 300})]
    assert len({validation_key(spec, {EVALUATION_DATA: "same"}) for spec in specs}) == 3


@given(st.lists(st.integers(0, 600), max_size=40), st.integers(128, 2000))
def test_the_budget_is_filled_and_only_the_longest_rows_are_cut(lengths, tokens):
    rows = [[number] * length for number, length in enumerate(lengths)]
    usable, scored = [row for row in rows if len(row) > 1], within_budget(rows, tokens)
    assert sum(map(len, scored)) == min(tokens, sum(map(len, usable)))
    assert len(scored) >= min(8, len(usable))
    longest = max(map(len, scored), default=0)
    assert all(
        row == whole or (row == whole[: len(row)] and len(row) >= longest - 1)
        for row, whole in zip(scored, usable, strict=False)
    )


@given(st.lists(st.integers(1, 400), max_size=300), st.randoms(use_true_random=False))
def test_the_draw_is_the_start_of_one_shuffle_in_any_order(lengths, order):
    rows = [Row(text=f"{number} " + "a" * length) for number, length in enumerate(lengths)]
    spec = spec_of(validation={"tokens": 1500})
    drawn = draw_evaluation(rows, spec)
    assert drawn == sorted(rows, key=lambda row: rank_of(HOLD_OUT, row))[: len(drawn)]
    assert len(drawn) == len(rows) or (len(drawn) >= 64 and sum(len(row.text) for row in drawn) >= 4 * 1500)
    assert draw_evaluation(order.sample(rows, len(rows)), spec) == drawn


def test_more_tokens_take_more_rows_and_never_those_of_calibration(tmp_path):
    write_rows(tmp_path, [80] * 1000)
    calibration = {"dataset": on_volume("rows.jsonl"), "samples": 100}
    few, many = (draw(tmp_path, calibration, {"tokens": tokens})[0] for tokens in (128, 50_000))
    unvalidated = draw(tmp_path, calibration, {"skip": True})[0]
    assert few[CALIBRATION_DATA] == many[CALIBRATION_DATA] == unvalidated[CALIBRATION_DATA]
    assert (len(few[EVALUATION_DATA]), len(many[EVALUATION_DATA])) == (64, 900)
    assert not {row.text for row in many[EVALUATION_DATA]} & {row.text for row in many[CALIBRATION_DATA]}


def test_a_corpus_beyond_the_pool_is_cut_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr("enginebuild_builder.inputs.data.draw._EVALUATION_POOL", 10)
    write_rows(tmp_path, [20] * 11)
    rows, (warning,) = draw(tmp_path, validation={"dataset": on_volume("rows.jsonl")})
    assert len(rows[EVALUATION_DATA]) == 10
    assert "first 10 only" in warning


@given(st.lists(st.floats(-9, 9), min_size=2, max_size=20), st.integers(1, 50))
def test_equal_rows_have_the_usual_standard_error(means, length):
    _, error = mean_over_rows([mean * length for mean in means], [length] * len(means))
    assert error == pytest.approx(statistics.stdev(means) / math.sqrt(len(means)), abs=1e-9)


def test_the_standard_error_of_unequal_rows_is_the_scatter_between_draws():
    generator = random.Random(0)

    def estimate():
        counts = [generator.choice([5, 50, 400]) for _ in range(60)]
        return mean_over_rows([count * generator.gauss(1, 0.3) for count in counts], counts)

    values, errors = zip(*(estimate() for _ in range(500)), strict=True)
    assert statistics.mean(errors) == pytest.approx(statistics.stdev(values), rel=0.12)
    assert mean_over_rows([3], [2]) == (1.5, None)


def worse_job(folder, artifact, tokens=1500, **spec):
    spec = {"output": HF, "dtype": "bfloat16", "validation": QUICK | {"dataset": DATASET, "tokens": tokens}} | spec
    return checkpoint_job(folder, folder / artifact, **spec)


def from_whole_logits(job):
    """The divergence, its standard error and the perplexity ratio, by transformers alone."""
    load = transformers.AutoModelForCausalLM.from_pretrained
    source, artifact = (load(folder, dtype=torch.float32) for folder in (job.source_dir, job.artifact_dir))
    rows = make_texts(job, transformers.AutoTokenizer.from_pretrained(job.source_dir)).evaluation
    sums, losses = [], []
    for ids in (torch.tensor([row]) for row in rows):
        with torch.no_grad():
            expected, found = source(ids, labels=ids), artifact(ids, labels=ids)
        p, q = expected.logits.log_softmax(-1), found.logits.log_softmax(-1)
        sums.append(float((p.exp() * (p - q)).sum()))
        losses.append(float(found.loss - expected.loss) * (ids.numel() - 1))
    lengths = list(map(len, rows))
    assert (sum(lengths), max(lengths) > 128) == (1500, True)
    return *mean_over_rows(sums, lengths), math.exp(sum(losses) / (1500 - len(rows)))


@pytest.mark.parametrize(
    ("family", "config", "by_states"),
    [
        ("llama", {}, True),
        ("granite", {"logits_scaling": 0.5}, True),
        ("gemma2", {"final_logit_softcapping": 2.0, "head_dim": 8, "tie_word_embeddings": False}, True),
        # Llama ignores this key, so the head that the config suggests is not the model's.
        ("llama", {"logit_scale": 3.0}, False),
    ],
)
def test_figures_in_batches_and_pieces_are_those_of_whole_logits(tmp_path, monkeypatch, family, config, by_states):
    for name, value in {
        "validate.row_scores.BATCH_TOKENS": 900,
        "validate.source_results._KEPT_PARAMETERS": 0,
        "modeling.transformers_runner._STEP_TOKENS": 150,
        "modeling.transformers_runner.PIECE": 100,
        "modeling.reference.model._LONGEST_CHUNK": 70,
        "modeling.reference.model._SCORING_STEP": 200,
    }.items():
        monkeypatch.setattr(f"enginebuild_builder.{name}", value)
    write_tiny_model(tmp_path / "model", family, 0, **TINY, **config)
    write_rows(tmp_path, [2000, 300, 30, 2, 200, 500, 90, 400, 170])
    job = damaged(worse_job(tmp_path, "artifact"), times("lm_head.weight", 1.5))
    job = damaged(job, times("model.layers.0.self_attn.v_proj.weight", 0.7))
    found, (divergence, error, ratio) = checks(job), from_whole_logits(job)
    assert found["logits-kl"].value == pytest.approx(divergence, rel=1e-3)
    assert found["logits-kl"].standard_error == pytest.approx(error, rel=0.05)
    assert found["perplexity"].value == pytest.approx(ratio, rel=1e-3)
    assert all(found[name].standard_error for name in ("perplexity", "general-kl", "general-perplexity"))
    assert found["logits-top1"].standard_error is not None
    source = SourceResults(job, torch.device("cpu"))
    assert source.readings([[1, 2, 3]], source.head())[0].are_states == by_states


def test_the_same_rows_in_another_order_give_the_same_figures(tmp_path):
    write_tiny_model(tmp_path / "model", "llama", 0, **TINY)
    found = []
    for order in range(2):
        write_rows(tmp_path, range(10, 310), order)
        job = damaged(worse_job(tmp_path, f"artifact{order}"), times("lm_head.weight", 1.05))
        found.append(checks(job))
    assert found[0] == found[1]
    assert found[0]["logits-kl"].value > 0
    assert found[0]["logits-kl"].message.startswith("1500 tokens in ")


def test_a_single_row_has_no_standard_error_and_too_few_tokens_are_told(tmp_path):
    write_tiny_model(tmp_path / "model", "llama", 0, **TINY)
    write_rows(tmp_path, [5000])
    found = checks(worse_job(tmp_path, "artifact"))["logits-kl"]
    assert (found.standard_error, found.message) == (
        None,
        "511 tokens in 1 row, all that there are of the 1500 asked for",
    )


@pytest.mark.full
def test_every_layout_scores_long_rows_and_answers_as_one_rank_does(tmp_path):
    write_tiny_model(tmp_path / "model", "llama", 0, **TINY, max_position_embeddings=2048)
    write_rows(tmp_path, [1500, 1100, 700, 3, 1900])
    lines = [{"question": f"{number} is", "choices": ["odd", "even"], "answer": number % 2} for number in range(9)]
    lines += [{"question": f"{number} and", "answer": "x"} for number in range(3)]
    (tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, lines)))
    questions = {"volume": {"claimName": "models", "path": "questions.jsonl"}, "newTokens": 6, "stop": ["\ufffd"]}
    validation = QUICK | {"dataset": DATASET, "tokens": 6000, "questions": questions}
    layouts = {"tp pp": {"tensor": 2, "pipeline": 2}, "cp pp": {"context": 2, "pipeline": 2}, "tp": {"tensor": 2}}
    jobs = {
        name: worse_job(tmp_path, name, output=RANKS, parallelism=layout, validation=validation)
        for name, layout in layouts.items()
    }
    for result in validate_all(jobs, tmp_path).values():
        found = checks_of(result)
        assert result.validation.result == "Passed"
        assert found["logits-kl"].value < 1e-6
        assert found["logits-kl"].message.startswith("5203 tokens in 5 rows")
        assert found["accuracy-choice"].message.endswith("0 lost, 0 gained")
        assert [each.questions for each in result.validation.details.accuracy] == [9, 3]

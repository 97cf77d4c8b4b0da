"""New weights against the last good artifact, validation.maxPerplexity, and a pin."""

import math
import shutil
from datetime import UTC, datetime

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.gate_builds import write_tiny_model
from enginebuild_api.planning.stages import plan_stages
from enginebuild_api.protocol.perplexities import check_refreshed
from enginebuild_api.protocol.report import decode_report
from enginebuild_api.resources.results import Perplexity
from enginebuild_api.resources.status import EngineBuildStatus
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.validate.perplexities import screen
from enginebuild_builder.validate.prompts import make_texts
from enginebuild_operator.history import with_artifact
from tests.support.adapters import lora_spec, write_adapter
from tests.support.attempts import attempt, ran, request_in
from tests.support.gate import HF, QUICK, checks, failures
from tests.support.merging import built

FP8 = {"format": "fp8", "calibration": {"samples": 4, "maxLength": 64}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    for name, steps in (("good", 30), ("diverged", 0)):
        write_tiny_model(folder / name, "llama", 0, steps)
    return folder


def request(folder, night, last_good=None, pinned=None, **spec):
    model = {"volume": {"claimName": "models", "path": night}}
    made = request_in(folder, **{"model": model, "output": HF, "validation": QUICK} | spec)
    return made.replace(last_good=last_good, pinned=pinned)


def job_of(*arguments, **spec):
    report, job = prepare(request(*arguments, **spec), lambda _: None)
    assert job, report
    return job


@pytest.fixture(scope="module")
def good(folder):
    """As the operator keeps it, from the report that fits a termination message."""
    first = request(folder, "good")
    report = decode_report(attempt(first).encode())
    status = EngineBuildStatus(resolved=report.resolved, validation=report.validation)
    return with_artifact(status, report.artifact, first.spec, datetime.now(UTC)).history[0]


def test_the_stored_perplexity_is_that_of_transformers(folder, good):
    rows = make_texts(job_of(folder, "good", dtype="float32"), AutoTokenizer.from_pretrained(folder / "good")).general
    model = AutoModelForCausalLM.from_pretrained(folder / "good", dtype=torch.float32)
    with torch.no_grad():
        losses = [model(tokens := torch.tensor([row]), labels=tokens).loss * (len(row) - 1) for row in rows]
    wanted = math.exp(sum(losses) / sum(len(row) - 1 for row in rows))
    assert good.perplexities[0].value == pytest.approx(wanted, rel=0.005)


def test_diverged_weights_are_refused_before_they_are_quantized(folder, good):
    report = attempt(request(folder, "diverged", good, quantization=FP8))
    assert (ran(report), report.artifact) == (("ValidationFailed", ["screen"]), None)
    [check] = report.validation.checks
    assert (check.name, check.threshold, check.value > 3) == ("refresh-perplexity", 1.25, True)
    assert "spec.refresh.maxPerplexityRatio" in report.failure.remedy


def test_they_match_their_own_source_and_are_refused_all_the_same_also_from_the_cache(folder, good):
    first, again = (attempt(request(folder, "diverged", good)) for _ in range(2))
    assert [ran(first), ran(again)] == [("ValidationFailed", ["convert", "validate"]), ("ValidationFailed", [])]
    assert [check.name for check in first.validation.checks if check.result == "Failed"] == ["refresh-perplexity"]
    assert (first.artifact, again.artifact) == (None, None)
    assert ran(attempt(request(folder, "diverged", good, refresh={"maxPerplexityRatio": 100})))[0] == "CacheHit"


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize(("strength", "passes"), [(0.001, True), (3, False)])
def test_a_diverged_adapter_is_refused(folder, good, merge, strength, passes):
    write_adapter(folder / "adapter", folder / "good", strength=strength)
    general = good.perplexities[0].replace(with_adapters=None if merge else [good.perplexities[0].value])
    job = job_of(folder, "good", good.replace(perplexities=[general]), lora=lora_spec("adapter", merge=merge))
    assert (screen(job, torch.device("cpu")) is None) == passes


def test_only_a_costly_build_with_a_bound_is_screened(folder, good):
    def first_stage(*arguments, **spec):
        return plan_stages(job_of(folder, *arguments, **spec))[0].name

    bounded = QUICK | {"maxPerplexity": 50}
    assert first_stage("good", quantization=FP8, validation=bounded) == "screen"
    assert first_stage("good", good, quantization=FP8) == first_stage("diverged", quantization=FP8) == "convert"


def test_max_perplexity_bounds_any_build(folder, good):
    job, value = built(folder / "good", dtype="float32"), good.perplexities[0].value
    assert checks(job, max_perplexity=1.02 * value)["own-perplexity"].value == pytest.approx(value, rel=0.01)
    assert failures(checks(job, max_perplexity=0.98 * value)).keys() == {"own-perplexity"}


@pytest.mark.parametrize(
    ("changes", "result", "ratio"),
    [
        ({"value": 12.5}, "Passed", 1.25),
        ({"value": 12.6}, "Failed", 1.26),
        ({"value": None}, "Failed", None),
        # A tokenizer with tokens twice as long, and the same loss for each character.
        ({"value": 100, "tokens_per_character": 0.25}, "Passed", 1),
        ({"value": 5, "tokens_per_character": 1}, "Failed", 2.5),
        ({"value": 99, "key": "other text"}, "NotRun", None),
    ],
)
def test_the_ratio_is_of_the_same_text(folder, good, changes, result, ratio):
    old = Perplexity(text="general", key="text", value=10, tokens_per_character=0.5)
    job = job_of(folder, "diverged", good.replace(perplexities=[old]), dtype="float32")
    [check] = check_refreshed(job, [old.replace(**changes)])
    assert (check.result, check.value) == (result, ratio and pytest.approx(ratio))


def test_a_pin_needs_no_source_and_refuses_a_damaged_or_missing_artifact(folder, good, tmp_path):
    shutil.copytree(folder / "workspace" / good.path, stored := tmp_path / "workspace" / good.path)

    def pinned():
        return attempt(request(tmp_path, "gone", pinned=good, refresh={"pin": good.digest}))

    report = pinned()
    assert (ran(report), report.artifact.digest, report.validation.result) == (("CacheHit", []), good.digest, "Passed")
    (stored / "config.json").write_text("{}")
    assert "is damaged" in pinned().failure.message
    shutil.rmtree(stored)
    assert "no longer has" in pinned().failure.message

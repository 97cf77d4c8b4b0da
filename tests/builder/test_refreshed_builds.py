"""New weights against the last good artifact, validation.maxPerplexity, and a pin."""

import json
import math
import re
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
from enginebuild_builder.validate.prompts import make_texts
from enginebuild_builder.validate.screen import screen
from enginebuild_operator.history import with_artifact
from tests.stand_in import FOLDER, GPU_PRODUCT, stand_in_environment
from tests.support.adapters import lora_spec, write_adapter
from tests.support.attempts import attempt, ran, request_in, unpack_first_release
from tests.support.gate import HF, QUICK, RANKS, checks, failures
from tests.support.merging import built
from tests.support.sources import change_tensors

ENGINE = {"output": "TensorRTEngine", "gpu": {"product": GPU_PRODUCT}, "limits": {"maxBatchSize": 4, "maxSeqLen": 256}}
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


def kept(first):
    """As the operator keeps it, from the report that fits a termination message."""
    report = decode_report(attempt(first).encode())
    assert report.artifact, report.failure
    status = EngineBuildStatus(resolved=report.resolved, validation=report.validation)
    return with_artifact(status, report.artifact, first.spec, datetime.now(UTC)).history[0]


@pytest.fixture(scope="module")
def good(folder):
    return kept(request(folder, "good"))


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
    job = job_of(folder, "good", good, lora=lora_spec("adapter", merge=merge))
    assert (screen(job, torch.device("cpu")) is None) == passes


@pytest.mark.parametrize(
    "spec",
    [
        {},
        pytest.param({"quantization": FP8}, marks=pytest.mark.full),
        pytest.param({"output": RANKS, "parallelism": {"tensor": 2}}, marks=pytest.mark.full),
        pytest.param(ENGINE, marks=pytest.mark.full),
    ],
)
def test_an_artifact_without_a_figure_is_scored_from_its_own_files(folder, spec, monkeypatch):
    for name, value in stand_in_environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(FOLDER)
    last = kept(request(folder, "good", **spec))
    report = attempt(request(folder, "diverged", last.replace(perplexities=[]), **spec))
    assert (ran(report)[0], ran(report)[1][0]) == ("ValidationFailed", "baseline")
    scored = float(re.search(r"against (\S+) on the general text", report.failure.message)[1])
    assert scored == pytest.approx(last.perplexities[0].value, rel=0.002)


@pytest.mark.full
@pytest.mark.parametrize("run", ["pytorch-0000000a-1", "ranks-0000000b-1"])
def test_the_first_releases_artifacts_are_compared_with(tmp_path, good, run):
    spec = json.loads((unpack_first_release(tmp_path) / "specs.json").read_text())[run] | {"validation": QUICK}
    path = json.loads((tmp_path / "workspace/runs" / run / "report.json").read_text())["artifact"]["path"]
    change_tensors(tmp_path / "model", lambda tensors: tensors["model.norm.weight"].mul_(4))
    report = attempt(request_in(tmp_path, **spec).replace(last_good=good.replace(path=path, perplexities=[])))
    assert (ran(report)[0], report.validation.checks[-1].value > 1.25) == ("ValidationFailed", True)


@pytest.mark.full
def test_one_that_cannot_be_scored_lets_new_weights_pass_only_by_an_absolute_bound(folder, good):
    lost = good.replace(path="artifacts/gone", perplexities=[], source_digest="sha256:earlier")
    report = attempt(request(folder, "good", lost, dtype="float16"))
    assert (ran(report)[1], "Set spec.validation.maxPerplexity" in report.failure.message) == (["baseline"], True)
    assert attempt(request(folder, "good", lost, validation=QUICK | {"maxPerplexity": 999})).artifact


def test_only_a_costly_build_with_a_bound_is_screened(folder, good):
    def first_stage(*arguments, **spec):
        return plan_stages(job_of(folder, *arguments, dtype="float16", **spec))[0].name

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
        ({"value": 99, "key": "other text"}, "Failed", None),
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

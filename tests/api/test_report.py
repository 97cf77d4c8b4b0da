import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enginebuild_api.errors import Reason
from enginebuild_api.protocol.report import (
    MAX_REPORT_BYTES,
    Failure,
    Report,
    decode_report,
    encode_progress,
    last_progress,
)
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.build import parse_build
from enginebuild_api.resources.results import Artifact, Check, Progress, Resolved, ValidationResult
from tests.support.cli import resource

ARTIFACT = Artifact(uri="pvc://w/a", path="a", digest="d", output="TensorRTCheckpoint", size_bytes=1, validated=True)
long_text = st.builds(lambda text, times: text * times, st.text(max_size=8), st.integers(0, 2000))
checks = st.builds(Check, name=st.just("logits"), result=st.sampled_from(["Passed", "Failed"]), message=long_text)


@given(long_text, st.lists(long_text, max_size=20), st.lists(checks, max_size=60), long_text)
def test_any_report_fits_a_termination_message_and_keeps_its_verdict(message, warnings, checks, model):
    report = Report(
        run_id="r",
        outcome="Failed",
        failure=Failure(reason=Reason.VALIDATION_FAILED, message="start " + message, evidence=model, remedy=model),
        resolved=Resolved(model=model, key="k"),
        warnings=warnings,
        validation=ValidationResult(result="Failed", checks=checks),
    )
    text = report.encode()
    assert len(text.encode()) <= MAX_REPORT_BYTES
    decoded = decode_report(text)
    assert decoded.verdict()[0] is Reason.VALIDATION_FAILED
    assert decoded.failure.message.startswith("start ")
    assert (decoded.validation.result, decoded.resolved.key) == ("Failed", "k")


@pytest.mark.parametrize("last", ["Passed", "Failed"])
def test_a_report_that_is_a_little_too_long_loses_only_its_plainest_checks(last):
    counts = [Check(name=f"count-{number}", result="Passed", value=0, threshold=0) for number in range(30)]
    figures = [Check(name=f"figure-{number}", result="Passed", value=0.0123, threshold=0.25) for number in range(20)]
    figures.append(Check(name="overflow", result=last, value=0, threshold=0 if last == "Failed" else 1))
    validation = ValidationResult(result=last, checks=counts + figures)
    report = Report(run_id="r", outcome="Built", validation=validation, artifact=ARTIFACT, warnings=["left out: x"])
    decoded = decode_report(report.encode())
    kept = len(decoded.validation.checks) - len(figures)
    assert 0 < kept < len(counts)
    assert (decoded.validation.checks, decoded.warnings) == (counts[:kept] + figures, report.warnings)


@pytest.mark.parametrize("message", [None, "", "Killed", '"runId":"r"}', '{"version":2,"runId":"r","outcome":"Built"}'])
def test_an_unreadable_message_is_no_report(message):
    assert decode_report(message) is None


@pytest.mark.parametrize(
    ("artifact", "result", "reason"),
    [
        (ARTIFACT, "Passed", Reason.BUILT),
        (ARTIFACT, "Skipped", Reason.BUILT),
        (ARTIFACT, "Failed", Reason.BUILD_FAILED),
        (ARTIFACT, None, Reason.BUILD_FAILED),
        (None, "Passed", Reason.BUILD_FAILED),
    ],
)
def test_built_counts_only_with_an_artifact_and_a_validation(artifact, result, reason):
    report = Report(
        run_id="r", outcome="Built", artifact=artifact, validation=result and ValidationResult(result=result)
    )
    assert report.verdict()[0] is reason


def test_progress_is_the_last_whole_line():
    lines = [encode_progress(Progress(stage=stage)) for stage in ("convert", "validate", "cut")]
    assert last_progress("\n".join([lines[0], lines[1], "noise", lines[2][:-3]])).stage == "validate"
    assert last_progress("noise") is None


@given(st.text(max_size=40))
def test_a_request_carries_any_text_past_the_kubelets_expansion(text):
    spec = parse_build(resource(model={"huggingFace": {"repo": "a/b", "revision": f"$(HOME)\\${text}"}})).spec
    value = BuildRequest(run_id="r", spec=spec, workspace_uri="pvc://w").as_env_value()
    assert "$" not in value
    assert json.loads(value)["spec"]["model"]["huggingFace"]["revision"] == f"$(HOME)\\${text}"


@pytest.mark.parametrize(
    ("fields", "retryable"),
    [
        ({"reason": "CommunicationFailed"}, True),
        ({"reason": "CommunicationFailed", "retryable": False}, False),
        ({"reason": "SourceNotFound"}, False),
        ({"reason": "SourceNotFound", "retryable": True}, True),
    ],
)
def test_a_failure_is_as_retryable_as_its_reason_unless_it_says_otherwise(fields, retryable):
    text = json.dumps({"runId": "r", "outcome": "Failed", "failure": fields | {"message": "m"}})
    assert decode_report(decode_report(text).encode()).failure.retryable is retryable


def test_standard_errors_and_accuracies_outlast_other_messages():
    names = ["accuracy-choice", *(f"check-{number}" for number in range(20))]
    checks = [Check(name=name, result="Passed", value=0.5, standard_error=0.01, message="m" * 99) for name in names]
    report = Report(run_id="r", outcome="Built", validation=ValidationResult(result="Passed", checks=checks))
    kept = decode_report(report.encode()).validation.checks
    assert kept == [checks[0], *(check.replace(message=None) for check in checks[1:])]


def test_details_stay_out_of_the_termination_message():
    validation = ValidationResult(result="Passed", details={"samples": [{"prompt": "a", "output": "b"}]})
    report = Report(run_id="r", outcome="Built", validation=validation)
    assert report.dump()["validation"]["details"]["samples"]
    assert "details" not in report.encode()

"""A tokenizer or a row that cannot be used ends the build in prepare, before any weights are downloaded."""

import json
import subprocess
import sys

import pytest

from enginebuild_api.errors import Reason
from enginebuild_api.resources.spec import CALIBRATION_DATA, EVALUATION_DATA
from hack.servers.hub import hub_server
from tests.support.data import calibrated_on, prepared, write_chat_model
from tests.support.tokenizers import BROKEN, OWN_CODE, PADDED, SOUND, STRICT

SKIP = {"skip": True}
ASK, ANSWER = {"role": "user", "content": "When?"}, {"role": "assistant", "content": "At 7."}
NO_TOKENIZER = dict.fromkeys(SOUND)


def failure(volume, **spec):
    report, job = prepared(volume, **spec)
    assert (job, report.failure.stage) == (None, "prepare")
    return report.failure


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_tokenizer_fails_even_unvalidated(tmp_path, case):
    files, name, words = BROKEN[case]
    write_chat_model(tmp_path, files)
    found = failure(tmp_path, validation=SKIP)
    assert found.reason is Reason.SOURCE_CORRUPT
    assert found.text().startswith("spec.model")
    assert name in found.text()
    assert words in found.text()


def test_a_refused_row_downloads_no_weights(tmp_path, monkeypatch):
    chats = [{"messages": [ASK, ANSWER | {"content": str(number)}]} for number in range(5)]
    chats[2]["messages"].insert(0, ASK)
    with hub_server({"org/tiny": write_chat_model(tmp_path, STRICT)}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        model = {"huggingFace": {"repo": "org/tiny"}}
        found = failure(tmp_path, model=model, quantization=calibrated_on(tmp_path, chats))
    assert found.text() == (
        f"{CALIBRATION_DATA}: the model's chat template refuses rows.jsonl at line 3: Turns must alternate. "
        "Correct or remove that row."
    )
    assert not hub.weight_downloads()


def test_a_template_that_refuses_every_conversation_is_the_models_fault(tmp_path):
    write_chat_model(tmp_path, {"chat_template.jinja": "{{ nothing.at_all }}"})
    found = failure(tmp_path, quantization=calibrated_on(tmp_path, [{"messages": [ASK]}]), validation=SKIP)
    assert found.text().startswith("spec.model: the tokenizer's chat template fails")


def test_a_token_beyond_the_vocabulary_fails_only_where_it_is_used(tmp_path):
    write_chat_model(tmp_path, PADDED)
    rows = [{"text": "The ferry <pad>"}]
    assert prepared(tmp_path, quantization=calibrated_on(tmp_path, rows, maxLength=10), validation=SKIP)[1]
    found = failure(tmp_path, quantization=calibrated_on(tmp_path, rows, maxLength=11), validation=SKIP)
    assert found.text().startswith(f"{CALIBRATION_DATA}: rows.jsonl at line 1 has the token '<pad>' (id 320)")
    found = failure(tmp_path, validation={"dataset": calibrated_on(tmp_path, rows)["calibration"]["dataset"]})
    assert found.text().startswith(f"{EVALUATION_DATA}: rows.jsonl at line 1 has the token")
    found = failure(tmp_path, validation={"prompts": ["a", "<pad>"]})
    assert found.text().startswith("spec.validation.prompts[1] has the token")


def test_a_users_text_needs_a_tokenizer(tmp_path):
    write_chat_model(tmp_path, NO_TOKENIZER)
    quantization = calibrated_on(tmp_path, [{"text": "a"}, {"text": "b"}])
    for field, spec in {
        CALIBRATION_DATA: {"quantization": quantization},
        EVALUATION_DATA: {"validation": {"dataset": quantization["calibration"]["dataset"]}},
        "spec.validation.prompts": {"validation": {"prompts": ["a"]}},
    }.items():
        found = failure(tmp_path, **spec)
        assert (found.reason, found.text().split(" to read")[0]) == (
            Reason.INVALID_SPEC,
            f"{field}: spec.model has no tokenizer",
        )
    _, job = prepared(tmp_path, quantization={"format": "fp8"})
    assert any("random tokens" in warning for warning in job.warnings)


def test_a_models_code_never_runs_and_its_template_stays_in_the_sandbox(tmp_path):
    ran = tmp_path / "ran"
    code = OWN_CODE | {"tokenizer.json": None, "tokenization_own.py": f"open({str(ran)!r}, 'w')"}
    write_chat_model(tmp_path, code)
    quantization = calibrated_on(tmp_path, [{"messages": [ASK]}])
    trusted = {"volume": {"claimName": "models", "path": "model"}, "trustRemoteCode": True}
    assert prepared(tmp_path, model=trusted, quantization=quantization, validation=SKIP)[1]
    assert not ran.exists()
    assert "trustRemoteCode" in failure(tmp_path, validation=SKIP).text()
    reaching = {"chat_template.jinja": "{{ messages.__class__.__name__ }}"}
    write_chat_model(tmp_path, reaching | {"tokenization_own.py": None})
    assert "unsafe" in failure(tmp_path, quantization=quantization, validation=SKIP).text()


def test_prepare_imports_neither_torch_nor_transformers(tmp_path):
    write_chat_model(tmp_path, PADDED)
    quantization = calibrated_on(tmp_path, [{"messages": [ASK]}, {"text": "a"}])
    spec = {"model": {"volume": {"claimName": "models", "path": "model"}}, "output": "PyTorchCheckpoint"}
    program = f"""
import sys
from pathlib import Path
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare
spec = EngineBuildSpec.model_validate_json({json.dumps(spec | {"quantization": quantization})!r})
report, _ = prepare(local_request(spec, Path("workspace").resolve(), {{"models": Path.cwd()}}), lambda _: None)
print(report.outcome, *sorted({{"tokenizers", "torch", "transformers"}} & sys.modules.keys()))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.split() == ["Prepared", "tokenizers"]

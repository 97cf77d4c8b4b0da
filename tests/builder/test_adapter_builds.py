"""The examples with FP8 and adapters, at small size and as far as the checkpoint, through `enginebuild run`."""

import json
import subprocess

import pytest
import yaml

from enginebuild_builder.inputs.data.default_text import default_rows
from tests.support.adapters import QKV, write_adapter
from tests.support.cli import artifact_folder, ready, run_arguments, run_build
from tests.support.models import write_model
from tests.support.validation import ROOT

pytestmark = pytest.mark.full

SMALL = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
ADAPTER_CHECKS = {"adapters-alone", "adapters-mixed"}


def small_version(name, folder):
    """The example's spec, with its model and data set written to `folder`."""
    spec = yaml.safe_load((ROOT / "examples/workloads" / name).read_text())["spec"]
    model = write_model(folder / spec["model"]["volume"]["path"], "mistral", dtype=spec["dtype"], **SMALL)
    (folder / "cnn_dailymail").mkdir()
    articles = (json.dumps({"article": row.text}) for row in default_rows()[:24])
    (folder / "cnn_dailymail/train.jsonl").write_text("\n".join(articles))
    spec["quantization"]["calibration"] |= {"samples": 16, "maxLength": 128}
    spec = {key: spec[key] for key in spec.keys() - {"build", "limits"}}
    return model, [folder / adapter["volume"]["path"] for adapter in spec["lora"]["adapters"]], spec


def passed(status):
    assert ready(status)["reason"] == "Built", ready(status)
    return {check["name"] for check in status["validation"]["checks"] if check["result"] == "Passed"}


def test_two_adapters_on_fp8_weights(tmp_path):
    model, adapters, spec = small_version("mistral-nemo-minitron-8b-fp8-lora.yaml", tmp_path)
    write_adapter(adapters[0], model, modules=QKV)
    write_adapter(adapters[1], model, modules=QKV, strength=0)
    status = run_build(tmp_path, **spec | {"validation": {"prompts": ["The ferry leaves the north pier at seven."]}})
    assert passed(status) >= ADAPTER_CHECKS
    assert len(list(artifact_folder(tmp_path, status).glob("lora/*/adapter_model.safetensors"))) == 2


def test_sampling_through_an_adapter_with_the_versions_of_the_tensorrt_llm_image(tmp_path):
    model, adapters, spec = small_version("mistral-7b-korean-fp8-lora.yaml", tmp_path)
    write_adapter(adapters[0], model)
    spec["validation"] |= {"newTokens": 32, "runtime": {"attentionWindow": 64}, "longPrompts": {"tokens": 400}}
    spec["validation"] |= {"beams": 2, "rouge": {"samples": 2, "promptTokens": 80, "newTokens": 8, "minScore": 0}}
    arguments = run_arguments(tmp_path, parallelism={"tensor": 2}, **spec)
    command = [ROOT / "dev", "exec-compat", "python", "-m", "enginebuild_cli", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout, result.stderr
    assert passed(json.loads(result.stdout)["status"]) >= {
        *ADAPTER_CHECKS,
        "sampling",
        "long-prompts",
        "beams",
        "rouge1",
    }

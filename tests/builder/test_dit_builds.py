"""Whole DiT builds under MPI, and what validation says of a damaged one."""

import json
import shutil

import onnx
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file

from enginebuild_api.preflight.suggest import patched
from enginebuild_api.protocol.job import Job
from tests.stand_in import GPU_PRODUCT, stand_in_environment
from tests.support.cli import artifact_folder, enginebuild, ready, run_build
from tests.support.dit import SPEC, write_sources
from tests.support.validation import checks_of, validate_all

FP8 = {"quantization": {"format": "fp8", "calibration": {"samples": 16}}}
ENGINE = {"output": "TensorRTEngine", "gpu": {"product": GPU_PRODUCT}, "limits": {"maxBatchSize": 2}}


def build(folder, **fields):
    write_sources(folder)
    status = run_build(folder, **SPEC | fields)
    assert ready(status)["reason"] == "Built", ready(status)["message"]
    return status


def results(status):
    return {check["name"]: check["result"] for check in status["validation"]["checks"]}


def job_in(folder):
    (path,) = folder.glob("workspace/runs/*/job.json")
    return Job.model_validate_json(path.read_bytes())


def edit_tensors(change, ranks=(1,)):
    def damage(folder):
        for path in (folder / f"rank{rank}.safetensors" for rank in ranks):
            tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
            change(tensors)
            save_file(tensors, path)

    return damage


def scaled(name, factor, ranks=(1,)):
    return edit_tensors(lambda tensors: tensors[name].mul_(factor), ranks)


def swap_shards(folder):
    first, second = folder / "rank0.safetensors", folder / "rank1.safetensors"
    data = first.read_bytes()
    shutil.copyfile(second, first)
    second.write_bytes(data)


def other_guidance(folder):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"cfg_scale": 1.0}))


def halve_a_decoder_weight(folder):
    model = onnx.load(folder / "vae_decoder.onnx")
    (weight,) = (each for each in model.graph.initializer if each.name.endswith("conv_out.weight"))
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) / 2, weight.name))
    onnx.save(model, folder / "vae_decoder.onnx")


# Each damage, and the checks that must catch it.
DAMAGES = {
    "none": (lambda folder: None, set()),
    "swapped shards": (swap_shards, {"weights", "prediction"}),
    "weight scale": (scaled("blocks.0.mlp.fc.weights_scaling_factor", 3), {"weights"}),
    "input scale": (scaled("final_layer.linear.activation_scaling_factor", 0.1, (0, 1)), {"prediction"}),
    "one rank's last layer": (scaled("final_layer.linear.bias", 2), {"weights", "ranks-agree"}),
    "nan": (scaled("pos_embed", float("nan")), {"weights", "prediction", "image"}),
    "missing tensor": (edit_tensors(lambda tensors: tensors.pop("pos_embed")), {"files"}),
    "no decoder": (lambda folder: (folder / "vae_decoder.onnx").write_bytes(b"cut"), {"files"}),
    "another decoder": (halve_a_decoder_weight, {"vae-decoder"}),
    "extra tensor": (edit_tensors(lambda tensors: tensors.update(extra=tensors["pos_embed"] * 2)), {"files"}),
    "extra file": (lambda folder: (folder / "rank2.safetensors").touch(), {"files"}),
    "guidance": (other_guidance, {"config"}),
}
ENGINE_DAMAGES = {
    "good engine": (lambda folder: None, set()),
    "no plan": (lambda folder: (folder / "vae_decoder.plan").unlink(), {"files"}),
}


@pytest.fixture
def stand_ins(monkeypatch):
    for name, value in stand_in_environment().items():
        monkeypatch.setenv(name, value)


def failed(result):
    return {name for name, check in checks_of(result).items() if check.result == "Failed"}


def test_an_fp8_engine_and_its_checkpoint_pass_on_two_ranks_and_no_damaged_one_does(tmp_path, stand_ins):
    status = build(tmp_path, parallelism={"tensor": 2}, validation={"skip": True}, **ENGINE, **FP8)
    job = job_in(tmp_path)
    engine = patched(job.spec, {"validation": {"skip": False, **SPEC["validation"]}})
    checkpoint = patched(engine, {"output": "TensorRTCheckpoint", "gpu": None})
    cases = {name: (checkpoint, job.checkpoint_dir, *case) for name, case in DAMAGES.items()}
    cases |= {name: (engine, artifact_folder(tmp_path, status), *case) for name, case in ENGINE_DAMAGES.items()}
    jobs = {}
    for name, (spec, original, damage, _) in cases.items():
        damage(shutil.copytree(original, tmp_path / name))
        jobs[name] = job.replace(request=job.request.replace(spec=spec), artifact_dir=str(tmp_path / name))
    for name, result in validate_all(jobs, tmp_path).items():
        expected, passed = cases[name][-1], result.validation.result == "Passed"
        assert failed(result) >= expected, name
        assert passed == (tmp_path / name / "sample.png").exists() == (not expected), name
    assert Image.open(tmp_path / "good engine" / "sample.png").size == (128, 64)


@pytest.mark.full
def test_context_parallel_ranks_share_a_file_and_validating_again_keeps_the_picture(tmp_path):
    status = build(tmp_path, parallelism={"context": 2})
    folder = artifact_folder(tmp_path, status)
    assert [path.name for path in folder.glob("rank*")] == ["rank0.safetensors"]
    assert set(results(status).values()) == {"Passed"}
    picture = (folder / "sample.png").read_bytes()
    again = run_build(
        tmp_path, **SPEC | {"validation": {"images": {"steps": 2, "seed": 1}}}, parallelism={"context": 2}
    )
    assert (ready(again)["status"], "validate" in again["metrics"]["stageSeconds"]) == ("True", True)
    assert (folder / "sample.png").read_bytes() == picture


@pytest.mark.full
def test_an_engine_on_two_ranks_keeps_both_plans_and_a_picture(tmp_path, stand_ins, monkeypatch):
    status = build(tmp_path, parallelism={"tensor": 2}, **ENGINE)
    folder = artifact_folder(tmp_path, status)
    names = {"config.json", "manifest.json", "rank0.engine", "rank1.engine", "vae_decoder.plan", "sample.png"}
    assert {path.name for path in folder.iterdir()} == names
    assert status["validation"]["runtime"] == "tensorrt-llm"
    assert {name for name, result in results(status).items() if result != "Passed"} == {"weights"}
    assert enginebuild("verify", folder).returncode == 0

    monkeypatch.setenv("STAND_IN_FAULT", "garbage")
    (result,) = validate_all({"garbage": job_in(tmp_path).replace(artifact_dir=str(folder))}, tmp_path).values()
    assert failed(result) == {"ranks-agree", "prediction", "vae-decoder", "image"}

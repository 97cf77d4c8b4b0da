"""The convert stage under a real mpirun."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.convert_stage import write_job
from enginebuild_api.errors import Reason
from enginebuild_api.hardware.layout import Layout
from enginebuild_api.planning.stages import plan_stages
from enginebuild_builder.system.files import files_under, sha256_of
from enginebuild_builder.workspace.run_folder import RunFolder
from tests.support.convert import convert
from tests.support.models import write_model


@pytest.fixture
def launch(pytestconfig):
    def run(job, environment="exec"):
        command = ["./dev", environment, "python", "-m", "benchmarks.convert_stage", job.path]
        return subprocess.run(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, text=True)

    return run


@pytest.mark.parametrize("environment", ["exec", "exec-compat"])
def test_each_shard_has_one_writer_who_reports_its_digest(tmp_path, launch, environment):
    model = write_model(tmp_path / "model", "qwen2", files=2)
    job = write_job(model, tmp_path, "float16", parallelism={"tensor": 2, "context": 2}, gpu={"perNode": 2})
    done = launch(job, environment)
    assert done.returncode == 0, done.stdout
    assert "Writing rank0.safetensors" in done.stdout

    folder, results = Path(job.checkpoint_dir), RunFolder(job.request).read_results("convert")
    assert files_under(folder) == ["config.json", "rank0.safetensors", "rank1.safetensors"]
    written = [[file.path for file in result.files] for result in results]
    assert written == [["rank0.safetensors", "config.json"], [], ["rank1.safetensors"], []]
    for file in (file for result in results for file in result.files):
        assert (file.size, file.sha256) == ((folder / file.path).stat().st_size, sha256_of(folder / file.path))
    assert not any(result.warnings for result in results)

    expected = convert(model, tmp_path / "expected", Layout(2), "float16")
    for name in ("rank0.safetensors", "rank1.safetensors"):
        assert sha256_of(folder / name) == sha256_of(expected / name)
    config = json.loads((folder / "config.json").read_text())
    assert config["mapping"] == {"world_size": 4, "gpus_per_node": 2, "tp_size": 2, "pp_size": 1, "cp_size": 2}
    assert (config["qwen_type"], config["seq_length"], config["attn_bias"]) == ("qwen2", 512, True)


def test_a_file_truncated_after_prepare_fails_the_stage(tmp_path, launch):
    model = write_model(tmp_path / "model")
    job = write_job(model, tmp_path, "bfloat16", parallelism={"pipeline": 2})
    weights = model / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    assert launch(job).returncode != 0
    failure = RunFolder(job.request).first_failure("convert")
    assert failure.reason is Reason.SOURCE_CORRUPT
    assert "model.safetensors is truncated" in failure.text()


def test_tensors_that_the_config_leaves_out_are_a_warning(tmp_path, launch):
    model = write_model(tmp_path / "model")
    config = model / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 3}))
    job = write_job(model, tmp_path, "bfloat16")
    assert launch(job).returncode == 0
    [result] = RunFolder(job.request).read_results("convert")
    assert "9 of the tensors, such as model.layers.3." in result.warnings[0]


def test_the_stage_loads_neither_torch_nor_mpi(tmp_path, launch, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = launch(write_job(write_model(tmp_path / "model"), tmp_path, "bfloat16"))
    imported = set(re.findall(r"import time:.*\| +(\w+)", done.stdout))
    assert done.returncode == 0
    assert "numpy" in imported
    assert not imported & {"torch", "mpi4py"}


def test_the_stage_runs_without_mpirun_as_one_rank(tmp_path):
    job = write_job(write_model(tmp_path / "model"), tmp_path, "bfloat16")
    subprocess.run([sys.executable, *plan_stages(job)[0].argv[1:]], check=True)
    assert files_under(Path(job.checkpoint_dir)) == ["config.json", "rank0.safetensors"]

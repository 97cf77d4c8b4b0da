"""A quantize stage that is stopped goes on near the layer that it had reached, and writes the same files."""

import subprocess
import time
from pathlib import Path

import pytest
from mpi4py import MPI

from enginebuild_builder.modeling.group import Group
from enginebuild_builder.quantize import hf_writer, snapshots
from enginebuild_builder.quantize.start import quantize
from tests.support.cli import enginebuild, run_arguments
from tests.support.gate import HF, RANKS
from tests.support.models import write_model
from tests.support.quantize import quantization_job

SMALL = {"num_hidden_layers": 4, "hidden_size": 128, "intermediate_size": 128, "head_dim": 16}


class StoppedError(Exception):
    pass


@pytest.fixture(autouse=True)
def often(monkeypatch):
    monkeypatch.setattr(snapshots, "WORK_PER_SNAPSHOT", 0)
    monkeypatch.setattr(hf_writer, "FILE_VALUES", 250_000)


def layers_of(job, stop_at=None):
    """Those that one attempt begins."""
    begun = []

    def progress(message, layer=None, *_):
        if stop_at and layer == stop_at:
            raise StoppedError
        begun.extend([layer] * (message == "Quantizing"))

    quantize(job, Group(MPI.COMM_SELF), progress)
    return begun


def contents(job):
    return {path.name: path.read_bytes() for path in Path(job.checkpoint_dir).iterdir()}


@pytest.mark.parametrize(
    ("family", "output", "quantization"),
    [
        ("mixtral", HF, {"format": "fp8", "kvCache": "fp8"}),
        ("mixtral", RANKS, {"format": "fp8"}),
        ("llama", HF, {"format": "fp8_row"}),
        ("llama", HF, {"format": "int4_awq"}),
        ("llama", RANKS, {"format": "int8_sq"}),
    ],
    ids=str,
)
def test_it_goes_on_where_it_was_and_writes_the_same_files(tmp_path, family, output, quantization):
    source = write_model(tmp_path / "model", family, **SMALL)
    spec = {"output": output, "quantization": quantization, "parallelism": {"tensor": 2}}
    whole, resumed = (quantization_job(source, tmp_path / name, **spec) for name in ("whole", "resumed"))
    assert layers_of(whole) == [0, 1, 2, 3]
    for stop_at in (1, 3):
        with pytest.raises(StoppedError):
            layers_of(resumed, stop_at)
    assert layers_of(resumed) == [3]
    assert contents(resumed) == contents(whole)
    assert not list(tmp_path.rglob("unfinished"))


def test_auto_goes_on_too_and_then_only_copies_for_another_mixture(tmp_path):
    source, spec = write_model(tmp_path / "model", **SMALL), {"output": HF, "quantization": {"format": "auto"}}
    whole, resumed = (
        quantization_job(source, tmp_path / name, **spec).replace(loss_target=1e3) for name in ("whole", "resumed")
    )
    assert layers_of(whole) == [0, 1, 2, 3]
    with pytest.raises(StoppedError):
        layers_of(resumed, stop_at=2)
    assert layers_of(resumed) == [2, 3]
    assert contents(resumed) == (smallest := contents(whole))
    said = []
    quantize(whole.replace(loss_target=1e-4), Group(MPI.COMM_SELF), lambda message, *_: said.append(message))
    assert [message.split(" of ")[0] for message in said] == ["Writing a mixture"]
    assert contents(whole) != smallest


def test_it_starts_again_if_the_source_was_touched_meanwhile(tmp_path):
    source = write_model(tmp_path / "model", **SMALL)
    job = quantization_job(source, tmp_path, output=HF, quantization={"format": "fp8"})
    with pytest.raises(StoppedError):
        layers_of(job, stop_at=2)
    write_model(source, **SMALL)
    assert layers_of(job) == [0, 1, 2, 3]


@pytest.mark.full
def test_a_killed_build_of_two_ranks_resumes_and_is_ready(tmp_path):
    write_model(tmp_path / "model", "mixtral", **SMALL | {"num_hidden_layers": 12})
    # Enough work that the first snapshot comes long before the last layer, on an idle machine too.
    quantization = {"format": "fp8", "calibration": {"samples": 72, "maxLength": 256}}
    bounds = {"maxKlDivergence": 0.25, "minTop1Agreement": 0.5, "maxPerplexityRatio": 1.25}
    arguments = run_arguments(
        tmp_path, output=HF, quantization=quantization, parallelism={"tensor": 2}, validation=bounds
    )
    with subprocess.Popen(["enginebuild", *arguments]) as first:
        while not any(len(list(each.glob("*-rank?.snapshot"))) > 1 for each in tmp_path.rglob("unfinished/*")):
            assert first.poll() is None
            time.sleep(0.05)
        first.kill()
    second = enginebuild(*arguments)
    assert second.returncode == 0, second.stderr
    assert "Quantizing (0 of" not in second.stderr
    assert "Quantizing (" in second.stderr

"""Preflight beside the code whose success it predicts."""

import math
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.planning.facts import Facts
from enginebuild_api.planning.memory import written_bytes
from enginebuild_api.preflight import check_all
from enginebuild_api.preflight.suggest import patched
from enginebuild_api.resources.build import parse_build
from enginebuild_builder.checkpoint.header import read_header
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare
from hack.servers.hub import hub_server
from tests.support.bench import bench
from tests.support.cli import resource
from tests.support.convert import convert, shape_in
from tests.support.models import FAMILIES, write_model
from tests.support.preflight import errors_in


@settings(max_examples=40)
@given(
    family=st.sampled_from(sorted(FAMILIES)),
    sizes=st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(1, 4), st.sampled_from([18, 24, 25, 36])),
    parallelism=st.fixed_dictionaries({name: st.integers(1, 4) for name in ("tensor", "pipeline", "context")}),
)
def test_what_preflight_accepts_or_suggests_converts_and_what_it_refuses_does_not(family, sizes, parallelism):
    kv_heads, group, layers, intermediate = sizes
    config = {
        "num_key_value_heads": kv_heads,
        "num_attention_heads": kv_heads * group,
        "hidden_size": kv_heads * group * 8,
        "num_hidden_layers": layers,
        "intermediate_size": intermediate,
    }
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(Path(folder, "model"), family, **config)
        spec, shape = parse_build(resource(parallelism=parallelism)).spec, shape_in(model)
        if errors := errors_in(check_all(spec, Facts(shape=shape))):
            with pytest.raises(BuildError):
                convert(model, Path(folder, "refused"), spec.parallelism.layout)
            spec = patched(spec, errors[0].patch)
        layout = spec.parallelism.layout
        files = list(convert(model, Path(folder, "checkpoint"), layout).glob("*.safetensors"))
        assert len(files) == layout.shards
        tensors = [tensor for file in files for tensor in read_header(file).values()]
        assert written_bytes(spec, shape)[0] == pytest.approx(
            sum({"BF16": 2, "F32": 4}[each.dtype] * math.prod(each.shape) for each in tensors), rel=0.05
        )


def test_prepare_refuses_before_downloading_what_the_workspace_cannot_hold(tmp_path, monkeypatch):
    model = write_model(tmp_path / "model")
    size, usage = (model / "model.safetensors").stat().st_size, shutil.disk_usage(tmp_path)

    def prepare_with(free, **spec):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=int(free * size)))
        build = parse_build(resource(model={"huggingFace": {"repo": "org/tiny"}}, **spec))
        return prepare(local_request(build.spec, tmp_path / "workspace", {}), lambda _: None)[0]

    with hub_server({"org/tiny": model}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        refused = prepare_with(1.5)
        assert refused.failure.reason is Reason.STORAGE_FULL
        assert not list((tmp_path / "workspace").rglob("*.safetensors*"))
        assert "Enlarge the volume by" in refused.failure.text()
        waived = prepare_with(1.5, preflight={"waive": ["disk"]})
        assert (waived.outcome, len(waived.warnings)) == ("Prepared", 1)
        # The source is there now, so only the checkpoint needs room.
        assert prepare_with(1.5).warnings == []
        # auto writes its two candidates beside the artifact.
        plain = {"output": "PyTorchCheckpoint", "validation": {}}
        assert prepare_with(1.5, **plain).outcome == "Prepared"
        assert prepare_with(1.5, **plain, quantization={"format": "auto"}).failure.reason is Reason.STORAGE_FULL
        close = prepare_with(1)
        assert (close.outcome, len(close.warnings)) == ("Prepared", 1)


def test_the_memory_benchmark_runs_at_a_tiny_size(tmp_path):
    (result,) = bench("memory", "--tiny", folder=tmp_path)["results"]
    assert 0 < result["memory"]["measured"] < 2 * result["memory"]["estimated"]
    assert result["disk"]["estimated"] == pytest.approx(result["disk"]["measured"], rel=0.05)

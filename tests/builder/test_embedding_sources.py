"""A decoder that sentence-transformers pools is an embedding model, and keeps all its modules."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from enginebuild_builder.system.files import files_under
from enginebuild_builder.validate.carried import carried_problems
from enginebuild_cli.model_facts import facts_of
from tests.support.architectures import save_tiny
from tests.support.models import write_model
from tests.support.sources import built, change_tensors, prepared

DENSE = "2_Dense/model.safetensors"


def with_modules(folder, *kinds):
    modules = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for number, kind in enumerate(kinds, 1):
        modules.append({"path": f"{number}_{kind}", "type": f"sentence_transformers.models.{kind}"})
        (folder / f"{number}_{kind}").mkdir()
        (folder / f"{number}_{kind}/config.json").write_text("{}")
    (folder / "modules.json").write_text(json.dumps(modules))
    if "Dense" in kinds:
        save_file({"linear.weight": torch.ones(4, 256)}, folder / DENSE)
    return folder


def bare(tensors):
    del tensors["lm_head.weight"]
    tensors.update({name.removeprefix("model."): tensors.pop(name) for name in list(tensors)})


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model", num_hidden_layers=1, tie_word_embeddings=False)


def test_it_needs_no_head_and_its_modules_are_carried_and_checked(model):
    change_tensors(model, bare)
    assert "which no weight file holds" in prepared(model)[0].failure.text()
    job = built(with_modules(model, "Pooling", "Dense", "Normalize"))
    assert job.shape.task == facts_of(job.spec, None, {"m": model.parent}).shape.task == "embed"
    assert files_under(Path(job.artifact_dir)) == files_under(model)
    assert not list(carried_problems(job, {"config.json", "model.safetensors"}))
    save_file({"linear.weight": torch.zeros(4, 256)}, Path(job.artifact_dir, DENSE))
    assert list(carried_problems(job, {"config.json", "model.safetensors"})) == [f"{DENSE} is not the source's"]


def test_a_reranker_that_reads_logits_still_generates(model):
    assert prepared(with_modules(model, "LogitScore"))[1].shape.task == "generate"


def test_modules_that_cannot_be_carried_or_read_are_refused(model):
    (with_modules(model, "Pooling", "Dense") / DENSE).rename(model / "2_Dense/pytorch_model.bin")
    assert f"there is no {DENSE}" in prepared(model)[0].failure.text()
    (model / "modules.json").write_text('{"path": ""}')
    assert "not a list of modules" in prepared(model)[0].failure.text()


def test_a_wrapper_keeps_its_processor(tmp_path):
    model = save_tiny("idefics3", tmp_path / "model")
    (model / "video_preprocessor_config.json").write_text("{}")
    assert files_under(Path(built(model).artifact_dir)) == files_under(model)

"""Adapters that peft itself makes and merges, and builds that merge them inside the test's process."""

import warnings
from pathlib import Path

import peft
import torch
import transformers
from mpi4py import MPI

from enginebuild_api.planning.stages import converter_for
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.convert.companions import add_companions
from enginebuild_builder.convert.hugging_face import copy_model
from enginebuild_builder.convert.rank_files import write_rank_files
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.quantize.start import quantize
from tests.support.adapters import lora_spec
from tests.support.architectures import model_class
from tests.support.gate import HF, QUICK


def loaded(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    return model_class(config).from_pretrained(folder, dtype=torch.float32)


def train(model, folder, strength=0.05, load=loaded, save_embedding_layers="auto", **settings):
    """Saves an adapter whose every trainable tensor has moved."""
    with torch.random.fork_rng(), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(0)
        adapted = peft.get_peft_model(load(model), peft.LoraConfig(**{"r": 4, "lora_alpha": 6} | settings))
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter.add_(strength * torch.randn_like(parameter))
        adapted.save_pretrained(folder, save_embedding_layers=save_embedding_layers)
    return folder


def with_adapter(model, adapter):
    with warnings.catch_warnings(action="ignore"):
        return peft.PeftModel.from_pretrained(loaded(model), adapter)


def prepared(model, adapter=None, **spec):
    """Both are folders in one parent, where the workspace goes too."""
    source = {"model": {"volume": {"claimName": "models", "path": model.name}}, "output": HF, "validation": QUICK}
    lora = {"lora": lora_spec(adapter.name, merge=True)} if adapter else {}
    settings = EngineBuildSpec.model_validate(source | lora | spec)
    return prepare(local_request(settings, model.parent / "workspace", {"models": model.parent}), lambda _: None)


def converted(job):
    Path(job.checkpoint_dir).mkdir(parents=True, exist_ok=True)
    if converter_for(job) == "quantize":
        quantize(job, Group(MPI.COMM_SELF), lambda *_: None)
    elif converter_for(job) == "copy":
        copy_model(job, 0, 1, lambda *_: None)
    else:
        write_rank_files(job, range(job.spec.ranks), lambda *_: None)
    add_companions(job)
    return job


def built(model, adapter=None, **spec):
    report, job = prepared(model, adapter, **spec)
    assert job, report.failure
    return converted(job)

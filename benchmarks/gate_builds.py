"""Tiny models, and their quantized builds made inside the caller's process."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from mpi4py import MPI

from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.convert.companions import add_companions
from enginebuild_builder.inputs.data.default_text import default_rows
from enginebuild_builder.inputs.random_model import tokenizer_files
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.quantize.start import quantize

_VOCABULARY, _ROWS, _TOKENS = 320, 8, 128
_TEMPLATE = "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}\n{% endfor %}"
_SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}


def write_tiny_model(folder: Path, family: str, seed: int, steps: int = 0, **config: Any) -> Path:
    """With transformers' own initialisation, and then `steps` of training on bytes of text."""
    folder.mkdir(parents=True)
    for name, content in tokenizer_files(_VOCABULARY).items():
        (folder / name).write_text(json.dumps(content))
    (folder / "chat_template.jinja").write_text(_TEMPLATE)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ends = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.eos_token_id)
    torch.manual_seed(seed)
    settings = transformers.AutoConfig.for_model(family, vocab_size=_VOCABULARY, **ends, **(_SIZES | config))
    model = transformers.AutoModelForCausalLM.from_config(settings)
    if steps:
        _train(model, torch.tensor([token for row in default_rows() for token in tokenizer.encode(row.text)]), steps)
    model.to(torch.bfloat16).save_pretrained(folder)
    return folder


def build_here(source: Path, workspace: Path, **spec: Any) -> Job:
    """Prepares and quantizes, so that the artifact is ready to be validated. The claim `all` is the source's parent."""
    settings = EngineBuildSpec.model_validate({"model": {"volume": {"claimName": "model"}}} | spec)
    report, job = prepare(local_request(settings, workspace, {"model": source, "all": source.parent}), lambda _: None)
    assert job, report.failure
    quantize(job, Group(MPI.COMM_SELF), lambda *_: None)
    add_companions(job)
    return job


def _train(model: Any, text: torch.Tensor, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(steps):
        batch = text[torch.randint(len(text) - _TOKENS, (_ROWS, 1)) + torch.arange(_TOKENS)]
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

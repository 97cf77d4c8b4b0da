"""Trains a small Llama on bytes. Unlike random weights, it predicts text well enough for every check to apply."""

import json
import sys
from pathlib import Path

import torch
import transformers

from enginebuild_builder.inputs.data.default_text import default_rows
from enginebuild_builder.inputs.random_model import tokenizer_files

_VOCABULARY = 320
# Rows and tokens of a step. On CPU, training only shows that the benchmark works.
_BATCHES = {"cuda": (32, 512), "cpu": (1, 16)}


def train(folder: Path, steps: int, device: str) -> None:
    folder.mkdir()
    for name, content in tokenizer_files(_VOCABULARY).items():
        (folder / name).write_text(json.dumps(content))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = torch.tensor([token for row in default_rows() for token in tokenizer.encode(row.text)], device=device)
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 768, "num_attention_heads": 8, "num_key_value_heads": 4}
    ends = {"bos_token_id": tokenizer.eos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.LlamaConfig(num_hidden_layers=4, vocab_size=_VOCABULARY, **sizes, **ends)
    model = transformers.LlamaForCausalLM(config).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.1)
    rows, tokens = _BATCHES[device]
    for _ in range(steps):
        batch = text[torch.randint(len(text) - tokens, (rows, 1)) + torch.arange(tokens)]
        with torch.autocast(device, torch.bfloat16):
            loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.to(torch.bfloat16).save_pretrained(folder)


if __name__ == "__main__":
    train(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])

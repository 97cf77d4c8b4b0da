"""Validation as a plain transformers script: `python -m benchmarks.transformers_validate SOURCE ARTIFACT TASK RESULT`.

The last two are JSON files. It checks neither the config, the files nor the weights. Of ours it has only the
quicker way to import, so that both sides start alike.
"""

import json
import sys
from pathlib import Path
from typing import Any

from enginebuild_builder.system.process import lasting_imports

with lasting_imports():
    import torch
    from torch import Tensor
    from torch.nn.functional import kl_div, nll_loss, pad
    from torch.nn.utils.rnn import pad_sequence
    from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel  # noqa: F401


def load(folder: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="sdpa")


def generate(model: Any, prompts: list[list[int]], new_tokens: int) -> tuple[Tensor, Tensor]:
    """One batch with a KV cache. The model's own generate() would need a second pass for the prompts' logits."""
    ids = pad_sequence(list(map(torch.tensor, prompts)), batch_first=True, padding_value=-1, padding_side="left")
    ids, mask, cache, logits = ids.clamp(min=0), (ids >= 0).long(), None, []
    for _ in range(new_tokens):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        output = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True)
        logits.append(output.logits)
        ids, mask, cache = output.logits[:, -1:].argmax(-1), pad(mask, (0, 1), value=1), output.past_key_values
    joined = torch.cat(logits, dim=1)
    return joined[:, -new_tokens:].argmax(-1), joined


def score(model: Any, rows: list[Tensor]) -> Tensor:
    """The log-probabilities at each position of the rows, end to end."""
    logits = model(pad_sequence(rows, batch_first=True), use_cache=False).logits
    return torch.cat([each[: len(row)] for each, row in zip(logits, rows, strict=True)]).log_softmax(-1)


def surprise(scores: Tensor, rows: list[Tensor]) -> Tensor:
    following = torch.cat([pad(row[1:], (0, 1), value=-1) for row in rows])
    return nll_loss(scores, following, ignore_index=-1)


def agrees(expected: Tensor, tokens: Tensor, near_tie: float) -> Tensor:
    return expected.amax(-1) - expected.gather(-1, tokens[:, None])[:, 0] <= near_tie * expected.std(-1)


@torch.inference_mode()
def main(source: str, artifact: str, task_file: str, result_file: str) -> None:
    task = json.loads(Path(task_file).read_text())
    tokenizer, new_tokens = AutoTokenizer.from_pretrained(source), task["newTokens"]
    prompts = [(task["opening"] + tokenizer.encode(text))[: task["promptTokens"]] for text in task["prompts"]]
    rows = [
        torch.tensor(task["opening"] + tokenizer.encode(text))[: task["passageTokens"]] for text in task["passages"]
    ]
    model = load(artifact)
    (tokens, artifact_logits), artifact_scores = generate(model, prompts, new_tokens), score(model, rows)
    del model
    sequences = [torch.cat([torch.tensor(prompt), new[:-1]]) for prompt, new in zip(prompts, tokens, strict=True)]
    model = load(source)
    source_scores = score(model, rows)
    source_logits = model(pad_sequence(sequences, batch_first=True), use_cache=False).logits
    divergence, top1, greedy = 0.0, [], []
    for index, (prompt, sequence) in enumerate(zip(prompts, sequences, strict=True)):
        last = min(len(prompt), task["scoredPositions"]) + new_tokens - 1
        expected, found = source_logits[index, : len(sequence)][-last:], artifact_logits[index, -last:]
        divergence += float(kl_div(found.log_softmax(-1), expected.log_softmax(-1), reduction="sum", log_target=True))
        top1 += agrees(expected, found.argmax(-1), task["nearTie"]).tolist()
        greedy += agrees(expected[-new_tokens:], tokens[index], task["nearTie"]).tolist()
    figures = {
        "logits-kl": divergence / len(top1),
        "logits-top1": sum(top1) / len(top1),
        "greedy-text": sum(greedy) / len(greedy),
        "general-kl": float(kl_div(artifact_scores, source_scores, reduction="batchmean", log_target=True)),
        "general-perplexity": float((surprise(artifact_scores, rows) - surprise(source_scores, rows)).exp()),
    }
    Path(result_file).write_text(json.dumps({"figures": figures, "texts": tokenizer.batch_decode(tokens)}))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Validation as a plain transformers script: `python -m benchmarks.transformers_validate SOURCE ARTIFACT TASK RESULT`.

The last two are JSON files. It checks neither the config, the files nor the weights. Of ours it has only the
quicker way to import, so that both sides start alike.
"""

import json
import sys
from pathlib import Path
from typing import Any

from enginebuild_builder.lasting_imports import lasting_imports

with lasting_imports():
    import torch
    from torch import Tensor
    from torch.nn.functional import kl_div, pad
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


def agrees(expected: Tensor, tokens: Tensor, near_tie: float) -> Tensor:
    return expected.amax(-1) - expected.gather(-1, tokens[:, None])[:, 0] <= near_tie * expected.std(-1)


@torch.inference_mode()
def main(source: str, artifact: str, task_file: str, result_file: str) -> None:
    task = json.loads(Path(task_file).read_text())
    tokenizer, new_tokens = AutoTokenizer.from_pretrained(source), task["newTokens"]
    prompts = [tokenizer.encode(text)[: task["promptTokens"]] for text in task["prompts"]]
    tokens, artifact_logits = generate(load(artifact), prompts, new_tokens)
    sequences = [torch.cat([torch.tensor(prompt), new[:-1]]) for prompt, new in zip(prompts, tokens, strict=True)]
    source_logits = load(source)(pad_sequence(sequences, batch_first=True), use_cache=False).logits
    divergence, top1, greedy = 0.0, [], []
    for index, (prompt, sequence) in enumerate(zip(prompts, sequences, strict=True)):
        rows = min(len(prompt), task["scoredPositions"]) + new_tokens - 1
        expected, found = source_logits[index, : len(sequence)][-rows:], artifact_logits[index, -rows:]
        divergence += float(kl_div(found.log_softmax(-1), expected.log_softmax(-1), reduction="sum", log_target=True))
        top1 += agrees(expected, found.argmax(-1), task["nearTie"]).tolist()
        greedy += agrees(expected[-new_tokens:], tokens[index], task["nearTie"]).tolist()
    figures = {
        "logits-kl": divergence / len(top1),
        "logits-top1": sum(top1) / len(top1),
        "greedy-text": sum(greedy) / len(greedy),
    }
    Path(result_file).write_text(json.dumps({"figures": figures, "texts": tokenizer.batch_decode(tokens)}))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""One of llm-compressor's four-bit recipes, and then its simulated model's logits.

`SOURCE SCHEME METHOD GROUP_SIZE TOKENS.json TARGET`. The tokens are the `calibration` rows and the `scored` ones.
"""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.quantization import preset_name_to_scheme
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.quantization import QuantizationModifier
from llmcompressor.modifiers.transform.awq import AWQMapping, AWQModifier
from transformers import AutoModelForCausalLM, AutoTokenizer

_BATCH_ROWS, _BATCH_MATRICES = 16, 16
_IGNORED = ["lm_head", "re:.*router.*"]
# It has none for this model. These are its defaults for mixtures of experts, under this model's names.
_GRANITE_MAPPINGS = [
    AWQMapping("re:.*input_layernorm$", ["re:.*q_proj$", "re:.*k_proj$", "re:.*v_proj$"]),
    AWQMapping("re:.*v_proj$", ["re:.*o_proj$"]),
    AWQMapping("re:.*post_attention_layernorm$", ["re:.*router$", "re:.*gate_proj$", "re:.*up_proj$"]),
    AWQMapping("re:.*up_proj$", ["re:.*down_proj$"]),
]


def recipe(name: str, method: str, group_size: int, model_type: str) -> list[Any]:
    """`method` joins `awq`, `imatrix` and `gptq` with +."""
    steps, scheme = method.split("+"), preset_name_to_scheme(name, ["Linear"])
    scheme.weights.group_size = group_size
    if "imatrix" in steps:
        scheme.weights.observer = "nvfp4_expanded_imatrix" if name == "NVFP4" else "imatrix_mse"
    # By itself, it rounds matrices of one shape together only on a GPU. That changes its time, not its results.
    rounding = partial(GPTQModifier, batched_quantization=_BATCH_MATRICES) if "gptq" in steps else QuantizationModifier
    mappings = _GRANITE_MAPPINGS if model_type == "granitemoe" else None
    smoothing = [AWQModifier(mappings=mappings)] if "awq" in steps else []
    return [*smoothing, rounding(config_groups={"group_0": scheme}, ignore=_IGNORED)]


def quantize(source: str, scheme: str, method: str, group_size: int, tokens: Any, target: Path) -> None:
    rows = tokens["calibration"]
    if not torch.cuda.is_available():
        # Its AWQ pins what it caches, which PyTorch refuses without an accelerator.
        torch.Tensor.pin_memory = lambda self: self  # type: ignore[assignment, method-assign, misc]
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    oneshot(
        model=model,
        processor=AutoTokenizer.from_pretrained(source),
        recipe=recipe(scheme, method, group_size, model.config.model_type),
        dataset=Dataset.from_dict({"input_ids": rows, "attention_mask": [[1] * len(row) for row in rows]}),
        num_calibration_samples=len(rows),
        max_seq_length=max(map(len, rows)),
        batch_size=_BATCH_ROWS,
    )
    # One batch, since it rounds the weights again in every pass. Padding follows a row, and so cannot reach it.
    scored = list(map(torch.tensor, tokens["scored"]))
    with torch.no_grad():
        logits = model(torch.nn.utils.rnn.pad_sequence(scored, batch_first=True).to(model.device)).logits
    torch.save([each[: len(row)].cpu().clone() for each, row in zip(logits, scored, strict=True)], target)


if __name__ == "__main__":
    source, scheme, method, group_size, tokens, target = sys.argv[1:]
    quantize(source, scheme, method, int(group_size), json.loads(Path(tokens).read_bytes()), Path(target))

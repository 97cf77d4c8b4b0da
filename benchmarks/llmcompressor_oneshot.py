"""llm-compressor's FP8, or NVFP4 by GPTQ, as its examples show them.

`FORMAT SOURCE ROWS.jsonl SAMPLES BATCH_ROWS TARGET`
"""

import json
import sys
from pathlib import Path

from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.quantization import QuantizationModifier
from transformers import AutoModelForCausalLM, AutoTokenizer

_TOKENS = 512
_MODIFIERS = {"fp8": QuantizationModifier, "nvfp4": GPTQModifier}


def quantize(name: str, source: str, rows: Path, samples: int, batch_rows: int, target: str) -> None:
    model = AutoModelForCausalLM.from_pretrained(source)
    tokenizer = AutoTokenizer.from_pretrained(source)
    texts = [json.loads(line)["text"] for line in rows.read_text().splitlines()[:samples]]
    oneshot(
        model=model,
        processor=tokenizer,
        recipe=_MODIFIERS[name](targets="Linear", scheme=name.upper(), ignore=["lm_head", "re:.*mlp.gate$"]),
        dataset=Dataset.from_dict(dict(tokenizer(texts, max_length=_TOKENS, truncation=True))),
        num_calibration_samples=samples,
        max_seq_length=_TOKENS,
        batch_size=batch_rows,
    )
    model.save_pretrained(target)
    tokenizer.save_pretrained(target)


if __name__ == "__main__":
    name, source, rows, samples, batch_rows, target = sys.argv[1:]
    quantize(name, source, Path(rows), int(samples), int(batch_rows), target)

"""The text workloads through the real driver under MPI, with tiny models and the stand-in for TensorRT-LLM."""

import json
import random

import pytest

from tests.support.adapters import QKV, write_adapter
from tests.support.cli import artifact_folder, ready
from tests.support.engines import TINY, WORKLOADS, build_engine, example
from tests.support.models import LLAMA3_ROPE, write_model

DEFAULT = "mistral-7b-chunked"
# Each case costs seconds per rank, so the plain Llama layouts that are left are only built, below.
VALIDATED = [
    "arctic",
    "internlm2-7b",
    "internlm2-7b-no-plugins",
    "llama-3.2-1b-lookahead",
    "llama-3.2-1b-tp2-pp1-cp2",
    "mistral-7b-long",
    "mistral-7b-korean-fp8-lora",
    "mistral-nemo-minitron-8b-fp8-lora",
]
LAYOUTS = sorted(path.stem for path in WORKLOADS.glob("llama-*-tp*.yaml"))
MODELS = {
    "llama": {"tie_word_embeddings": True, "rope_scaling": LLAMA3_ROPE, "num_hidden_layers": 4},
    "mistral": {"sliding_window": 64, "max_position_embeddings": 512},
    "internlm2": {},
}
# What stands for each size that a CPU cannot afford.
SMALLER = {6400: 100, 6528: 128, 2048: 32, 4096: 64, 32256: 496, 33280: 520, 1024: 24, 1280: 48, 512: 8}


def shrunk(value):
    if isinstance(value, dict):
        return {key: shrunk(item) for key, item in value.items()}
    return SMALLER.get(value, value) if isinstance(value, int) else value


def tiny_workload(folder, name):
    """Writes the files that the example names, and returns its spec at their size."""
    spec, family = {"validation": {}} | shrunk(example(name)), name.split("-")[0]
    if family == "arctic":
        return spec
    model = write_model(folder / spec["model"]["volume"]["path"], family, **TINY | MODELS[family])
    for seed, adapter in enumerate(spec.get("lora", {}).get("adapters", [])):
        write_adapter(folder / adapter["volume"]["path"], model, modules=QKV, seed=seed)
    draw, words = random.Random(0), ["ferry", "north", "pier", "storm", "baker", "island", "winter", "harbour"]
    rows = [{"article": " ".join(draw.choices(words, k=40)), "highlights": draw.choice(words)} for _ in range(100)]
    (folder / "cnn_dailymail").mkdir()
    (folder / "cnn_dailymail/rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    if rouge := spec["validation"].get("rouge"):
        # Random weights write no summary, so the bar is their own score.
        rouge.pop("minScore", None)
        rouge |= {"samples": 2, "newTokens": 12}
    return spec


@pytest.mark.parametrize("name", [DEFAULT, *(pytest.param(name, marks=pytest.mark.full) for name in VALIDATED)])
def test_a_workload_is_built_and_validated(tmp_path, name):
    status = build_engine(tmp_path, **tiny_workload(tmp_path, name))
    assert ready(status)["reason"] == "Built", ready(status)["message"]
    assert (status["validation"]["result"], status["validation"]["runtime"]) == ("Passed", "tensorrt-llm")


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in LAYOUTS if name not in VALIDATED])
def test_each_llama_layout_is_built(tmp_path, name):
    status = build_engine(tmp_path, **tiny_workload(tmp_path, name) | {"validation": {"skip": True}})
    assert ready(status)["reason"] == "Built", ready(status)["message"]
    assert len(list(artifact_folder(tmp_path, status).glob("rank*.engine"))) == status["resolved"]["ranks"]

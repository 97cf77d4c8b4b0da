"""How much our four-bit formats lose on real models, beside llm-compressor's recipes."""

import json
import shutil
from pathlib import Path
from typing import Annotated

import typer
from huggingface_hub import snapshot_download

from benchmarks import harness
from benchmarks.accuracy_runs import Runs

MODELS = {
    "SmolLM2": ("HuggingFaceTB/SmolLM2-135M-Instruct", 32),
    "granite": ("ibm-granite/granite-3.1-1b-a400m-instruct", 16),
}


def accuracy(model: str, case: Annotated[list[str], typer.Option()], results: Annotated[Path, typer.Option()]) -> None:
    repo, samples = MODELS[model]
    with harness.scratch(harness.DEFAULT_FOLDER) as work:
        cached = snapshot_download(repo, allow_patterns=["*.json", "*.safetensors", "*.txt"], ignore_patterns=["*/*"])
        runs = Runs(Path(shutil.copytree(cached, work / "model")), samples, work)
        for each in case:
            scored = runs.peer(*each.split("/"))
            (results / f"{model}.{each.replace('/', '.')}.json").write_text(json.dumps(scored.model_dump()))
            print("RESULT", model, each, scored.kl, scored.cpu_seconds, flush=True)

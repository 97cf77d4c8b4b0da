"""What the quantization benchmarks share: a build of Llama-3.1-8B's shape, and plain ModelOpt's FP8 to compare with."""

import json
import random
import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from benchmarks.harness import Command
from enginebuild_api.protocol.job import Job
from enginebuild_builder.checkpoint.header import StoredTensor
from enginebuild_builder.checkpoint.hf_folder import stored_tensors
from enginebuild_builder.inputs.data.default_text import default_rows
from enginebuild_builder.system.machine import visible_gpus

LayersOption = Annotated[int, typer.Option(min=1, help="The model has 2.1 GB, and 0.44 GB for each layer.")]
SamplesOption = Annotated[int, typer.Option(min=1, help="Calibration rows, each of 512 tokens.")]

# The claim name under which a build sees the benchmark's folder.
VOLUME = "work"

_LLAMA = {"architectures": ["LlamaForCausalLM"], "torch_dtype": "bfloat16", "max_position_embeddings": 8192}
_SIZES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "vocab_size")
_LLAMA_8B, _TINY = (4096, 14336, 32, 8, 128256), (256, 256, 8, 4, 320)
# Scales from the same tokens differ only by the rounding of bfloat16.
_SCALE_TOLERANCE = 0.02


class Workload:
    """Without a GPU, the size is always tiny."""

    def __init__(self, work: Path, layers: int, samples: int, tiny: bool) -> None:
        self.gpu = next((gpu.product for gpu in visible_gpus()), None)
        self.tiny = tiny or not self.gpu
        self.layers, self.samples = (2, 4) if self.tiny else (layers, samples)
        write_rows(work / "rows.jsonl", 2 * self.samples)

    def settings(self) -> dict[str, Any]:
        return {"layers": self.layers, "samples": self.samples, "tiny": self.tiny, "gpu": self.gpu}

    def spec(self, format_name: str) -> dict[str, Any]:
        sizes = dict(zip(_SIZES, _TINY if self.tiny else _LLAMA_8B, strict=True))
        dataset = {"volume": {"claimName": VOLUME, "path": "rows.jsonl"}}
        calibration = {"samples": self.samples, "maxLength": 512, "dataset": dataset}
        return {
            "model": {"config": _LLAMA | sizes | {"num_hidden_layers": self.layers}},
            "output": "PyTorchCheckpoint",
            "quantization": {"format": format_name, "calibration": calibration},
            "gpu": {"product": self.gpu} if self.gpu else {},
        }


def run_command(work: Path, spec: dict[str, Any]) -> Command:
    """`enginebuild run`, with the folder as its volume and a workspace in it."""
    resource = {"apiVersion": "enginebuild.dev/v1alpha1", "kind": "EngineBuild", "metadata": {"name": "bench"}}
    (work / "build.json").write_text(json.dumps(resource | {"spec": spec}))
    options = ["-f", f"{work}/build.json", "--workspace", f"{work}/workspace", "--volume", f"{VOLUME}={work}"]
    return [sys.executable, "-m", "enginebuild_cli", "run", *options, "-o", "json"]


def modelopt_command(job: Job, target: Path) -> Command:
    return [sys.executable, "-m", "benchmarks.modelopt_quantize", job.path, target]


def largest_scale_difference(ours: Path, exported: Path) -> float:
    """Of an input's scale, as a share of ModelOpt's. Raises if it is more than rounding, or if a weight differs."""
    mine, theirs, worst = stored_tensors(ours), stored_tensors(exported), 0.0
    if mine.keys() != theirs.keys():
        raise RuntimeError("ModelOpt's checkpoint has other tensors than ours.")
    for name in mine:
        our, their = _bytes(mine[name]), _bytes(theirs[name])
        if name.endswith(".input_scale"):
            difference = abs(our.view(np.float32).item() / their.view(np.float32).item() - 1)
            if not difference <= _SCALE_TOLERANCE:
                raise RuntimeError(f"{name} differs from ModelOpt's by {difference:.1%}.")
            worst = max(worst, difference)
        elif not np.array_equal(our, their):
            raise RuntimeError(f"{name} is not ModelOpt's.")
    return worst


def _bytes(tensor: StoredTensor) -> NDArray[np.uint8]:
    return np.memmap(tensor.path, np.uint8, "r", tensor.offset, tensor.size)


def write_rows(path: Path, count: int) -> None:
    """The default text has too few rows, so these are its words in random order."""
    words, generator = " ".join(row.text for row in default_rows()).split(), random.Random(0)
    path.write_text("\n".join(json.dumps({"text": " ".join(generator.choices(words, k=200))}) for _ in range(count)))

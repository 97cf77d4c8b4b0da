"""Quantizes one model in each way, and scores all results alike: by their logits, against transformers' in float32."""

import json
import resource
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.accuracy_figures import Scored
from benchmarks.accuracy_text import PASSAGES
from benchmarks.harness import ROOT, llmcompressor_environment
from enginebuild_api.planning.quantized import group_size
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.inputs.calibration import calibration_tokens
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare

ROW_TOKENS = 256
_PEER_SCHEMES = {"nvfp4": "NVFP4", "int4_awq": "W4A16", "w4a8_awq": "W4AFP8"}


@dataclass(frozen=True)
class Runs:
    source: Path
    samples: int
    work: Path

    def peer(self, name: str, method: str) -> Scored:
        job, tokens, logits = self._prepared(name), self.work / "tokens.json", self.work / "logits.pt"
        rows = [row for batch in calibration_tokens(job, self._tokenizer) for row in batch.tolist()]
        tokens.write_text(json.dumps({"calibration": rows, "scored": self._rows}))
        arguments = (self.source, _PEER_SCHEMES[name], method, group_size(job.spec, job.shape), tokens, logits)
        command = [sys.executable, "-m", "benchmarks.llmcompressor_recipes", *map(str, arguments)]
        seconds = _cpu_seconds(command, llmcompressor_environment())
        return self._scored(torch.load(logits), seconds)

    @cached_property
    def _tokenizer(self) -> Any:
        return AutoTokenizer.from_pretrained(self.source)

    @cached_property
    def _rows(self) -> list[list[int]]:
        return [self._tokenizer.encode(text)[:ROW_TOKENS] for text in PASSAGES]

    @cached_property
    def _expected(self) -> list[Tensor]:
        model = AutoModelForCausalLM.from_pretrained(self.source, dtype=torch.float32)
        with torch.no_grad():
            return [model(torch.tensor([row])).logits[0].log_softmax(-1) for row in self._rows]

    def _scored(self, logits: list[Tensor], seconds: float) -> Scored:
        divergences = [
            float((expected.exp() * (expected - found.float().log_softmax(-1))).sum(-1).mean())
            for expected, found in zip(self._expected, logits, strict=True)
        ]
        rounded = [round(each, 5) for each in divergences]
        return Scored(row_kl=rounded, row_tokens=list(map(len, self._rows)), cpu_seconds=round(seconds, 1))

    def _prepared(self, name: str) -> Job:
        quantization = {"format": name, "calibration": {"samples": self.samples, "maxLength": ROW_TOKENS}}
        spec = {
            "model": {"volume": {"claimName": "model"}},
            "output": "PyTorchCheckpoint",
            "quantization": quantization,
        }
        request = local_request(EngineBuildSpec.model_validate(spec), self.work / "workspace", {"model": self.source})
        report, job = prepare(request, lambda _: None)
        assert job, report.failure
        return job


def _cpu_seconds(command: list[str], environment: dict[str, str] | None = None) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    subprocess.run(command, cwd=ROOT, env=environment, stdout=sys.stderr, check=True)
    return used() - before

"""Quantizes one model in each way, and scores all results alike: by their logits, against transformers' in float32."""

import json
import resource
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.accuracy_cases import AUTO, NVFP4, PLAIN, ROW_TOKENS
from benchmarks.accuracy_figures import Scored
from benchmarks.accuracy_text import PASSAGES
from benchmarks.harness import ROOT, Command, llmcompressor_environment
from benchmarks.llama_8b import VOLUME, run_command
from enginebuild_api.planning.quantized import group_size
from enginebuild_api.protocol.job import JOB_NAME, Job
from enginebuild_api.protocol.workspace import ARTIFACTS, RUNS
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.inputs.calibration import calibration_tokens
from enginebuild_builder.modeling.emulation import emulated
from enginebuild_builder.modeling.reference.hf_files import open_files, read_quantization
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.system.verify import read_manifest

_PEER_SCHEMES = {"nvfp4": ("NVFP4", "nvfp4"), "int4": ("W4A16", "w4a8_awq")}
# So small a model loses more in four bits than the default bounds allow.
_BOUNDS = {"maxKlDivergence": 1.0, "maxPerplexityRatio": 3.0}


@dataclass(frozen=True)
class Runs:
    """The model is in `work`, as `model`."""

    work: Path
    samples: int

    def ours(self, case: str, budget: float | None) -> Scored:
        """A whole build in a fresh workspace. It must be Ready, and its files are then scored."""
        (self.work / "scored.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in PASSAGES))
        dataset = {"volume": {"claimName": VOLUME, "path": "scored.jsonl"}}
        bounds = {"maxKlDivergence": budget} if case == AUTO else _BOUNDS
        spec = self._spec(NVFP4 if case == PLAIN else case)
        spec["validation"] = {"dataset": dataset, "tokens": len(PASSAGES) * ROW_TOKENS, **bounds}
        if case == PLAIN:
            # Its time counts for nothing, and few CPUs are quick in bfloat16.
            spec |= {"dtype": "float32", "validation": {"skip": True}}
            spec["quantization"]["algorithm"] = "max"
        workspace = self.work / "workspace"
        shutil.rmtree(workspace, ignore_errors=True)
        seconds = _cpu_seconds(run_command(self.work, spec))
        (folder,), (path,) = (workspace / ARTIFACTS).iterdir(), workspace.glob(f"{RUNS}/*/{JOB_NAME}")
        job = Job.model_validate_json(path.read_bytes()).replace(artifact_dir=str(folder))
        model = emulated(job, open_files(folder)[1], read_quantization(folder), torch.device("cpu"), torch.float32)
        logits = model.run(
            [partial(lambda row: model.module(torch.tensor([row])).logits[0], row) for row in self._rows]
        )
        scored, choices = self._scored(logits, seconds), read_manifest(folder).quantization
        assert choices
        scored.bits_per_weight, scored.trials = choices.bits_per_weight, [each.dump() for each in choices.trials]
        return scored

    def peer(self, case: str) -> Scored:
        """On the tokens that calibrate our builds, and in our groups."""
        kind, method = case.split("/")
        scheme, ours = _PEER_SCHEMES[kind]
        job, tokens, logits = self._prepared(ours), self.work / "tokens.json", self.work / "logits.pt"
        rows = [row for batch in calibration_tokens(job, self._tokenizer) for row in batch.tolist()]
        tokens.write_text(json.dumps({"calibration": rows, "scored": self._rows}))
        arguments = (job.source_dir, scheme, method, group_size(job.spec, job.shape), tokens, logits)
        command = [sys.executable, "-m", "benchmarks.llmcompressor_recipes", *map(str, arguments)]
        seconds = _cpu_seconds(command, llmcompressor_environment())
        return self._scored(torch.load(logits), seconds)

    @cached_property
    def _tokenizer(self) -> Any:
        return AutoTokenizer.from_pretrained(self.work / "model")

    @cached_property
    def _rows(self) -> list[list[int]]:
        return [self._tokenizer.encode(text)[:ROW_TOKENS] for text in PASSAGES]

    @cached_property
    def _expected(self) -> list[Tensor]:
        model = AutoModelForCausalLM.from_pretrained(self.work / "model", dtype=torch.float32)
        with torch.no_grad():
            return [model(torch.tensor([row])).logits[0].log_softmax(-1) for row in self._rows]

    def _scored(self, logits: list[Tensor], seconds: float) -> Scored:
        divergences = [
            float((expected.exp() * (expected - found.float().log_softmax(-1))).sum(-1).mean())
            for expected, found in zip(self._expected, logits, strict=True)
        ]
        rounded = [round(each, 5) for each in divergences]
        return Scored(row_kl=rounded, row_tokens=list(map(len, self._rows)), cpu_seconds=round(seconds, 1))

    def _spec(self, name: str) -> dict[str, Any]:
        return {
            "model": {"volume": {"claimName": VOLUME, "path": "model"}},
            "output": "PyTorchCheckpoint",
            "quantization": {"format": name, "calibration": {"samples": self.samples, "maxLength": ROW_TOKENS}},
        }

    def _prepared(self, name: str) -> Job:
        spec = self._spec(name)
        request = local_request(EngineBuildSpec.model_validate(spec), self.work / "workspace", {VOLUME: self.work})
        report, job = prepare(request, lambda _: None)
        assert job, report.failure
        return job


def _cpu_seconds(command: Command, environment: dict[str, str] | None = None) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    subprocess.run(command, cwd=ROOT, env=environment, stdout=sys.stderr, check=True)
    return used() - before

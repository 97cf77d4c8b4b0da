"""One case of the streaming benchmark: its model is written, then quantized by us and by llm-compressor."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import ROOT, llmcompressor_environment
from benchmarks.llama_8b import VOLUME, run_command, write_rows
from benchmarks.peaks import Watched, watch
from benchmarks.streaming_cases import Case
from benchmarks.streaming_figures import Run
from enginebuild_api.protocol import workspace
from enginebuild_builder.checkpoint.hf_folder import stored_tensors
from enginebuild_builder.inputs.random_model import tokenizer_files

# Random weights leave many tokens nearly tied. Every check still runs.
_BOUNDS = {"maxKlDivergence": 0.25, "minTop1Agreement": 0.5, "maxPerplexityRatio": 1.25}
_FOUR_BIT_BOUNDS = {"maxKlDivergence": 2.0, "minTop1Agreement": 0.1, "maxPerplexityRatio": 2.0}
_PEER = "benchmarks.llmcompressor_oneshot"
_LAST_LINES = 20


@dataclass(frozen=True)
class Runs:
    gpu: str | None
    tiny: bool
    samples: int
    peer_batch: int
    timeout: int

    @contextmanager
    def warming_up(self, peer: bool) -> Iterator[None]:
        """Meanwhile reads and compiles both sides' libraries, so that neither pays for being the first."""
        ours = "modelopt.torch.export, transformers.models.qwen3.modeling_qwen3"
        imports = [(ours, None), *[(_PEER, llmcompressor_environment())] * peer]
        started = [
            subprocess.Popen([sys.executable, "-c", f"import {modules}"], cwd=ROOT, env=env, stdout=sys.stderr)
            for modules, env in imports
        ]
        try:
            yield
        finally:
            for process in started:
                process.wait()

    def write_inputs(self, case: Case, work: Path) -> None:
        started, model, config = time.perf_counter(), work / "model", case.config(self.tiny)
        model.mkdir()
        for name, content in {"config.json": config, **tokenizer_files(config["vocab_size"])}.items():
            (model / name).write_text(json.dumps(content))
        write_rows(work / "rows.jsonl", 2 * self.samples)
        subprocess.run([sys.executable, "-m", "benchmarks.streaming_weights", model], cwd=ROOT, check=True)
        print(f"{case.label}: the model took {time.perf_counter() - started:.1f} s to write", file=sys.stderr)

    def ours(self, case: Case, work: Path) -> Run:
        dataset = {"volume": {"claimName": VOLUME, "path": "rows.jsonl"}}
        calibration = {"samples": self.samples, "maxLength": 512, "dataset": dataset}
        spec = {
            "model": {"volume": {"claimName": VOLUME, "path": "model"}},
            "output": "PyTorchCheckpoint",
            "quantization": {"format": case.quantization, "calibration": calibration},
            "validation": _FOUR_BIT_BOUNDS if case.quantization == "nvfp4" else _BOUNDS,
            "gpu": {"product": self.gpu} if self.gpu else {},
        }
        watched = watch(run_command(work, spec), bool(self.gpu), timeout=self.timeout)
        run, root = _measured(watched), work / "workspace"
        run.progress = watched.log
        if watched.printed:
            status = json.loads(watched.printed)["status"]
            run.stage_seconds = status.get("metrics", {}).get("stageSeconds", {})
            run.estimates = status.get("resolved", {}).get("estimates", {})
            run.checks = status.get("validation", {}).get("checks", [])
            if run.error:
                run.error = next(each["message"] for each in status["conditions"] if each["type"] == "Ready")
            else:
                run.quantized_bytes = _quantized_bytes(root / status["artifact"]["path"])
        if run.error:
            for log in sorted((root / workspace.RUNS).glob("*/*.log")):
                run.error += "\n".join(["", log.name, *log.read_text(errors="replace").splitlines()[-_LAST_LINES:]])
        _remove(root)
        return run

    def peer(self, case: Case, work: Path) -> Run:
        target = work / "compressed"
        arguments = (
            case.quantization,
            work / "model",
            work / "rows.jsonl",
            str(self.samples),
            str(self.peer_batch),
            target,
        )
        command = [sys.executable, "-m", _PEER, *map(str, arguments)]
        run = _measured(watch(command, bool(self.gpu), llmcompressor_environment(), self.timeout, echo=False))
        if not run.error:
            run.quantized_bytes = _quantized_bytes(target)
        return run


def _measured(watched: Watched) -> Run:
    error = "\n".join([f"It ended with status {watched.status}.", *watched.log[-_LAST_LINES:]])
    return Run(
        seconds=round(watched.seconds, 1),
        peak_bytes=watched.peaks,
        error=error if watched.status else None,
        stopped=watched.stopped,
    )


def _quantized_bytes(folder: Path) -> int:
    return sum(tensor.size for tensor in stored_tensors(folder).values() if tensor.dtype in ("F8_E4M3", "U8"))


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    subprocess.run(["sync", "--file-system", folder.parent], check=True)

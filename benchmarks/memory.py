"""Preflight's estimates beside the measured peaks of whole builds on CPU."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from benchmarks import harness
from benchmarks.harness import FolderOption, Format, FormatOption, TinyOption
from benchmarks.models import write_llama
from enginebuild_api.resource import API_VERSION, KIND

_INTERVAL_SECONDS = 0.2
_FP8 = {"format": "fp8", "calibration": {"samples": 4, "maxLength": 64}}
_BUILDS: dict[str, dict[str, Any]] = {
    "PP2, unvalidated": {"parallelism": {"pipeline": 2}, "validation": {"skip": True}},
    "TP1": {},
    "PP2": {"parallelism": {"pipeline": 2}},
    "FP8, unvalidated": {"quantization": _FP8, "validation": {"skip": True}},
    "FP8 PyTorchCheckpoint": {"quantization": _FP8, "output": "PyTorchCheckpoint"},
}


def memory(
    model: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="A model's folder. Unset, a 1.3 GB Llama of noise."),
    ] = None,
    tiny: TinyOption = False,
    folder: FolderOption = harness.DEFAULT_FOLDER,
    output: FormatOption = Format.TEXT,
) -> None:
    """Compare the estimates of host memory and disk with five builds on CPU."""
    with tempfile.TemporaryDirectory(prefix="enginebuild-bench-", dir=folder.resolve()) as temporary:
        source = model or write_llama(Path(temporary, "source"), 2, tiny=tiny)
        builds = list(_BUILDS.items())[: 1 if tiny else None]
        results = [{"name": name, **_measure(source, spec, Path(temporary))} for name, spec in builds]
    if output is Format.JSON:
        print(json.dumps({"benchmark": "memory", "results": results}, indent=2))
        return
    table = Table("", "Memory MiB: estimate", "peak", "error", "Disk MiB: estimate", "written", "error", box=None)
    for result in results:
        pairs = (result["memory"], result["disk"])
        table.add_row(result["name"], *(cell for pair in pairs for cell in _cells(**pair)))
    Console().print(table)


def _cells(estimated: int, measured: int) -> tuple[str, str, str]:
    return str(estimated >> 20), str(measured >> 20), f"{estimated / measured - 1:+.0%}"


def _measure(source: Path, settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    spec = {"model": {"volume": {"claimName": "models"}}, "output": "TensorRTCheckpoint", **settings}
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        manifest, printed, workspace = (Path(temporary, name) for name in ("build.json", "status.json", "workspace"))
        manifest.write_text(
            json.dumps({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "m"}, "spec": spec})
        )
        options = ["-f", str(manifest), "--workspace", str(workspace), "--volume", f"models={source}", "-o", "json"]
        with printed.open("w") as stream:
            peak = _peak_of(subprocess.Popen([sys.executable, "-m", "enginebuild_cli", "run", *options], stdout=stream))
        status = json.loads(printed.read_text())["status"]
    if "artifact" not in status:
        raise RuntimeError(f"The build failed: {status['conditions'][0]['message']}")
    estimates = status["resolved"]["estimates"]
    return {
        "memory": {"estimated": estimates["hostBytes"], "measured": peak},
        "disk": {"estimated": estimates["diskBytes"], "measured": status["artifact"]["sizeBytes"]},
    }


def _peak_of(process: "subprocess.Popen[bytes]") -> int:
    peak = 0
    while process.poll() is None:
        peak = max(peak, sum(_resident_bytes(process.pid)))
        with suppress(subprocess.TimeoutExpired):
            process.wait(_INTERVAL_SECONDS)
    return peak


def _resident_bytes(pid: int) -> Iterator[int]:
    """Of a process and each of its descendants. Pss counts a page that they share once, as a pod's cgroup does."""
    with suppress(OSError):  # It has just ended.
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                yield int(line.split()[1]) << 10
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from _resident_bytes(int(child))

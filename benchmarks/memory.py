"""Preflight's estimates beside the measured peaks of whole builds on CPU."""

import json
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import psutil
import typer
from rich.console import Console
from rich.table import Table

from benchmarks import harness
from benchmarks.figures import Format, FormatOption
from benchmarks.harness import FolderOption, TinyOption
from benchmarks.models import write_llama
from enginebuild_api.resources.build import API_VERSION, KIND

_INTERVAL_SECONDS = 0.2
_FP8 = {"format": "fp8", "calibration": {"samples": 4, "maxLength": 64}}
# The weights, not the tokens, decide the peak.
_SHORT = {"prompts": ["The sky is"], "newTokens": 2, "maxKlDivergence": 1000, "minTop1Agreement": 0}
_BUILDS: dict[str, dict[str, Any]] = {
    "PP2, unvalidated": {"parallelism": {"pipeline": 2}, "validation": {"skip": True}},
    "PP2": {"parallelism": {"pipeline": 2}},
    "FP8, unvalidated": {"quantization": _FP8, "validation": {"skip": True}},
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
    """Compare the estimates of host memory and disk with three builds on CPU."""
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
    spec = {
        "model": {"volume": {"claimName": "models"}},
        "output": "TensorRTCheckpoint",
        "validation": _SHORT,
    } | settings
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        manifest, printed, workspace = (Path(temporary, name) for name in ("build.json", "status.json", "workspace"))
        manifest.write_text(
            json.dumps({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "m"}, "spec": spec})
        )
        options = ["-f", str(manifest), "--workspace", str(workspace), "--volume", f"models={source}", "-o", "json"]
        with printed.open("w") as stream:
            peak = _peak_of(psutil.Popen([sys.executable, "-m", "enginebuild_cli", "run", *options], stdout=stream))
        status = json.loads(printed.read_text())["status"]
    if "artifact" not in status:
        raise RuntimeError(f"The build failed: {status['conditions'][0]['message']}")
    estimates = status["resolved"]["estimates"]
    return {
        "memory": {"estimated": estimates["hostBytes"], "measured": peak},
        "disk": {"estimated": estimates["diskBytes"], "measured": status["artifact"]["sizeBytes"]},
    }


def _peak_of(process: Any) -> int:
    """Pss counts a page that the processes share once, as a pod's cgroup does."""
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        time.sleep(_INTERVAL_SECONDS)
    return peak

"""FP8 quantization beside plain ModelOpt, each from the start of its process until its files are on disk."""

import shutil
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.figures import Format, FormatOption, Report, Spread, time_target
from benchmarks.harness import FolderOption, RepeatsOption, Sample, TinyOption
from benchmarks.llama_8b import (
    VOLUME,
    LayersOption,
    SamplesOption,
    Workload,
    largest_scale_difference,
    modelopt_command,
)
from enginebuild_api.protocol import workspace
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.results import Progress
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.pipeline.driver import drive
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare
from enginebuild_builder.system.files import sha256_of
from enginebuild_builder.system.mpirun import Launcher
from enginebuild_builder.workspace.store import ArtifactEntry


def fp8(
    layers: LayersOption = 32,
    samples: SamplesOption = 512,
    repeats: RepeatsOption = 3,
    tiny: TinyOption = False,
    folder: FolderOption = harness.DEFAULT_FOLDER,
    output: FormatOption = Format.TEXT,
) -> None:
    """Quantize a Llama of 8B's shape to FP8, beside plain ModelOpt. Without a GPU, the size is always tiny."""
    details: dict[str, Any] = {}
    with harness.scratch(folder) as work:
        workload, exported = Workload(work, layers, samples, tiny), work / "exported"
        ours = _Build(_prepared(workload, work))
        trials = {"enginebuild": ours.run, "modelopt": harness.writing(exported, modelopt_command(ours.job, exported))}

        def check() -> None:
            details["largestScaleDifference"] = largest_scale_difference(ours.checked_artifact(), exported)

        results = harness.compare(trials, repeats, check)
    details |= {name: Spread.of(seconds[-repeats:]) for name, seconds in ours.phases.items()}
    Report(
        benchmark="fp8",
        settings=workload.settings() | {"repeats": repeats},
        results=results,
        targets=[time_target("FP8 of 8B, beside plain ModelOpt", results[1], 0.667)],
        details=details,
    ).show(output)


def _prepared(workload: Workload, work: Path) -> Job:
    spec = EngineBuildSpec.model_validate(workload.spec("fp8") | {"validation": {"skip": True}})
    report, job = prepare(local_request(spec, work / "workspace", {VOLUME: work}), lambda _: None)
    if not job:
        raise RuntimeError(report.verdict()[1])
    return job


@dataclass
class _Build:
    """All that the stage driver does: it runs the convert stage, and commits its synced and digested files."""

    job: Job
    # The seconds of every run.
    phases: dict[str, list[float]] = field(default_factory=dict)

    def run(self) -> Sample:
        root = Path(self.job.request.workspace)
        shutil.rmtree(root / workspace.ARTIFACTS, ignore_errors=True)
        subprocess.run(["sync", "--file-system", root], check=True)
        started, layers = time.perf_counter(), []

        def note(progress: Progress) -> None:
            if progress.unit == "layers":
                layers.append(time.perf_counter() - started)

        report = drive(self.job, Launcher(self.job.spec.ranks), note)
        seconds = time.perf_counter() - started
        if report.outcome != "Built":
            raise RuntimeError(report.verdict()[1])
        phases = {
            "secondsBeforeFirstLayer": layers[0],
            "secondsPerLayer": (layers[-1] - layers[0]) / self.job.shape.layers,
            "secondsAfterLastLayer": seconds - layers[-1],
        }
        for name, value in phases.items():
            self.phases.setdefault(name, []).append(value)
        return Sample(seconds)

    def checked_artifact(self) -> Path:
        entry = ArtifactEntry(self.job)
        manifest = entry.stored()
        if not manifest or any(sha256_of(entry.folder / file.path) != file.sha256 for file in manifest.files):
            raise RuntimeError("The artifact's digests are not those of its files.")
        return entry.folder

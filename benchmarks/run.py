"""A whole `enginebuild run` beside `cp`: hashing the source, converting, hashing and syncing the artifact."""

import json
from pathlib import Path

from benchmarks import harness
from benchmarks.convert import copying
from benchmarks.convert_check import check_shards
from benchmarks.figures import Format, FormatOption, Report, memory_target, time_target
from benchmarks.harness import FolderOption, RepeatsOption, TinyOption
from benchmarks.models import LayersOption, write_llama
from enginebuild_api.hashing import files_digest
from enginebuild_api.protocol.job import JOB_NAME, Job
from enginebuild_api.protocol.workspace import ARTIFACTS, RUNS
from enginebuild_api.resources.build import API_VERSION, KIND
from enginebuild_builder.checkpoint.hf_folder import SINGLE_NAME
from enginebuild_builder.system.files import sha256_of
from enginebuild_builder.system.verify import find_problems, read_manifest

_SPEC = {
    "model": {"volume": {"claimName": "models"}},
    "output": "TensorRTCheckpoint",
    "parallelism": {"tensor": 2},
    "validation": {"skip": True},
}


def run(
    layers: LayersOption = 16,
    repeats: RepeatsOption = 5,
    tiny: TinyOption = False,
    folder: FolderOption = harness.DEFAULT_FOLDER,
    output: FormatOption = Format.TEXT,
) -> None:
    """Build a 3 GB Llama at TP2 from a volume, in a fresh workspace and unvalidated, beside cp."""
    with harness.scratch(folder) as work:
        source, workspace, build = write_llama(work / "source", layers, tiny=tiny), work / "workspace", work / "b.json"
        build.write_text(
            json.dumps({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "b"}, "spec": _SPEC})
        )
        options = [f"--filename={build}", f"--workspace={workspace}", f"--volume=models={source}"]
        ours = harness.writing(workspace, ["./dev", "exec", "enginebuild", "run", *options])
        results = harness.compare(
            {"enginebuild": ours, "cp": copying(source, work)}, repeats, lambda: _check(workspace)
        )
        settings = {"bytes": (source / SINGLE_NAME).stat().st_size, "tensor": 2, "repeats": repeats}
        details = {"lastStageSeconds": read_manifest(_artifact(workspace)).metrics.stage_seconds}
    targets = [
        time_target("Whole run, beside cp", results[1], 2),
        memory_target("Whole run, largest process", results[0], 512),
    ]
    Report(benchmark="run", settings=settings, results=results, targets=targets, details=details).show(output)


def _artifact(workspace: Path) -> Path:
    [artifact] = (workspace / ARTIFACTS).iterdir()
    return artifact


def _check(workspace: Path) -> None:
    [job_file] = (workspace / RUNS).glob(f"*/{JOB_NAME}")
    job, artifact = Job.model_validate_json(job_file.read_bytes()), _artifact(workspace)
    manifest = read_manifest(artifact)
    if problems := find_problems(artifact, manifest, sha256_of):
        raise RuntimeError(f"The artifact does not match its manifest: {problems}")
    source = {path.name: sha256_of(path) for path in Path(job.source_dir).iterdir()}
    if manifest.resolved.source_digest != files_digest(source):
        raise RuntimeError("The manifest's digest of the source is wrong.")
    check_shards(job, artifact)

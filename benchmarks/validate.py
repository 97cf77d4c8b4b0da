"""The validate stage beside a transformers script that runs the source and the artifact on the same tokens."""

import json
import shutil
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks import harness
from benchmarks.figures import Format, FormatOption, Report, time_target
from benchmarks.harness import FolderOption, RepeatsOption, Sample, TinyOption, Trial
from benchmarks.models import write_llama
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import EngineBuildSpec, Output
from enginebuild_builder.inputs.random_model import tokenizer_files
from enginebuild_builder.pipeline.driver import drive
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.prepare import prepare, prepare_validation
from enginebuild_builder.system.machine import usable_cores
from enginebuild_builder.system.mpirun import Launcher
from enginebuild_builder.workspace.run_folder import RunFolder
from enginebuild_builder.workspace.store import ArtifactEntry

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MODEL_FILES = ["config.json", "generation_config.json", "*.safetensors", "*token*.json", "vocab.json", "merges.txt"]
_OUTPUTS = (Output.TENSORRT_CHECKPOINT, Output.PYTORCH_CHECKPOINT)
_PEER = "transformers"
# We keep the source's logits in float16.
_TOLERANCE = 1e-5


def validate(
    repeats: RepeatsOption = 5,
    tiny: TinyOption = False,
    folder: FolderOption = harness.DEFAULT_FOLDER,
    output: FormatOption = Format.TEXT,
) -> None:
    """Validate SmolLM2-135M-Instruct as both kinds of checkpoint, beside transformers."""
    with harness.scratch(folder) as work:
        source = _tiny_model(work / "source") if tiny else _download(work / "source")
        jobs = {kind.value: _built(source, work / "workspace", kind) for kind in _OUTPUTS}
        trials: dict[str, Trial] = {name: partial(_ours, job) for name, job in jobs.items()}
        trials[_PEER] = _peer(jobs[Output.PYTORCH_CHECKPOINT], work / "task.json", work / "result.json")
        for trial in trials.values():
            trial()
        _check(jobs.values(), work / "result.json")
        samples = harness.rounds(trials, repeats)
    targets = [
        time_target(
            f"Validate a {name}, beside {_PEER}", harness.summarize({name: runs, _PEER: samples[_PEER]})[1], 1.2
        )
        for name, runs in samples.items()
        if name != _PEER
    ]
    settings = {"model": "tiny" if tiny else _MODEL, "threads": usable_cores(), "repeats": repeats}
    Report(benchmark="validate", settings=settings, results=harness.summarize(samples), targets=targets).show(output)


def _download(folder: Path) -> Path:
    cached = snapshot_download(_MODEL, allow_patterns=_MODEL_FILES, ignore_patterns=["*/*"])
    return Path(shutil.copytree(cached, folder))


def _tiny_model(folder: Path) -> Path:
    config = json.loads((write_llama(folder, 1, tiny=True) / "config.json").read_text())
    for name, content in tokenizer_files(config["vocab_size"]).items():
        (folder / name).write_text(json.dumps(content))
    return folder


def _built(source: Path, workspace: Path, output: Output) -> Job:
    """Builds the artifact, and gives a job that only validates it."""
    spec = EngineBuildSpec.model_validate({"model": {"volume": {"claimName": "model"}}, "output": output})
    request = partial(local_request, workspace=workspace, volumes={"model": source})
    report, job = prepare(request(spec.replace(validation=spec.validation.replace(skip=True))), lambda _: None)
    if not job or (report := drive(job, Launcher(1), lambda _: None)).failure:
        raise RuntimeError(": ".join(report.verdict()))
    return prepare_validation(request(spec), ArtifactEntry(job).folder, lambda _: None)


def _ours(job: Job) -> Sample:
    shutil.rmtree(job.references_dir, ignore_errors=True)
    return harness.timed([sys.executable, "-m", "benchmarks.convert_stage", job.path])


def _peer(job: Job, task_file: Path, result_file: Path) -> Trial:
    # These import PyTorch, which the list of benchmarks should not wait for.
    from enginebuild_builder.inputs.data.tokens import opening_tokens
    from enginebuild_builder.inputs.tokenizer import load_tokenizer
    from enginebuild_builder.validate.general_text import PASSAGES
    from enginebuild_builder.validate.prompts import DEFAULT_PROMPTS, make_request
    from enginebuild_builder.validate.tolerances import NEAR_TIE

    request = make_request(job, None)
    task = {
        "opening": opening_tokens(load_tokenizer(job), job.shape.vocab_size),
        "prompts": DEFAULT_PROMPTS,
        "passages": PASSAGES,
        "passageTokens": min(request.scored_positions, job.shape.max_positions - 1),
        "promptTokens": job.shape.max_positions - request.new_tokens,
        "newTokens": request.new_tokens,
        "scoredPositions": request.scored_positions,
        "nearTie": NEAR_TIE,
    }
    task_file.write_text(json.dumps(task))
    settings = [f"OMP_NUM_THREADS={usable_cores()}", "HF_HUB_OFFLINE=1"]
    script = [sys.executable, "-m", "benchmarks.transformers_validate"]
    return partial(harness.timed, ["env", *settings, *script, job.source_dir, job.artifact_dir, task_file, result_file])


def _check(jobs: Iterable[Job], result_file: Path) -> None:
    """Every check of ours passed, with the peer's figures and on the peer's text."""
    peer = json.loads(result_file.read_text())
    for job in jobs:
        validation = RunFolder(job.request).read_results("validate")[0].validation
        if not (validation and validation.details) or any(check.result != "Passed" for check in validation.checks):
            raise RuntimeError(f"The {job.spec.output} did not pass every check: {validation}")
        if [sample.output for sample in validation.details.samples] != peer["texts"]:
            raise RuntimeError(f"The {job.spec.output} generates other text than transformers.")
        figures = {check.name: check.value for check in validation.checks}
        for name, theirs in peer["figures"].items():
            if (ours := figures[name]) is None or abs(ours - theirs) > _TOLERANCE:
                raise RuntimeError(f"{name} of the {job.spec.output} is {ours}, and transformers gives {theirs}.")

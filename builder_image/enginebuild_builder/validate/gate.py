"""Runs every check on an artifact. All ranks call `validate`, and rank 0 gets the result."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from torch import Tensor

from enginebuild_api.job import Job, StageResult
from enginebuild_api.results import Check
from enginebuild_api.spec import Output
from enginebuild_builder.diffusion.gate import validate as validate_dit
from enginebuild_builder.runtime.checkpoint import ArtifactError, CheckpointConfig, read_config, read_shard, shard_name
from enginebuild_builder.runtime.decoder import activation_of
from enginebuild_builder.runtime.device import device_of
from enginebuild_builder.runtime.group import Group
from enginebuild_builder.runtime.reference import ReferenceRunner
from enginebuild_builder.runtime.runner import Runner
from enginebuild_builder.runtime.serving import serving_of
from enginebuild_builder.runtime.tensorrt_llm_runner import TensorRTLLMRunner
from enginebuild_builder.validate.config import arithmetic_problems, structure_problems
from enginebuild_builder.validate.output import check_output
from enginebuild_builder.validate.prompts import make_request
from enginebuild_builder.validate.tasks import Tasks
from enginebuild_builder.validate.verdicts import (
    CONFIG,
    FILES,
    GREEDY,
    KL,
    TOP1,
    WEIGHTS,
    at_most,
    conclude,
    not_run,
    without_problems,
)
from enginebuild_builder.validate.weights import map_source, worst_tensor

# An unquantized tensor equals the source's after the cast, so any error is a fault.
DEFAULT_MAX_WEIGHT_ERROR = 0.0

OpenRunner = Callable[[], Runner]


def validate(job: Job, world: Group, progress: Callable[[str], None]) -> StageResult:
    if job.spec.diffusion:
        return validate_dit(job, world, progress)
    gate = _Gate(job, world, progress)
    if config := gate.check_config():
        open_runner = gate.check_engine_files() if gate.is_engine else gate.check_shards(config)
        if open_runner:
            gate.check_output(open_runner)
    if world.rank != 0:
        return StageResult()
    result = conclude("tensorrt-llm" if gate.is_engine else "reference", gate.checks)
    return StageResult(validation=result, warnings=gate.warnings)


class _Gate:
    """Each step records its checks, and all ranks agree on whether the next can run."""

    def __init__(self, job: Job, world: Group, progress: Callable[[str], None]) -> None:
        self.is_engine = job.spec.output is Output.TENSORRT_ENGINE
        self.checks: list[Check] = []
        self.warnings: list[str] = []
        self._job, self._world, self._progress = job, world, progress
        self._folder = Path(job.artifact_dir)
        self._device = device_of(job, world)

    def check_config(self) -> CheckpointConfig | None:
        try:
            config = read_config(self._folder, "pretrained_config" if self.is_engine else None)
            if not self.is_engine:
                activation_of(config)
            fatal = structure_problems(config, self._job, self._world.size)
            problems = fatal + arithmetic_problems(config, self._job)
        except ArtifactError as error:
            fatal = problems = [str(error)]
        self.checks.append(without_problems(CONFIG, self._from_all_ranks(problems)))
        return None if self._from_all_ranks(fatal) else config

    def check_engine_files(self) -> OpenRunner | None:
        engine = self._folder / f"rank{self._world.rank}.engine"
        if not self._check_files([] if engine.is_file() and engine.stat().st_size else [f"{engine.name} is missing"]):
            return None
        self.checks.append(not_run(WEIGHTS, "an engine's weights cannot be read"))
        return partial(TensorRTLLMRunner, self._job, self._world.rank)

    def check_shards(self, config: CheckpointConfig) -> OpenRunner | None:
        try:
            shard, problems = read_shard(self._folder, config, self._world.rank), []
        except ArtifactError as error:
            shard, problems = {}, [str(error)]
        if not self._check_files(problems):
            return None
        self._check_weights(config, shard)
        window, serving = self._job.shape.sliding_window, serving_of(self._job)
        return partial(ReferenceRunner, config, shard, self._world, self._device, window, serving)

    def check_output(self, open_runner: OpenRunner) -> None:
        """The artifact runs first and is freed. The source then needs one pass, and never has to fit a GPU."""
        job, request, tokenizer, is_text = self._job, None, None, False
        if self._world.rank == 0:
            from enginebuild_builder.validate.source import SourceModel

            source = SourceModel(Path(job.source_dir), job.spec.model.trust_remote_code)
            try:
                tokenizer = source.tokenizer()
            except Exception as error:  # The tokenizer libraries raise bare Exceptions.
                tokenizer = None
                self.warnings.append(f"spec.model: the tokenizer cannot be loaded ({type(error).__name__}).")
            request, is_text = make_request(job, tokenizer)
            if job.spec.validation.prompts and not is_text:
                self.warnings.append("spec.validation.prompts: not used, as no tokenizer fits the model.")
        request = self._world.broadcast(request)
        tasks = Tasks(job, request, tokenizer if is_text else None)
        self._progress("Generating with the artifact")
        with closing(open_runner()) as runner:
            generations = runner.generate(request)
            tasks.run(runner, self._world, self._progress)
        if self._world.rank != 0:
            return
        if job.spec.weightless:
            self.checks += [not_run(name, "random weights have no source") for name in (KL, TOP1, GREEDY)]
        else:
            self._progress("Comparing with transformers")
            source_logits = partial(source.logits, device=self._device)
            decode = tokenizer.decode if is_text else lambda tokens: " ".join(map(str, tokens))
            self.checks += check_output(
                request, generations, source_logits, job.shape.vocab_size, job.spec.validation, decode
            )
        self.checks += tasks.judge(generations, partial(source.load, self._device), self._device)

    def _check_files(self, problems: list[str]) -> bool:
        problems = self._from_all_ranks(problems)
        self.checks.append(without_problems(FILES, problems))
        return not problems

    def _check_weights(self, config: CheckpointConfig, shard: dict[str, Tensor]) -> None:
        self._progress("Comparing weights with the source")
        job, rank, worst = self._job, self._world.rank, (0.0, "")
        if config.layout.place_of(rank).context == 0:
            error, name = worst_tensor(shard, map_source(Path(job.source_dir)), config, rank, job.shape.tied_embeddings)
            worst = error, f"{name} in {shard_name(config.layout, rank)}"
        error, where = max(self._world.collect(worst))
        most = job.spec.validation.max_weight_error
        most = DEFAULT_MAX_WEIGHT_ERROR if most is None else most
        self.checks.append(at_most(WEIGHTS, "relative error", error, most, where if error else ""))

    def _from_all_ranks(self, problems: list[str]) -> list[str]:
        return list(dict.fromkeys(problem for found in self._world.collect(problems) for problem in found))

"""Opens each kind of artifact, and checks all that can be checked without running it."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from enginebuild_api.errors import BuildError
from enginebuild_api.planning.stages import has_readable_checkpoint
from enginebuild_api.protocol.checks import CONFIG, FILES, WEIGHTS, not_run, noted, without_problems
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.spec import Output
from enginebuild_builder.checkpoint.engine_config import compare_with_request
from enginebuild_builder.checkpoint.expected import ArtifactError
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME, QUANT_CONFIG_NAME
from enginebuild_builder.checkpoint.source import TensorSource
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.quantized import StoredQuantization
from enginebuild_builder.modeling.reference import hf_files
from enginebuild_builder.modeling.reference.config import CheckpointConfig, read_config
from enginebuild_builder.modeling.reference.decoder import activation_of
from enginebuild_builder.modeling.reference.hf_experts import stacking_problems, with_experts_apart
from enginebuild_builder.modeling.reference.linear import is_large
from enginebuild_builder.modeling.reference.model import ReferenceRunner
from enginebuild_builder.modeling.reference.rank_files import read_shard, shard_name
from enginebuild_builder.modeling.runner import Generation, Request, Runner
from enginebuild_builder.modeling.serving import serving_of
from enginebuild_builder.modeling.tensorrt_llm_runner import TensorRTLLMRunner
from enginebuild_builder.validate import hf_config
from enginebuild_builder.validate.carried import carried_problems
from enginebuild_builder.validate.comparison import Comparison
from enginebuild_builder.validate.config import (
    arithmetic_problems,
    quantization_problems,
    rank_key_problems,
    structure_problems,
)
from enginebuild_builder.validate.findings import Findings, UnrunnableError
from enginebuild_builder.validate.hf_config import weight_file_names, weight_file_problems
from enginebuild_builder.validate.library_config import library_config_problems
from enginebuild_builder.validate.module_formats import format_problems
from enginebuild_builder.validate.pairing import CarriedPairing, HuggingFacePairing
from enginebuild_builder.validate.rank_pairing import native_inputs
from enginebuild_builder.validate.rotary_table import table_problems
from enginebuild_builder.validate.source_model import stored_source
from enginebuild_builder.validate.source_text import SourceText

if TYPE_CHECKING:
    from enginebuild_builder.modeling.transformers_runner import TransformersRunner
    from enginebuild_builder.validate.source_results import SourceResults

IN_CHECKPOINT = "in the engine's checkpoint"

OpenRunner = Callable[[], Runner]


class Inspection:
    def __init__(
        self,
        job: Job,
        world: Group,
        device: torch.device,
        progress: Callable[[str], None],
        text: SourceText | None = None,
    ) -> None:
        self.findings = Findings(world)
        # Whether the reference runtime's own layers run the artifact.
        self.native = not job.spec.is_engine
        # For an engine whose checkpoint the reference runtime can run.
        self.open_checkpoint: OpenRunner | None = None
        # On rank 0, for a checkpoint that transformers runs.
        self.emulated: TransformersRunner | None = None
        self._job, self._world, self._device, self._text = job, world, device, text
        self._comparison = Comparison(job, world, device, progress, lambda: self.source, self.findings)
        self._folder = Path(job.artifact_dir)

    @cached_property
    def source(self) -> "SourceResults":
        """A rank that does not use it is spared the import of transformers."""
        from enginebuild_builder.validate.source_results import SourceResults

        return SourceResults(self._job, self._device, self._text)

    def run(self) -> OpenRunner | None:
        """None for an artifact that cannot be run."""
        try:
            if self._job.spec.output is Output.PYTORCH_CHECKPOINT:
                return self._hugging_face()
            return self._engine() if self._job.spec.is_engine else self._rank_files()
        except UnrunnableError:
            return None

    def _rank_files(self) -> OpenRunner:
        config, shard = self._read_rank_files(self._folder)
        self._check_carried({CONFIG_NAME, *(shard_name(config.layout, rank) for rank in range(self._world.size))})
        self._comparison.of_shard(config, shard)
        return self._reference_runner(config, shard, self._job.shape.sliding_window)

    def _engine(self) -> OpenRunner:
        job, rank = self._job, self._world.rank
        if job.shape.family.native:
            self._rank_config(self._folder, "pretrained_config")
        else:
            with self.findings.step(CONFIG) as problems:
                problems += library_config_problems(job, self._world.size)
        with self.findings.step(CONFIG):
            try:
                compare_with_request(job)
            except (BuildError, KeyError) as error:
                raise ArtifactError(f"{CONFIG_NAME}: {error}") from None
        with self.findings.step(FILES):
            if not ((engine := self._folder / f"rank{rank}.engine").is_file() and engine.stat().st_size):
                raise ArtifactError(f"{engine.name} is missing")
        endings = (".engine", "_managed_weights.safetensors")
        self._check_carried({CONFIG_NAME, *(f"rank{each}{end}" for each in range(self._world.size) for end in endings)})
        if has_readable_checkpoint(job.spec, job.shape):
            self._engines_checkpoint()
        else:
            self.findings.checks.append(not_run(WEIGHTS, "an engine's weights cannot be read"))
        return partial(TensorRTLLMRunner, job, rank)

    def _engines_checkpoint(self) -> None:
        """It stays on the host: its weights may be wider than the engine's, and need not fit the GPU."""
        job, earlier = self._job, len(self.findings.checks)
        try:
            config, shard = self._read_rank_files(Path(job.checkpoint_dir))
            self._comparison.of_shard(config, shard)
        finally:
            self.findings.checks[earlier:] = noted(self.findings.checks[earlier:], IN_CHECKPOINT)
        if job.spec.model.config is None:
            self.open_checkpoint = partial(
                ReferenceRunner, config, shard, self._world, self._device, job.shape.sliding_window, streamed=True
            )

    def _read_rank_files(self, folder: Path) -> tuple[CheckpointConfig, dict[str, Tensor]]:
        config = self._rank_config(folder, None)
        with self.findings.step(FILES) as problems:
            shard = read_shard(folder, config, self._world.rank)
            problems += table_problems(folder, config, self._job.shape, self._world.rank)
        return config, shard

    def _check_carried(self, written: set[str]) -> None:
        """All but the files that hold the weights and describe them. Only rank 0's checks count."""
        if self._world.rank == 0:
            from enginebuild_builder.validate.tokenizer_check import check_tokenizer

            self.findings.checks.append(without_problems(FILES, list(carried_problems(self._job, written))))
            self.findings.checks.append(check_tokenizer(self._job, self.source.tokenizer))

    def _hugging_face(self) -> OpenRunner:
        job, world = self._job, self._world
        is_carried = bool(job.shape.quantized_with) and not job.spec.quantization.enabled
        self.native = hf_config.has_reference_runtime(job.shape) and not is_carried
        with self.findings.step(CONFIG) as problems:
            shape, quantization = hf_config.read_hf_shape(self._folder), StoredQuantization()
            if not is_carried:
                quantization = hf_files.read_quantization(self._folder)
            problems += quantization_problems(quantization, job) or hf_config.hf_config_problems(self._folder, job)
            config = None
            if self.native and hf_config.has_reference_runtime(shape):
                config = hf_config.runtime_config(shape, quantization, job)
            if problems and (not config or structure_problems(config, job, world.size)):
                raise ArtifactError(problems[0])
        with self.findings.step(FILES) as problems:
            stored, mapped = hf_files.open_files(self._folder)
            tensors = mapped if is_carried else with_experts_apart(mapped)
            problems += format_problems(tensors, quantization, job)
            problems += weight_file_problems(self._folder, stored)
            if job.spec.quantization.enabled:
                problems += stacking_problems(stored, job.shape.family.stacked_experts)
            if config is None:
                if not is_carried:
                    hf_files.require_scales(tensors, quantization, bool(job.shape.latent_kv_size))
                open_runner = self._transformers_runner(tensors, quantization)
            else:
                hf_files.require_native_specs(tensors, config, job.shape.tied_embeddings)
                shard = hf_files.slice_shard(tensors, config, world.rank, job.shape.tied_embeddings)
                open_runner = self._reference_runner(
                    hf_files.shard_config(config, world.rank), shard, shape.sliding_window, streamed=is_large(shard)
                )
        described = {CONFIG_NAME, QUANT_CONFIG_NAME} if hf_config.declares_formats(self._folder, job) else {CONFIG_NAME}
        self._check_carried(described | weight_file_names(self._folder, stored))
        turn = slice(world.rank, None, world.size)
        if is_carried:
            self._comparison.of(CarriedPairing(tensors, TensorSource(Path(job.source_dir)).mapped, turn))
            return open_runner
        sites = native_inputs(job.shape.layers)
        if not self.native and quantization.quant_algo:
            sites = world.broadcast(self.source.sites() if world.rank == 0 else None)
        smoothed = job.spec.uses_gptq and not job.spec.served_lora
        self._comparison.against(
            stored_source(job, self._device, getattr(torch, job.dtype)),
            lambda source: HuggingFacePairing(tensors, source, quantization, sites, turn, smoothed),
        )
        return open_runner

    def _reference_runner(
        self, config: CheckpointConfig, shard: dict[str, Tensor], window: int | None, streamed: bool = False
    ) -> OpenRunner:
        return partial(
            ReferenceRunner, config, shard, self._world, self._device, window, serving_of(self._job), streamed
        )

    def _transformers_runner(self, tensors: dict[str, Tensor], quantization: StoredQuantization) -> OpenRunner:
        """The model is set up at once, so that tensors which do not fit it fail the files check."""
        if self._world.rank:
            return _IdleRunner
        from enginebuild_builder.modeling.emulation import emulated
        from enginebuild_builder.modeling.transformers_runner import TransformersRunner

        job, adapters = self._job, serving_of(self._job).adapters
        model = partial(emulated, job, tensors, quantization, self._device)
        narrow = TransformersRunner(model(torch.float16), job.shape, adapters) if job.dtype == "float16" else None
        self.emulated = runner = TransformersRunner(model(torch.float32), job.shape, adapters, narrow)
        return lambda: runner

    def _rank_config(self, folder: Path, section: str | None) -> CheckpointConfig:
        """In an engine's `section`, TensorRT-LLM has added keys of its own."""
        with self.findings.step(CONFIG) as problems:
            config = read_config(folder, section)
            if not section:
                activation_of(config)
            fatal = structure_problems(config, self._job, self._world.size)
            problems += fatal + arithmetic_problems(config, self._job)
            problems += quantization_problems(config.quantization, self._job)
            if fatal:
                raise ArtifactError(fatal[0])
            if not (section or problems):
                problems += rank_key_problems(folder, self._job)
        return config


class _IdleRunner:
    """The runner of a rank that has no part in running the artifact."""

    def generate(self, request: Request) -> list[Generation]:
        return []

    def close(self) -> None:
        pass

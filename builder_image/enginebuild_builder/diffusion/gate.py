"""Validates a DiT. All ranks sample, and rank 0 compares what they gave with the source."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from enginebuild_api.protocol.checks import CONFIG, FILES, WEIGHTS, at_most, not_run, without_problems
from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_api.protocol.manifest import SAMPLE_NAME, VAE_ONNX_NAME, VAE_PLAN_NAME
from enginebuild_api.resources.results import Check, ValidationResult
from enginebuild_api.resources.spec import VAE
from enginebuild_api.resources.spec.diffusion import Images
from enginebuild_builder.checkpoint.expected import stray_files
from enginebuild_builder.checkpoint.hf_folder import CONFIG_NAME
from enginebuild_builder.checkpoint.rank_layout import shard_name
from enginebuild_builder.diffusion.artifact import config_problems, onnx_problems, read_shard, worst_tensor
from enginebuild_builder.diffusion.checkpoint import checkpoint_config
from enginebuild_builder.diffusion.engines import Engine, EngineDiT
from enginebuild_builder.diffusion.images import IMAGE, check_images, write_grid
from enginebuild_builder.diffusion.network import ReferenceDiT
from enginebuild_builder.diffusion.sampler import Denoiser, Step, sample
from enginebuild_builder.diffusion.source import load_source
from enginebuild_builder.diffusion.tensors import is_fp8
from enginebuild_builder.diffusion.vae import INPUT, LATENT_SCALE, VaeDecoder, run_onnx
from enginebuild_builder.modeling.codecs import relative_error
from enginebuild_builder.modeling.device import device_of
from enginebuild_builder.modeling.group import Group

RANKS, PREDICTION, DECODER = "ranks-agree", "prediction", "vae-decoder"
_CHECKS = (CONFIG, FILES, WEIGHTS, RANKS, PREDICTION, DECODER, IMAGE)

_MAX_ERROR = {"fp8": 0.3, "bfloat16": 0.15, "float16": 0.03, "float32": 0.03}
# Half of the step between two FP8 numbers, so rounding alone never exceeds it.
_MAX_FP8_WEIGHT_ERROR = 1 / 16
_MAX_RANK_DIFFERENCE = 0.01
_MAX_DECODER_ERROR = 0.05
# A golden retriever and an otter, in ImageNet.
_DEFAULT_LABELS = (207, 360)
_COMPARED_STEPS = 5
# The evaluator keeps every intermediate value: 5 GiB for a whole image of 256 px. A crop uses every weight too.
_ONNX_LATENT_SIZE = 8


def validate(job: Job, world: Group, progress: Callable[[str], None]) -> StageResult:
    gate = _Gate(job, world, progress)
    steps = gate.sample()
    if world.rank != 0:
        return StageResult()
    images = gate.compare(steps) if steps else None
    found = {check.name: check for check in gate.checks}
    checks = [found.get(name) or not_run(name, "the artifact cannot be run") for name in _CHECKS]
    passed = images is not None and all(check.result != "Failed" for check in checks)
    path = Path(job.artifact_dir, SAMPLE_NAME)
    # Validating a stored artifact again may add a file, but must change none.
    if images is not None and passed and not (job.read_only or path.exists()):
        write_grid(images, path)
    runtime = "tensorrt-llm" if job.spec.is_engine else "reference"
    result = ValidationResult(result="Passed" if passed else "Failed", runtime=runtime, checks=checks)
    return StageResult(validation=result)


class _Gate:
    def __init__(self, job: Job, world: Group, progress: Callable[[str], None]) -> None:
        assert job.spec.diffusion
        self.checks: list[Check] = []
        self._job, self._world, self._progress = job, world, progress
        self._model, self._settings = job.spec.diffusion, job.spec.validation.images or Images()
        self._folder, self._fp8 = Path(job.artifact_dir), job.spec.quantization.format == "fp8"
        self._device = device_of(job, world)

    def sample(self) -> list[Step]:
        """Some of the steps, with the first and the last. All ranks agree on whether there are any."""
        job, settings = self._job, self._settings
        problems = config_problems(self._folder, checkpoint_config(job.spec, job.dtype), job.spec.is_engine)
        if not self._without_problems(CONFIG, problems):
            return []
        denoise = self._open_engine() if job.spec.is_engine else self._open_shard()
        if denoise is None:
            return []
        self._progress(f"Sampling with the artifact, in {settings.steps} steps")
        defaults = _DEFAULT_LABELS[: job.spec.limits.max_batch_size]
        labels = settings.labels or [label % self._model.classes for label in defaults]
        kept = {(settings.steps - 1) * index // (_COMPARED_STEPS - 1) for index in range(_COMPARED_STEPS)}
        sampled = sample(denoise, self._model, labels, settings.steps, settings.seed)
        steps = [step for index, step in enumerate(sampled) if index in kept]
        # Only at the first step are the ranks' inputs certain to be equal.
        first = self._world.collect(steps[0].prediction)
        difference = max(relative_error(prediction, first[0]) for prediction in first)
        if self._world.size > 1:
            self.checks.append(at_most(RANKS, "relative difference", difference, _MAX_RANK_DIFFERENCE))
        else:
            self.checks.append(not_run(RANKS, "there is one rank"))
        return steps

    def compare(self, steps: list[Step]) -> Tensor:
        """The source gets the artifact's own inputs, so that errors do not compound. Returns the images."""
        self._progress("Comparing with the source")
        source = ReferenceDiT(self._model, load_source(self._job), self._device)
        error, timestep = max(
            (relative_error(step.prediction, source(*step.inputs)), int(step.inputs[1][0])) for step in steps
        )
        most = self._settings.max_error
        most = _MAX_ERROR["fp8" if self._fp8 else self._job.dtype] if most is None else most
        self.checks.append(at_most(PREDICTION, "relative error", error, most, f"at timestep {timestep}"))
        images = self._decode(steps[-1].latents / LATENT_SCALE)
        self.checks.append(check_images(images))
        return images

    def _decode(self, latents: Tensor) -> Tensor:
        self._progress("Decoding the images")
        decoder = VaeDecoder(Path(self._job.inputs[VAE].folder)).to(self._device)
        expected = torch.cat([decoder(latent.to(self._device)).cpu() for latent in latents.split(1)])
        if self._job.spec.is_engine:
            torch.cuda.empty_cache()
            plan = Engine(self._folder / VAE_PLAN_NAME, self._device)
            images = torch.cat([plan.run({INPUT: batch}) for batch in latents.split(self._model.vae_batch_size)])
            error = relative_error(images, expected)
        else:
            images, crop = expected, latents[:1, :, :_ONNX_LATENT_SIZE, :_ONNX_LATENT_SIZE]
            found = run_onnx(self._folder / VAE_ONNX_NAME, crop)
            error = relative_error(found, decoder(crop.to(self._device)).cpu())
        self.checks.append(at_most(DECODER, "relative error", error, _MAX_DECODER_ERROR))
        return images

    def _open_engine(self) -> Denoiser | None:
        paths = self._folder / f"rank{self._world.rank}.engine", self._folder / VAE_PLAN_NAME
        missing = [f"{path.name} is missing" for path in paths if not path.is_file() or not path.stat().st_size]
        engines = {f"rank{rank}.engine" for rank in range(self._world.size)}
        if not self._without_problems(FILES, missing + self._stray({*engines, VAE_PLAN_NAME})):
            return None
        self.checks.append(not_run(WEIGHTS, "an engine's weights cannot be read"))
        return EngineDiT(self._folder, self._job.spec, self._world.rank, self._device)

    def _open_shard(self) -> Denoiser | None:
        job, world, layout = self._job, self._world, self._job.spec.parallelism.layout
        index = layout.shard_of(world.rank)
        shard, problems = read_shard(self._folder / shard_name(index), self._model, job.dtype, self._fp8, layout.tensor)
        problems += self._stray({*map(shard_name, range(layout.shards)), VAE_ONNX_NAME})
        if not self._without_problems(FILES, problems + onnx_problems(self._folder / VAE_ONNX_NAME)):
            return None
        source = load_source(job)
        error, name = worst_tensor(shard, source, self._model, layout.tensor, index)
        error, where = max(world.collect((error, f"{name} in {shard_name(index)}")))
        most = job.spec.validation.max_weight_error
        most = _MAX_FP8_WEIGHT_ERROR * (self._fp8 and not is_fp8(source)) if most is None else most
        self.checks.append(at_most(WEIGHTS, "relative error", error, most, where if error else ""))
        # Preflight allows only one kind of parallelism, so its group is the world.
        groups = (None, world) if layout.context > 1 else (world, None)
        return ReferenceDiT(self._model, shard, self._device, *groups, dtype=getattr(torch, job.dtype))

    def _stray(self, written: set[str]) -> list[str]:
        return list(stray_files(self._folder, {CONFIG_NAME, SAMPLE_NAME, *written}))

    def _without_problems(self, name: str, problems: list[str]) -> bool:
        problems = list(dict.fromkeys(problem for found in self._world.collect(problems) for problem in found))
        self.checks.append(without_problems(name, problems))
        return not problems

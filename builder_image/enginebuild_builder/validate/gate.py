"""Runs every check on an artifact. All ranks call `validate`, and rank 0 gets the result."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from enginebuild_api.job import Job, StageResult
from enginebuild_api.results import Check
from enginebuild_api.spec import Output
from enginebuild_builder.diffusion.gate import validate as validate_dit
from enginebuild_builder.runtime.device import device_of
from enginebuild_builder.runtime.group import Group
from enginebuild_builder.runtime.linear import has_fp8_products
from enginebuild_builder.runtime.runner import Generation
from enginebuild_builder.validate.artifact import Inspection, OpenRunner
from enginebuild_builder.validate.details import sample_outputs
from enginebuild_builder.validate.output import check_output, check_rows
from enginebuild_builder.validate.prompts import evaluation_requests, make_request
from enginebuild_builder.validate.tasks import Tasks
from enginebuild_builder.validate.tolerances import tolerances_of
from enginebuild_builder.validate.verdicts import FINITE, GREEDY, KL, TOP1, conclude, not_run, noted


def validate(job: Job, world: Group, progress: Callable[[str], None]) -> StageResult:
    if job.spec.diffusion:
        return validate_dit(job, world, progress)
    device = device_of(job, world)
    inspection = Inspection(job, world, device, progress)
    open_runner = inspection.run()
    checks = inspection.checks + (_check_output(job, world, inspection, open_runner, progress) if open_runner else [])
    if world.rank != 0:
        return StageResult()
    is_engine = job.spec.output is Output.TENSORRT_ENGINE
    if not is_engine:
        checks = noted(checks, (KL, FINITE), _arithmetic(job, inspection.native, has_fp8_products(device)))
    result = conclude("tensorrt-llm" if is_engine else "reference", checks)
    return StageResult(validation=result.replace(details=inspection.details), warnings=inspection.warnings)


def _check_output(
    job: Job, world: Group, inspection: Inspection, open_runner: OpenRunner, progress: Callable[[str], None]
) -> list[Check]:
    """The artifact runs first and is freed. The source then runs a module at a time, and never has to fit a GPU."""
    requests, tokenizer, random_weights = None, None, job.spec.model.config is not None
    if world.rank == 0:
        request, is_text = make_request(job, inspection.source.tokenizer)
        tokenizer = inspection.source.tokenizer if is_text else None
        if job.spec.validation.prompts and not is_text:
            inspection.warnings.append("spec.validation.prompts: not used, as no tokenizer fits the model.")
        scores_rows = job.spec.output is not Output.TENSORRT_ENGINE and not random_weights
        requests = request, evaluation_requests(job, tokenizer) if scores_rows else []
    request, row_requests = world.broadcast(requests)
    tasks = Tasks(job, request, tokenizer)
    progress("Generating with the artifact")
    with closing(open_runner()) as runner:
        generations = runner.generate(request)
        scored = [each for rows in row_requests for each in runner.generate(rows)]
        tasks.run(runner, world, progress)
    if world.rank != 0:
        return []
    decode = tokenizer.decode if tokenizer else lambda tokens: " ".join(map(str, tokens))
    inspection.details = inspection.details.replace(samples=sample_outputs(request, generations, decode))
    source = inspection.source
    task_checks = tasks.judge(generations, partial(source.model.load, source.device), source.device)
    if random_weights:
        # Their layers amplify any rounding, so no bound on the logits tells a good build from a bad one.
        return [*(not_run(name, "the weights are random") for name in (KL, TOP1, GREEDY)), *task_checks]
    progress("Comparing with transformers")
    if scored:
        generations = [Generation(generation.tokens) for generation in generations]
    tolerances = tolerances_of(job.spec)
    checks = check_output(request, generations, source.logits, job.shape.vocab_size, tolerances, decode)
    if scored:
        rows = [row for each in row_requests for row in each.prompts]
        checks = [checks[-1], *check_rows(rows, scored, source.logits, tolerances)]
    return checks + task_checks


def _arithmetic(job: Job, native: bool, fp8_products: bool) -> str:
    """How the checkpoint was run, where there is more than one way."""
    quantization = job.spec.quantization
    if not native:
        return "run by transformers" + ", with quantization emulated" * quantization.enabled
    if fp8_products and quantization.format == "fp8":
        return "with the GPU's FP8 matrix products"
    return "with quantization emulated" * quantization.enabled

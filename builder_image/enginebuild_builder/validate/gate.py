"""Runs every check on an artifact. All ranks call `validate`, and rank 0 gets the result."""

from collections.abc import Callable
from contextlib import closing

import torch

from enginebuild_api.protocol.checks import (
    COSINE,
    FINITE,
    GENERAL_KL,
    GENERAL_PERPLEXITY,
    GREEDY,
    KL,
    OVERFLOW,
    SCORES,
    TOP1,
    WEIGHTS,
    at_most,
    conclude,
    not_run,
    noted,
)
from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_api.resources.results import Check
from enginebuild_builder.modeling.device import device_of
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.reference.linear import has_fp8_products
from enginebuild_builder.modeling.runner import Generation, Runner
from enginebuild_builder.validate.artifact import IN_CHECKPOINT, Inspection, OpenRunner
from enginebuild_builder.validate.details import sample_outputs
from enginebuild_builder.validate.images import Answers, answer_logits, check_images, image_prompts
from enginebuild_builder.validate.output import check_general_text, check_output, check_routing, check_rows
from enginebuild_builder.validate.overflow import OverflowWatch
from enginebuild_builder.validate.prompts import Texts, make_texts, scoring_request
from enginebuild_builder.validate.tasks import Tasks
from enginebuild_builder.validate.tasks.oracle import Oracle
from enginebuild_builder.validate.tolerances import FEW_TOKENS_ALLOWANCE, tolerances_of
from enginebuild_builder.validate.vectors import check_vectors, texts_of, vectors

Progress = Callable[[str], None]


def validate(job: Job, world: Group, progress: Progress) -> StageResult:
    device = device_of(job, world)
    inspection = Inspection(job, world, device, progress)
    open_runner, checks = inspection.run(), inspection.checks
    torch.cuda.empty_cache()
    if open_runner and job.shape.task == "generate":
        checks = checks + _check_output(job, world, inspection, open_runner, progress)
    elif open_runner and world.rank == 0:
        checks = checks + _check_vectors(job, inspection, open_runner, progress)
    if world.rank != 0:
        return StageResult()
    if not job.spec.is_engine:
        arithmetic = _arithmetic(job, inspection.native, has_fp8_products(device))
        checks = noted(checks, arithmetic, only=(KL, FINITE, SCORES, COSINE))
    if method := job.shape.quantized_with:
        checks = noted(checks, f"the reference is itself quantized ({method})", only=(WEIGHTS, KL, SCORES, COSINE))
    result = conclude("tensorrt-llm" if job.spec.is_engine else "reference", checks)
    return StageResult(validation=result.replace(details=inspection.details))


def _check_output(
    job: Job, world: Group, inspection: Inspection, open_runner: OpenRunner, progress: Progress
) -> list[Check]:
    """The artifact runs first and is freed. The source then runs a layer at a time, and never has to fit a GPU."""
    tokenizer = inspection.source.tokenizer if world.rank == 0 else None
    texts = world.broadcast(make_texts(job, tokenizer) if world.rank == 0 else None)
    tasks, watch, scored = Tasks(job, texts.greedy, tokenizer), OverflowWatch(), None
    images = image_prompts(job) if world.rank == 0 else []
    answers: Answers = []
    if inspection.open_checkpoint:
        progress("Scoring the engine's checkpoint")
        with closing(watch.around(inspection.open_checkpoint())) as runner:
            scored = _score(runner, texts)
    progress("Generating with the artifact")
    with closing(watch.around(open_runner())) as runner:
        generations = runner.generate(texts.greedy)
        if not job.spec.is_engine:
            progress("Scoring the artifact")
            scored = _score(runner, texts)
        tasks.run(runner, world, progress)
        if inspection.emulated and images and isinstance(images, list):
            progress("Showing images to the artifact")
            answers = answer_logits(inspection.emulated.model, images)
    if world.rank != 0:
        return []
    decode = (lambda tokens: " ".join(map(str, tokens))) if tokenizer is None else tokenizer.decode
    inspection.details = inspection.details.replace(samples=sample_outputs(texts.greedy, generations, decode))
    source, tolerances = inspection.source, tolerances_of(job.spec)
    progress("Comparing with transformers")
    task_checks = tasks.judge(generations, Oracle(lambda: source.runner))
    if job.spec.model.config is not None:
        # Their layers amplify any rounding, so no bound on the logits tells a good build from a bad one.
        return [*(not_run(name, "the weights are random") for name in (KL, TOP1, GREEDY)), *task_checks]
    unscored = [not_run(name, "only TensorRT-LLM can run its checkpoint") for name in (GENERAL_KL, GENERAL_PERPLEXITY)]
    checks = _check_scores(job, inspection, texts, scored) if scored else unscored
    # Where rows give the figures, the prompts' few tokens only must not be far off.
    if has_rows := bool(scored and texts.evaluation):
        tolerances = tolerances._replace(max_kl_divergence=FEW_TOKENS_ALLOWANCE * tolerances.max_kl_divergence)
    on_prompts = check_output(texts.greedy, generations, source.logits, job.shape.vocab_size, tolerances, decode)
    checks += [check for check in on_prompts if not (has_rows and check.name == TOP1)]
    if isinstance(images, Check):
        checks.append(images)
    elif images:
        checks.append(check_images(job, answer_logits(source.runner.model, images), answers))
    return checks + [watch.check()] * (job.dtype == "float16") + task_checks


def _score(runner: Runner, texts: Texts) -> list[Generation]:
    rows = texts.evaluation + texts.general
    return runner.generate(scoring_request(rows)) if rows else []


def _check_scores(job: Job, inspection: Inspection, texts: Texts, scored: list[Generation]) -> list[Check]:
    rows, first, tolerances = texts.evaluation + texts.general, len(texts.evaluation), tolerances_of(job.spec)
    expected, routing = inspection.source.scored(rows, list(map(len, rows)))
    found = [each.logits for each in scored if each.logits is not None]
    checks = check_rows(texts.evaluation, expected[:first], found[:first], tolerances) if first else []
    checks += check_general_text(texts.general, expected[first:], found[first:], tolerances)
    if job.shape.experts:
        checks.append(check_routing(routing, [each.routing for each in scored], tolerances))
    return noted(checks, IN_CHECKPOINT) if inspection.open_checkpoint else checks


def _check_vectors(job: Job, inspection: Inspection, open_runner: OpenRunner, progress: Progress) -> list[Check]:
    asked = make_texts(job, inspection.source.tokenizer)
    texts = texts_of([*map(list, asked.greedy.prompts), *asked.evaluation, *asked.general])
    checks = [not_run(name, "the model writes no text") for name in (KL, TOP1, GREEDY)]
    progress("Scoring the artifact")
    with closing(open_runner()):
        assert inspection.emulated
        found = vectors(inspection.emulated.model, job.shape.task, texts)
        if narrow := inspection.emulated.narrow:
            broken = (~vectors(narrow.model, job.shape.task, texts).isfinite()).flatten(1).any(1)
            checks.append(at_most(OVERFLOW, "overflowing texts", int(broken.sum()), 0))
    progress("Comparing with transformers")
    return checks + check_vectors(job, vectors(inspection.source.runner.model, job.shape.task, texts), found)


def _arithmetic(job: Job, native: bool, fp8_products: bool) -> str:
    """How the checkpoint was run, where there is more than one way."""
    quantization = job.spec.quantization
    if not native:
        return "run by transformers" + ", with quantization emulated" * quantization.enabled
    if fp8_products and quantization.format == "fp8":
        return "with the GPU's FP8 matrix products"
    return "with quantization emulated" * quantization.enabled

"""Runs every check on an artifact. All ranks call `validate`, and rank 0 gets the result."""

from collections.abc import Callable
from contextlib import closing

import torch

from enginebuild_api.protocol.checks import (
    CHOICE_ACCURACY,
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
from enginebuild_api.protocol.perplexities import check_own
from enginebuild_api.resources.results import Check, Perplexity
from enginebuild_builder.modeling.device import device_of, warming_up
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.reference.linear import has_fp8_products
from enginebuild_builder.modeling.runner import Runner, Scorer
from enginebuild_builder.validate.artifact import IN_CHECKPOINT, Inspection, OpenRunner
from enginebuild_builder.validate.details import sample_outputs
from enginebuild_builder.validate.images import Answers, answer_logits, check_images, image_prompts
from enginebuild_builder.validate.output import check_output
from enginebuild_builder.validate.overflow import OverflowWatch
from enginebuild_builder.validate.perplexities import measure
from enginebuild_builder.validate.prompts import Texts, make_texts
from enginebuild_builder.validate.row_checks import check_general_text, check_routing, check_rows
from enginebuild_builder.validate.row_scores import RowScores, RowSums
from enginebuild_builder.validate.source_text import SourceText
from enginebuild_builder.validate.tasks import Tasks
from enginebuild_builder.validate.tasks.oracle import Oracle
from enginebuild_builder.validate.tasks.quiz import Quiz
from enginebuild_builder.validate.tolerances import FEW_TOKENS_ALLOWANCE, tolerances_of
from enginebuild_builder.validate.vectors import check_vectors, texts_of, vectors

Progress = Callable[[str], None]


def validate(job: Job, world: Group, progress: Progress, text: SourceText | None = None) -> StageResult:
    device = device_of(job, world)
    inspection = Inspection(job, world, device, progress, text)
    with warming_up(device, getattr(torch, job.dtype)):
        open_runner, checks = inspection.run(), inspection.findings.checks
    torch.cuda.empty_cache()
    perplexities: list[Perplexity] = []
    if open_runner and job.shape.task == "generate":
        of_output, perplexities = _check_output(job, world, inspection, open_runner, progress)
        checks = checks + of_output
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
    # Only an artifact that passed is ever compared with.
    kept = perplexities if perplexities and result.result == "Passed" else None
    return StageResult(validation=result.replace(details=inspection.findings.details, perplexities=kept))


def _check_output(
    job: Job, world: Group, inspection: Inspection, open_runner: OpenRunner, progress: Progress
) -> tuple[list[Check], list[Perplexity]]:
    """The source runs a layer at a time, before the artifact and after it. Only its head is held meanwhile."""
    tokenizer = inspection.source.tokenizer if world.rank == 0 else None
    texts = world.broadcast(make_texts(job, tokenizer) if world.rank == 0 else None)
    tasks, watch, scored = Tasks(job, texts.greedy, tokenizer), OverflowWatch(), list[RowSums]()
    questions = job.spec.validation.questions
    quiz = Quiz(job, questions, tokenizer, world) if questions else None
    images = image_prompts(job) if world.rank == 0 else []
    answers: Answers = []
    scores = _with_source_read(job, world, inspection, texts, progress)
    if inspection.open_checkpoint:
        progress("Scoring the engine's checkpoint")
        with closing(inspection.open_checkpoint()) as checkpoint:
            scored = _score(checkpoint, scores, quiz, watch)
    progress("Generating with the artifact")
    artifact = open_runner()
    with closing(watch.around(artifact)) as runner:
        generations = runner.generate(texts.greedy)
        if not job.spec.is_engine:
            progress("Scoring the artifact")
            scored = _score(artifact, scores, quiz, watch)
        if quiz:
            progress("Answering the questions")
            quiz.finish(runner, chooses=job.spec.is_engine and not inspection.open_checkpoint)
        tasks.run(runner, world, progress)
        if inspection.emulated and images and isinstance(images, list):
            progress("Showing images to the artifact")
            answers = answer_logits(inspection.emulated.model, images)
    if world.rank != 0:
        return [], []
    decode = (lambda tokens: " ".join(map(str, tokens))) if tokenizer is None else tokenizer.decode
    inspection.findings.details = inspection.findings.details.replace(
        samples=sample_outputs(texts.greedy, generations, decode)
    )
    source, tolerances = inspection.source, tolerances_of(job.spec)
    progress("Comparing with transformers")
    task_checks = tasks.judge(generations, Oracle(lambda: source.runner))
    if job.spec.model.config is not None:
        # Their layers amplify any rounding, so no bound on the logits tells a good build from a bad one.
        return [*(not_run(name, "the weights are random") for name in (KL, TOP1, GREEDY)), *task_checks], []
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
    checks += _check_answers(quiz, inspection, progress) if quiz else []
    found = measure(job, source, texts, [row.loss for row in scored])
    return checks + check_own(job.spec, found) + [watch.check()] * (job.dtype == "float16") + task_checks, found


def _with_source_read(job: Job, world: Group, inspection: Inspection, texts: Texts, progress: Progress) -> RowScores:
    rows = texts.evaluation + texts.general if inspection.open_checkpoint or not job.spec.is_engine else []
    scores = RowScores(rows)
    if rows and world.rank == 0:
        progress("Scoring the source")
        scores.read_source(inspection.source)
    # On a GPU that ranks share, none may load the artifact before this.
    world.collect(None)
    return scores


def _score(runner: Runner, scores: RowScores, quiz: Quiz | None, watch: OverflowWatch) -> list[RowSums]:
    """A rank that has no part in running the checkpoint has no scorer."""
    if not isinstance(runner, Scorer):
        return []
    sums = scores.score(runner, watch.count)
    if quiz:
        quiz.choose(runner)
    return sums


def _check_scores(job: Job, inspection: Inspection, texts: Texts, scored: list[RowSums]) -> list[Check]:
    first, tolerances = len(texts.evaluation), tolerances_of(job.spec)
    checks = check_rows(scored[:first], job.spec.validation.tokens, tolerances) if first else []
    checks += check_general_text(scored[first:], tolerances)
    if job.shape.experts:
        checks.append(check_routing(scored, tolerances))
    return noted(checks, IN_CHECKPOINT) if inspection.open_checkpoint else checks


def _check_answers(quiz: Quiz, inspection: Inspection, progress: Progress) -> list[Check]:
    progress("Putting the questions to the source")
    judged = quiz.judge(inspection.source)
    inspection.findings.details = inspection.findings.details.replace(accuracy=[figures for _, figures in judged])
    checks = [check for check, _ in judged]
    return noted(checks, IN_CHECKPOINT, only=(CHOICE_ACCURACY,)) if inspection.open_checkpoint else checks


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

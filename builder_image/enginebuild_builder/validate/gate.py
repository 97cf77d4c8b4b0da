"""Runs every check on an artifact. All ranks call `validate`, and rank 0 gets the result."""

from collections.abc import Callable
from contextlib import closing

from torch import Tensor

from enginebuild_api.protocol.checks import (
    FINITE,
    GENERAL_KL,
    GENERAL_PERPLEXITY,
    GREEDY,
    KL,
    TOP1,
    conclude,
    not_run,
    noted,
)
from enginebuild_api.protocol.job import Job, StageResult
from enginebuild_api.resources.results import Check
from enginebuild_builder.modeling.device import device_of
from enginebuild_builder.modeling.group import Group
from enginebuild_builder.modeling.reference.linear import has_fp8_products
from enginebuild_builder.modeling.runner import Runner
from enginebuild_builder.validate.artifact import IN_CHECKPOINT, Inspection, OpenRunner
from enginebuild_builder.validate.details import sample_outputs
from enginebuild_builder.validate.output import check_general_text, check_output, check_rows, compact
from enginebuild_builder.validate.overflow import OverflowWatch
from enginebuild_builder.validate.prompts import Rows, Texts, make_texts, scoring_requests
from enginebuild_builder.validate.tasks import Tasks
from enginebuild_builder.validate.tolerances import FEW_TOKENS_ALLOWANCE, tolerances_of


def validate(job: Job, world: Group, progress: Callable[[str], None]) -> StageResult:
    device = device_of(job, world)
    inspection = Inspection(job, world, device, progress)
    open_runner = inspection.run()
    checks = inspection.checks + (_check_output(job, world, inspection, open_runner, progress) if open_runner else [])
    if world.rank != 0:
        return StageResult()
    if not job.spec.is_engine:
        checks = noted(checks, _arithmetic(job, inspection.native, has_fp8_products(device)), only=(KL, FINITE))
    result = conclude("tensorrt-llm" if job.spec.is_engine else "reference", checks)
    return StageResult(validation=result.replace(details=inspection.details))


def _check_output(
    job: Job, world: Group, inspection: Inspection, open_runner: OpenRunner, progress: Callable[[str], None]
) -> list[Check]:
    """The artifact runs first and is freed. The source then runs a module at a time, and never has to fit a GPU."""
    tokenizer = inspection.source.tokenizer if world.rank == 0 else None
    texts = world.broadcast(make_texts(job, tokenizer) if world.rank == 0 else None)
    tasks, watch, scored = Tasks(job, texts.greedy, tokenizer), OverflowWatch(), None
    if inspection.open_checkpoint:
        progress("Scoring the engine's checkpoint")
        with closing(watch.around(inspection.open_checkpoint())) as runner:
            scored = _logits(runner, texts.evaluation), _logits(runner, texts.general)
    progress("Generating with the artifact")
    with closing(watch.around(open_runner())) as runner:
        generations = runner.generate(texts.greedy)
        if not job.spec.is_engine:
            scored = _logits(runner, texts.evaluation), _logits(runner, texts.general)
        tasks.run(runner, world, progress)
    if world.rank != 0:
        return []
    decode = (lambda tokens: " ".join(map(str, tokens))) if tokenizer is None else tokenizer.decode
    inspection.details = inspection.details.replace(samples=sample_outputs(texts.greedy, generations, decode))
    source, tolerances = inspection.source, tolerances_of(job.spec)
    task_checks = tasks.judge(generations, source.load, source.device)
    if job.spec.model.config is not None:
        # Their layers amplify any rounding, so no bound on the logits tells a good build from a bad one.
        return [*(not_run(name, "the weights are random") for name in (KL, TOP1, GREEDY)), *task_checks]
    progress("Comparing with transformers")
    unscored = [not_run(name, "only TensorRT-LLM can run its checkpoint") for name in (GENERAL_KL, GENERAL_PERPLEXITY)]
    checks = _check_scores(job, inspection, texts, *scored) if scored else unscored
    # Where rows give the figures, the prompts' few tokens only must not be far off.
    if has_rows := bool(scored and texts.evaluation):
        tolerances = tolerances._replace(max_kl_divergence=FEW_TOKENS_ALLOWANCE * tolerances.max_kl_divergence)
    on_prompts = check_output(texts.greedy, generations, source.logits, job.shape.vocab_size, tolerances, decode)
    checks += [check for check in on_prompts if not (has_rows and check.name == TOP1)]
    return checks + [watch.check()] * (job.dtype == "float16") + task_checks


def _logits(runner: Runner, rows: Rows) -> list[Tensor]:
    generations = (generation for request in scoring_requests(rows) for generation in runner.generate(request))
    return [compact(generation.logits) for generation in generations if generation.logits is not None]


def _check_scores(
    job: Job, inspection: Inspection, texts: Texts, evaluation: list[Tensor], general: list[Tensor]
) -> list[Check]:
    source_logits, tolerances = inspection.source.logits, tolerances_of(job.spec)
    checks = check_rows(texts.evaluation, evaluation, source_logits, tolerances) if texts.evaluation else []
    checks += check_general_text(texts.general, general, source_logits, tolerances)
    return noted(checks, IN_CHECKPOINT) if inspection.open_checkpoint else checks


def _arithmetic(job: Job, native: bool, fp8_products: bool) -> str:
    """How the checkpoint was run, where there is more than one way."""
    quantization = job.spec.quantization
    if not native:
        return "run by transformers" + ", with quantization emulated" * quantization.enabled
    if fp8_products and quantization.format == "fp8":
        return "with the GPU's FP8 matrix products"
    return "with quantization emulated" * quantization.enabled

"""The remedy for a failed validation, which follows the check that failed."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from enginebuild_api.advice import ADVICE
from enginebuild_api.errors import Reason
from enginebuild_api.resources.spec import EngineBuildSpec

_REBUILD = "Set spec.cache.rebuild to a new value to build it afresh, and report a failure that recurs."
_BOUNDS = "To accept more loss, raise spec.validation.maxKlDivergence or maxPerplexityRatio."
_AGREEMENT = "To accept more loss, lower spec.validation.minTop1Agreement."
_DTYPE = "Nothing is quantized, so set spec.dtype to the source's type. If it is that already, report the failure."


def remedy_for(failed: Iterable[str], spec: EngineBuildSpec | None = None) -> str:
    """For the names of the failed checks. A log does not tell the spec."""
    names = list(failed)
    fitting = (
        remedy
        for patterns, remedy in _remedies(spec)
        if any(fnmatchcase(name, pattern) for name in names for pattern in patterns.split())
    )
    return next(fitting, ADVICE[Reason.VALIDATION_FAILED].remedy)


def _remedies(spec: EngineBuildSpec | None) -> list[tuple[str, str]]:
    """Causes come before their effects: a wrong weight also fails every check of the output."""
    wider, broader = "Use a wider spec.quantization.format.", None
    if spec and not spec.quantization.enabled:
        wider = _DTYPE
    elif spec and not spec.quantization.has_weights:
        wider = "Set spec.quantization.kvCache to none."
    elif not spec or spec.calibrated:
        wider = "Use a wider spec.quantization.format, or more calibration data nearer to your use."
    if not spec or spec.calibrated:
        broader = "It is worse on general text than on your rows, as after narrow calibration data. Add varied text."
    return [
        ("config", f"A config key differs from the source or the spec. Undo any edit of it. {_REBUILD}"),
        ("files", f"A file or tensor is missing, damaged or unexpected. Restore or remove it. {_REBUILD}"),
        ("tokenizer", f"Restore the source's tokenizer files and chat templates, and check that they load. {_REBUILD}"),
        (
            "weights",
            "Check that the named tensor is finite in the source, and that spec.validation.maxWeightError, if set, "
            f"allows for the format. {_REBUILD}",
        ),
        ("overflow", "Values outgrow the artifact's type. Set spec.dtype to bfloat16."),
        (
            "scales",
            "The named scale does not fit the source's range. Calibrate on more rows nearer to your use, exclude that "
            "module with spec.quantization.excludeModules, or raise spec.validation.maxScaleFactor.",
        ),
        ("logits-finite", "Check that the source's weights are finite. With float16, set spec.dtype to bfloat16."),
        ("output-shape ranks-agree", f"The artifact does not run as built. Read the validate stage's log. {_REBUILD}"),
        ("logits-kl perplexity image-kl", f"{wider} {_BOUNDS}"),
        ("general-kl general-perplexity", f"{broader or wider} {_BOUNDS}"),
        (
            "refresh-perplexity",
            "If training diverged, replace the weights, and the next refresh builds them. To accept a higher "
            "perplexity, raise spec.refresh.maxPerplexityRatio.",
        ),
        ("own-perplexity", "Use better weights or a wider format, or raise spec.validation.maxPerplexity."),
        ("logits-top1 greedy-text routing", f"{wider} {_AGREEMENT}"),
        (
            "accuracy*",
            f"{wider} The attempt's report.json lists the answers that flipped. To accept more loss, raise "
            "spec.validation.questions.maxAccuracyDrop.",
        ),
        ("scores", f"{wider} To accept more loss, raise spec.validation.maxScoreError."),
        ("cosine-similarity", f"{wider} To accept more loss, lower spec.validation.minCosineSimilarity."),
        ("ranking", f"{wider} To accept more loss, lower spec.validation.minRankAgreement."),
        ("degenerate-text prediction image", f"See the samples in `enginebuild report`. {wider}"),
        (
            "adapters*",
            "Check that the named adapter's weights are finite and were trained on this model, or remove it from "
            "spec.lora.",
        ),
        (
            "long-prompts",
            "Only long prompts fail. Lower spec.limits.maxInputLen, or try without a quantized KV cache, chunked "
            "context or an attention window.",
        ),
        (
            "repeated-prompt",
            "A reused KV cache changes the output. Set spec.quantization.kvCache to none, or build without reuse: set "
            "spec.build.contextFmha.paged to false.",
        ),
        ("sampling", "Check spec.validation.sampling: its temperature, topK and topP must leave a choice of tokens."),
        ("beams", "Only beam search fails. Set spec.limits.maxBeamWidth to 1, or try without a quantized KV cache."),
        ("rouge1", f"Check that the source itself reaches spec.validation.rouge.minScore on these rows. {wider}"),
        ("vae-decoder", "The VAE decoder runs in float16. Set spec.diffusion.vae to one that is made for float16."),
    ]

"""The checks of a model's own perplexity: against a bound, and against the last good artifact's."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, repeat

from enginebuild_api.protocol.checks import OWN_PERPLEXITY, REFRESH_PERPLEXITY, at_most, not_run
from enginebuild_api.protocol.job import Job
from enginebuild_api.resources.results import Check, Perplexity
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.spec.refresh import DEFAULT_PERPLEXITY_RATIO
from enginebuild_api.resources.status import PastArtifact

# Of a number that a float still holds.
_LARGEST_LOGARITHM = 700
_TEXTS = {"general": "the general text", "evaluation": "the evaluation rows"}


def exponential(loss: float) -> float:
    return math.inf if loss > _LARGEST_LOGARITHM else math.exp(loss)


def baseline_of(job: Job) -> PastArtifact | None:
    """The last good artifact, if other weights gave it. What an edit of the spec costs is for the gate to judge."""
    last, resolved = job.request.last_good, job.resolved
    same = last and (last.source_digest, last.adapters_key) == (resolved.source_digest, resolved.adapters_key)
    return None if same else last


def check_own(spec: EngineBuildSpec, found: Sequence[Perplexity]) -> list[Check]:
    if (bound := spec.validation.max_perplexity) is None:
        return []
    text = "evaluation" if spec.validation.dataset else "general"
    value = next((each.value for each in found if each.text == text), None)
    return [at_most(OWN_PERPLEXITY, "perplexity", value or math.inf, bound, f"on {_TEXTS[text]}")]


def check_refreshed(job: Job, found: Sequence[Perplexity]) -> list[Check]:
    """The worst ratio on any text that both were scored on."""
    if not (last := baseline_of(job)):
        return []
    pairs = [(new, old) for new in found for old in last.perplexities if new.key == old.key]
    if not (ratios := [ratio for new, old in pairs for ratio in _ratios(new, old)]):
        return [uncompared(job.spec) if found else not_run(REFRESH_PERPLEXITY, "this build has no perplexity")]
    ratio, detail = max(ratios)
    bound = job.spec.refresh.max_perplexity_ratio or DEFAULT_PERPLEXITY_RATIO
    return [at_most(REFRESH_PERPLEXITY, "ratio to the last good artifact's", ratio, bound, detail)]


def uncompared(spec: EngineBuildSpec) -> Check:
    why = "the last good artifact has no perplexity on this text, and cannot be scored"
    if spec.validation.max_perplexity:
        return not_run(REFRESH_PERPLEXITY, why)
    message = f"{why}. Set spec.validation.maxPerplexity, to judge these weights by that."
    return Check(name=REFRESH_PERPLEXITY, result="Failed", message=message)


def _ratios(new: Perplexity, old: Perplexity) -> Iterator[tuple[float, str]]:
    """In the old tokenizer's tokens. An adapter without an earlier figure is compared with the model's."""
    values = [(new.value or math.inf, old.value, "")]
    adapted = zip(new.with_adapters or (), chain(old.with_adapters or (), repeat(old.value)), strict=False)
    values += [(own, before, f" with adapter {index}") for index, (own, before) in enumerate(adapted)]
    for own, before, how in values:
        if before:
            own = exponential(math.log(own) * (new.tokens_per_character or 1) / (old.tokens_per_character or 1))
            yield round(own / before, 9), f"{own:.4g} against {before:.4g} on {_TEXTS[new.text]}{how}"

"""ROUGE-1 of the artifact's summaries, against the source's or the data set's."""

import re
from collections.abc import Sequence
from statistics import fmean

from enginebuild_api.protocol.checks import ROUGE, at_least
from enginebuild_api.resources.results import Check
from enginebuild_api.resources.spec.validation import Rouge
from enginebuild_builder.validate.tasks.agreement import Judge
from enginebuild_builder.validate.tasks.requests import summarized_rows
from enginebuild_builder.validate.tasks.samples import Sample
from enginebuild_builder.validate.tasks.text import Text

# Two good summaries differ from the first token on which they part, so scores are low and noisy.
_AGAINST_SOURCE = 50
_SHARE_OF_SOURCE = 0.8
_NOISE = 8
# rouge-score's own tokenizer drops all but ASCII. This one gives the same words there, and counts CJK characters.
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W_\u3040-\u30ff\u4e00-\u9fff]+")


class _Words:
    def tokenize(self, text: str) -> list[str]:
        return _WORD.findall(text.lower())


def rouge1(references: Sequence[str], texts: Sequence[str]) -> float:
    """The mean F-measure, from 0 to 100. Equal texts score 100, even those with no words."""
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rouge1"], tokenizer=_Words())
    pairs = zip(references, texts, strict=True)
    return 100 * fmean(float(one == other) or scorer.score(one, other)["rouge1"].fmeasure for one, other in pairs)


def check_rouge(samples: Sequence[Sample], settings: Rouge, text: Text, judge: Judge) -> Check:
    request = samples[0].request

    def source_texts() -> list[str]:
        written = judge.oracle.generate(request.prompts, request.new_tokens, request.beams, None, request.window)
        return [text.completion(tokens) for tokens in written]

    texts, least = [text.completion(sample.tokens) for sample in samples], settings.min_score
    if settings.against == "source":
        references, detail = source_texts(), "against the source's summaries"
        least = _AGAINST_SOURCE * judge.tolerances.min_top1_agreement**2 if least is None else least
    else:
        references, detail = [row.summary or "" for row in summarized_rows(settings, text)], "against the data set's"
        if least is None:
            own = rouge1(references, source_texts())
            least = max(_SHARE_OF_SOURCE * own - _NOISE / len(samples) ** 0.5, own / 2)
            detail += f", on which the source scores {own:.3g}"
    score = rouge1(references, texts)
    if score < least and settings.min_score is None and judge.token_share(samples) == 1:
        detail = f"by token agreement: the texts part only where tokens are tied, and so score {score:.3g}"
        return at_least(ROUGE, "token agreement", 1, 1, detail)
    return at_least(ROUGE, "ROUGE-1", score, round(least, 2), detail)

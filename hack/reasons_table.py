"""The table of failure reasons, which ends the troubleshooting page."""

from enginebuild_api.advice import ADVICE

_HEADING = "\n## Reasons\n"


def with_reasons(page: str, notice: str) -> str:
    rows = [
        f"| {reason} | {advice.meaning} | {'Yes' if advice.retryable else 'No'} | {advice.remedy} |"
        for reason, advice in ADVICE.items()
    ]
    lines = [
        f"<!-- The rest of this page: {notice} -->",
        "",
        "The last two columns are defaults. `status.diagnosis` has the answer for one failure: an unreachable Hub is",
        "SourceNotFound too, and retryable.",
        "",
        "| Reason | Means | Retryable | Remedy |",
        "|---|---|---|---|",
        *rows,
    ]
    return page.partition(_HEADING)[0] + _HEADING + "\n" + "\n".join(lines) + "\n"

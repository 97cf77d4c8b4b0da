"""The part of a page that shows how the source and the artifact answered the user's questions."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from enginebuild_api.resources.results import Accuracy
from enginebuild_cli.page.html import Content, badge, section, table, tag


def answers(figures: Sequence[Accuracy]) -> Element | None:
    if not figures:
        return None
    totals = [
        [
            it.check,
            str(it.questions),
            f"{it.source_accuracy:.2%}",
            f"{it.artifact_accuracy:.2%}",
            str(it.lost),
            str(it.gained),
        ]
        for it in figures
    ]
    flipped: list[list[Content]] = [
        [
            tag("p", badge(it.change, it.change == "gained"), " ", it.where),
            *(tag("pre", text, dir="auto") for text in (it.question, it.expected, it.source, it.artifact)),
        ]
        for each in figures
        for it in each.flipped
    ]
    unlisted = sum(each.lost + each.gained for each in figures) - len(flipped)
    return section(
        "Your questions",
        table(["Check", "Questions", "Source", "Artifact", "Lost", "Gained"], totals),
        table(["Flipped", "Question", "Right answer", "Source", "Artifact"], flipped, "samples"),
        tag("p", f"{unlisted} more flipped.", css="quiet") if unlisted else None,
    )

"""The parts of a page that show what quantizing chose."""

from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

from enginebuild_api.formats import FORMATS
from enginebuild_api.protocol.checks import KL
from enginebuild_api.protocol.choices import Choices
from enginebuild_api.resources.results import ValidationResult
from enginebuild_cli.display import bits_text
from enginebuild_cli.page.html import Content, badge, section, table, tag
from enginebuild_cli.page.plot import BITS, Point, scatter

_LAYERS_IN_A_ROW = 24
# The estimates go on to 16 bits, which would crowd the trials.
_BITS_BEYOND_TRIALS = 3
_KEY = (
    "The line is the least loss estimated for each size, on calibration rows. Each trial is at the loss that "
    "validation measured: a dot if it passed, and a cross if it failed."
)


def trials(choices: Choices, validation: ValidationResult | None) -> Element | None:
    if not choices.trials:
        return None
    numbered = list(enumerate(choices.trials, 1))
    points = [
        Point(str(number), f"Trial {number}", trial.estimate.bits_per_weight, trial.kl_divergence, bool(trial.failed))
        for number, trial in numbered
        if trial.kl_divergence is not None
    ]
    widest = max(trial.estimate.bits_per_weight for trial in choices.trials) + _BITS_BEYOND_TRIALS
    frontier = [(it.bits_per_weight, it.kl_divergence) for it in choices.frontier if it.bits_per_weight <= widest]
    budget = next((check.threshold for check in (validation.checks if validation else ()) if check.name == KL), None)
    rows: list[list[Content]] = [
        [
            str(number),
            badge("Failed" if trial.failed else "Passed", not trial.failed),
            f"{trial.estimate.bits_per_weight:.3g}",
            *map(_figure, (trial.estimate.kl_divergence, trial.kl_divergence, trial.perplexity_ratio)),
            ", ".join(trial.failed),
        ]
        for number, trial in numbered
    ]
    headings = ["Trial", "Result", "Bits a weight", "Estimated KL", "Measured KL", "Perplexity ratio", "Failed checks"]
    title = "KL divergence from the source. Lower is better."
    return section(
        "Loss against size",
        scatter(title, points, BITS, frontier, budget) if points or frontier else None,
        tag("p", _KEY, css="quiet"),
        table(headings, rows, "builds"),
    )


def layer_formats(choices: Choices) -> Element:
    layers = choices.formats
    codes = _codes([name for layer in layers for name in layer.values()])
    legend = (tag("span", _chip("span", name, code), f" {name}") for name, code in codes.items())
    starts = range(0, len(layers), _LAYERS_IN_A_ROW)
    return section(
        "Formats",
        tag("p", f"{bits_text(choices.bits_per_weight)} in the decoder layers' matrices, with their scales."),
        tag("p", *legend, css="legend") if codes else None,
        *(_grid(layers[start : start + _LAYERS_IN_A_ROW], start, codes) for start in starts),
    )


def _grid(layers: Sequence[Mapping[str, str]], first: int, codes: Mapping[str, str]) -> Element:
    numbers = (tag("th", str(number), scope="col") for number in range(first, first + len(layers)))
    rows = (
        tag(
            "tr",
            tag("th", module, scope="row"),
            *(_chip("td", layer[module], codes[layer[module]]) if module in layer else tag("td") for layer in layers),
        )
        for module in dict.fromkeys(module for layer in layers for module in layer)
    )
    head = tag("thead", tag("tr", tag("th", "Layer", scope="row"), *numbers))
    return tag("div", tag("table", head, tag("tbody", *rows), css="formats"), css="scroll")


def _codes(names: Sequence[str]) -> dict[str, str]:
    """A short text for each format, such as F8 or I4, so that no colour has to be told from another."""
    codes: dict[str, str] = {}
    for name in sorted(set(names)):
        # A later release may have formats that this one lacks.
        weights = FORMATS[name].weights if name in FORMATS else None
        code = f"{'F' if weights.float_bits else 'I'}{weights.bits}" if weights else "-" if name in FORMATS else "?"
        while code in codes.values():
            code += "'"
        codes[name] = code
    return codes


def _chip(element: str, name: str, code: str) -> Element:
    weights = FORMATS[name].weights if name in FORMATS else None
    return tag(element, code, css=f"chip bits{weights.bits}" if weights else "chip", title=name)


def _figure(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.4g}"

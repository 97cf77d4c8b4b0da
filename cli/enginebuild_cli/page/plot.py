"""A scatter plot of a figure against size, as inline SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree.ElementTree import Element

from enginebuild_cli.display import size_text
from enginebuild_cli.page.html import tag

_WIDTH, _HEIGHT = 720, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 630, 16, 256
# Points nearer than this share one label.
_CROWDED = 14
_MAX_IN_LABEL = 3


class SizeAxis(NamedTuple):
    title: str
    text: Callable[[float], str]
    from_zero: bool = True


BYTES = SizeAxis("Size of the artifact", size_text)
BITS = SizeAxis("Bits a weight", "{:.3g}".format, from_zero=False)


@dataclass(frozen=True)
class Point:
    label: str
    name: str
    size: float
    value: float
    # It is drawn as a cross, not as a dot.
    failed: bool = False


def scatter(
    title: str,
    points: Sequence[Point],
    axis: SizeAxis = BYTES,
    curve: Sequence[tuple[float, float]] = (),
    budget: float | None = None,
) -> Element:
    """`curve` has sizes and values, and `budget` is a value."""
    places = [*curve, *((point.size, point.value) for point in points)]
    sizes = _ticks([size for size, _ in places] + [0] * axis.from_zero)
    values = _ticks([0, budget or 0, *(value for _, value in places)])

    def at(size: float, value: float) -> tuple[float, float]:
        return _scaled(size, sizes, _LEFT, _RIGHT), _scaled(value, values, _BOTTOM, _TOP)

    parts = _grid(sizes, values, axis)
    if curve:
        parts.append(tag("polyline", points=" ".join("{:.1f},{:.1f}".format(*at(*each)) for each in curve)))
    if budget is not None:
        y = at(0, budget)[1]
        parts.append(_shape("line", css="budget", x1=_LEFT, x2=_RIGHT, y1=y, y2=y))
        parts.append(_text(f"Budget {budget:.3g}", _RIGHT + 6, y + 4, "label"))
    labels: dict[tuple[float, float], list[str]] = {}
    for point in points:
        place = at(point.size, point.value)
        parts.append(_mark(point, *place, tag("title", f"{point.name}: {point.value:.4g}, {axis.text(point.size)}")))
        near = next((other for other in labels if math.dist(other, place) < _CROWDED), place)
        labels.setdefault(near, []).append(point.label)
    for (x, y), names in labels.items():
        more = f" +{len(names) - _MAX_IN_LABEL}" if len(names) > _MAX_IN_LABEL else ""
        parts.append(_text(", ".join(names[:_MAX_IN_LABEL]) + more, x + 9, y - 5, "label"))
    svg = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img")
    svg.set("aria-label", f"{title}, against size")
    return tag("figure", tag("figcaption", title), svg)


def _grid(sizes: Sequence[float], values: Sequence[float], axis: SizeAxis) -> list[Element]:
    parts = []
    for size in sizes:
        x = _scaled(size, sizes, _LEFT, _RIGHT)
        parts += [_shape("line", x1=x, x2=x, y1=_TOP, y2=_BOTTOM), _text(axis.text(size), x, _BOTTOM + 18, "middle")]
    for value in values:
        y = _scaled(value, values, _BOTTOM, _TOP)
        parts += [_shape("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y), _text(f"{value:.4g}", _LEFT - 8, y + 4, "end")]
    return [*parts, _text(axis.title, (_LEFT + _RIGHT) / 2, _HEIGHT - 6, "middle")]


def _mark(point: Point, x: float, y: float, hint: Element) -> Element:
    if point.failed:
        return tag("path", hint, css="cross", d=f"M{x - 5:.1f} {y - 5:.1f}l10 10m0 -10l-10 10")
    return _shape("circle", hint, cx=x, cy=y, r=5)


def _ticks(values: Sequence[float]) -> list[float]:
    """Round numbers that span the values."""
    low, high = min(values), max(values)
    rough = (high - low or 1) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    first = math.floor(low / step)
    return [index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _scaled(value: float, ticks: Sequence[float], start: float, end: float) -> float:
    return start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0])


def _shape(name: str, child: Element | str | None = None, css: str = "", **numbers: float) -> Element:
    return tag(name, child, css=css, **{key: f"{number:.1f}" for key, number in numbers.items()})


def _text(words: str, x: float, y: float, css: str) -> Element:
    return _shape("text", words, css, x=x, y=y)

"""A scatter plot of a figure against size, as inline SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from enginebuild_cli.display import size_text
from enginebuild_cli.page.html import tag

_WIDTH, _HEIGHT = 720, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 630, 16, 256
# Points nearer than this share one label.
_CROWDED = 14
_MAX_IN_LABEL = 3


@dataclass(frozen=True)
class Point:
    label: str
    name: str
    size: int
    value: float


def scatter(title: str, points: Sequence[Point]) -> Element:
    sizes, values = _ticks([point.size for point in points]), _ticks([point.value for point in points])
    parts = []
    for size in sizes:
        x = _scaled(size, sizes, _LEFT, _RIGHT)
        parts += [_shape("line", x1=x, x2=x, y1=_TOP, y2=_BOTTOM), _text(size_text(size), x, _BOTTOM + 18, "middle")]
    for value in values:
        y = _scaled(value, values, _BOTTOM, _TOP)
        parts += [_shape("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y), _text(f"{value:.4g}", _LEFT - 8, y + 4, "end")]
    parts.append(_text("Size of the artifact", (_LEFT + _RIGHT) / 2, _HEIGHT - 6, "middle"))
    labels: dict[tuple[float, float], list[str]] = {}
    for point in points:
        place = _scaled(point.size, sizes, _LEFT, _RIGHT), _scaled(point.value, values, _BOTTOM, _TOP)
        hint = tag("title", f"{point.name}: {point.value:.4g}, {size_text(point.size)}")
        parts.append(_shape("circle", hint, cx=place[0], cy=place[1], r=5))
        near = next((other for other in labels if math.dist(other, place) < _CROWDED), place)
        labels.setdefault(near, []).append(point.label)
    for (x, y), names in labels.items():
        more = f" +{len(names) - _MAX_IN_LABEL}" if len(names) > _MAX_IN_LABEL else ""
        parts.append(_text(", ".join(names[:_MAX_IN_LABEL]) + more, x + 9, y - 5, "label"))
    svg = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img")
    svg.set("aria-label", f"{title}, against size")
    return tag("figure", tag("figcaption", title), svg)


def _ticks(values: Sequence[float]) -> list[float]:
    """Round numbers that span the values and zero."""
    low, high = min(0, *values), max(0, *values)
    rough = (high - low or 1) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    return [index * step for index in range(math.floor(low / step), max(math.ceil(high / step), 1) + 1)]


def _scaled(value: float, ticks: Sequence[float], start: float, end: float) -> float:
    return start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0])


def _shape(name: str, child: Element | str | None = None, css: str = "", **numbers: float) -> Element:
    return tag(name, child, css=css, **{key: f"{number:.1f}" for key, number in numbers.items()})


def _text(words: str, x: float, y: float, css: str) -> Element:
    return _shape("text", words, css, x=x, y=y)

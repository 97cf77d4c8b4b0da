"""The performance page's plot: each measured ratio beside its limit, as SVG."""

import math
from collections.abc import Iterable
from html import escape

from benchmarks.figures import Report, Target

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 860, 400, 840, 44, 22
_MET, _MISSED, _INK, _GRID = "#4c9be8", "#e8704c", "#24292f", "#d8dee4"
_LEGEND = "Ours over the peer's: shorter is better. Bar: median. Line: range. Triangle: the limit."


def plot(reports: Iterable[Report]) -> str:
    targets = [target for report in reports for target in report.targets if target.unit == "x"]
    halves = math.ceil(2 * max(max(target.limit, target.measured.max) for target in targets))
    unit, bottom = 2 * (_RIGHT - _LEFT) / halves, _TOP + _ROW * len(targets)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 28}" '
        f'font-family="sans-serif" font-size="12" fill="{_INK}">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_WIDTH // 2}" y="24" text-anchor="middle" font-size="14">{_LEGEND}</text>',
    ]
    for ratio in (half / 2 for half in range(halves + 1)):
        x = f"{_LEFT + ratio * unit:.0f}"
        parts.append(f'<path d="M{x} {_TOP}V{bottom}" stroke="{_INK if ratio == 1 else _GRID}"/>')
        parts.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{ratio:g}x</text>')
    parts += [_row(target, _TOP + _ROW * number + _ROW // 2, unit) for number, target in enumerate(targets)]
    return "\n".join([*parts, "</svg>\n"])


def _row(target: Target, y: int, unit: float) -> str:
    spread = target.measured
    median, low, high, limit = (
        f"{_LEFT + ratio * unit:.0f}" for ratio in (spread.median, spread.min, spread.max, target.limit)
    )
    return (
        f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{escape(target.name)}</text>'
        f'<path d="M{_LEFT} {y}H{median}" stroke="{_MET if target.met else _MISSED}" stroke-width="13"/>'
        f'<path d="M{low} {y}H{high}" stroke="{_INK}"/>'
        f'<path d="M{limit} {y}l-5 -9h10z"/>'
    )

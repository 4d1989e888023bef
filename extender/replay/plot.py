"""Draws allocated GPU against arrived demand, as SVG."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape

Curves = Mapping[str, Sequence[float]]

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM, _LEGEND = 720, 300, 60, 40, 50, 150
# Distinct with the common kinds of colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")
# Until this much demand has arrived, every policy allocates nearly all of it.
_FROM = 60


def draw(panels: Mapping[str, Curves]) -> str:
    """One panel for each trace, and in it one line for each policy."""
    height = _HEIGHT * len(panels)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" '
        f'font-size="12"><rect width="{_WIDTH}" height="{height}" fill="#fff"/>'
    ]
    for number, (title, curves) in enumerate(panels.items()):
        parts += [f'<g transform="translate(0 {number * _HEIGHT})">', *_panel(title, curves), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _panel(title: str, curves: Curves) -> Iterator[str]:
    last = max(_FROM + 10, *map(len, curves.values()))
    floor = min((min(curve[_FROM:], default=0) for curve in curves.values()), default=0) // 10 * 10
    floor = min(floor, 90)
    right, bottom = _WIDTH - _LEGEND, _HEIGHT - _BOTTOM

    def x(demand: float) -> str:
        return f"{_LEFT + (demand - _FROM) / (last - _FROM) * (right - _LEFT):.1f}"

    def y(allocated: float) -> str:
        return f"{bottom - (allocated - floor) / (100 - floor) * (bottom - _TOP):.1f}"

    yield f'<text x="{_LEFT}" y="24" font-weight="bold">{escape(title)}: GPU allocated, % of capacity</text>'
    for tick in range(int(floor), 101, 10):
        yield f'<path d="M{_LEFT} {y(tick)}H{right}" stroke="#ddd"/>'
        yield f'<text x="{_LEFT - 8}" y="{y(tick)}" dy="4" text-anchor="end">{tick}</text>'
    for tick in range(_FROM, last + 1, 10 if last < 200 else 50):
        yield f'<text x="{x(tick)}" y="{bottom + 18}" text-anchor="middle">{tick}</text>'
    yield f'<text x="{_LEFT}" y="{bottom + 38}">GPU demand that has arrived, % of capacity</text>'
    for number, (policy, curve) in enumerate(curves.items()):
        colour, row = _COLOURS[number % len(_COLOURS)], _TOP + 10 + 20 * number
        points = " ".join(f"{x(demand)},{y(curve[demand])}" for demand in range(_FROM, len(curve)))
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield f'<path d="M{right + 14} {row}h18" stroke="{colour}" stroke-width="3"/>'
        yield f'<text x="{right + 38}" y="{row + 4}">{escape(policy)}</text>'

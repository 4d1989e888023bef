"""What a replay of jobs gives: its waits by job size, their plot, and the schedule."""

import csv
import io
from collections.abc import Sequence
from html import escape
from statistics import fmean

from msgspec import Struct

from extender.replay.jobs import JobRun

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 720, 110, 80, 60, 36
_MEAN_COLOUR, _LONGEST_COLOUR = "#0072b2", "#d55e00"


class Waits(Struct, rename="camel"):
    # Such as "5-8", or "all".
    cards: str
    jobs: int
    mean_wait_hours: float
    longest_wait_hours: float


def waits_of(runs: Sequence[JobRun], cards: str = "all") -> Waits:
    hours = [run.wait / 3600 for run in runs]
    return Waits(cards, len(runs), round(fmean(hours), 4), round(max(hours), 4))


def waits_by_size(runs: Sequence[JobRun]) -> list[Waits]:
    """In classes that end at powers of two."""
    classes: dict[int, list[JobRun]] = {}
    for run in runs:
        classes.setdefault(1 << (run.job.cards - 1).bit_length(), []).append(run)
    return [
        waits_of(classes[most], str(most) if most <= 2 else f"{most // 2 + 1}-{most}")
        for most in sorted(classes)
    ]


class Losses(Struct, rename="camel"):
    evicted_runs: int
    lost_gpu_hours: float
    # Of the GPU-hours that the trace's jobs need.
    lost_percent: float


def losses_of(runs: Sequence[JobRun]) -> Losses:
    evicted = [run for run in runs if run.cut_at is not None]
    lost = sum((run.end - run.start) * run.job.cards for run in evicted)
    needed = sum(run.job.duration * run.job.cards for run in runs if run.cut_at is None)
    return Losses(len(evicted), round(lost / 3600, 4), round(100 * lost / needed, 4) if needed else 0)


def schedule_csv(runs: Sequence[JobRun]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("job_id", "start", "end", "nodes"))
    writer.writerows((run.job.id, _plain(run.start), _plain(run.end), " ".join(run.nodes)) for run in runs)
    return text.getvalue()


def draw_waits(title: str, sizes: Sequence[Waits]) -> str:
    """As SVG, with two bars for each size."""
    height = _TOP + _ROW * len(sizes) + 10
    scale = (_WIDTH - _LEFT - _RIGHT) / (max(each.longest_wait_hours for each in sizes) or 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" '
        f'font-size="12"><rect width="{_WIDTH}" height="{height}" fill="#fff"/>',
        f'<text x="{_LEFT}" y="24" font-weight="bold">{escape(title)}: waits by job size, in hours</text>',
        f'<text x="{_LEFT}" y="44" fill="{_MEAN_COLOUR}">mean</text>',
        f'<text x="{_LEFT + 50}" y="44" fill="{_LONGEST_COLOUR}">longest</text>',
    ]
    for row, each in enumerate(sizes):
        top, noun = _TOP + _ROW * row, "card" if each.cards == "1" else "cards"
        parts.append(f'<text x="{_LEFT - 8}" y="{top + 17}" text-anchor="end">{each.cards} {noun}</text>')
        bars = (top, each.mean_wait_hours, _MEAN_COLOUR), (top + 14, each.longest_wait_hours, _LONGEST_COLOUR)
        for y, hours, colour in bars:
            parts.append(
                f'<rect x="{_LEFT}" y="{y}" width="{hours * scale:.1f}" height="12" fill="{colour}"/>'
            )
            parts.append(f'<text x="{_LEFT + hours * scale + 6:.1f}" y="{y + 10}">{hours:,.1f}</text>')
    return "\n".join([*parts, "</svg>\n"])


def _plain(seconds: float) -> str:
    return repr(float(seconds)).removesuffix(".0")

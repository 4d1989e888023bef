"""Times rivals in turn, so that whatever disturbs the machine disturbs them alike."""

import statistics
import time
from typing import NamedTuple


class Timing(NamedTuple):
    """Milliseconds."""

    median: float
    p99: float
    # The interquartile range.
    spread: float

    @classmethod
    def of(cls, seconds):
        cuts = statistics.quantiles([each * 1000 for each in seconds], n=100, method="inclusive")
        return cls(cuts[49], cuts[98], cuts[74] - cuts[24])


def alternate(rivals, inputs, turn=1):
    """Give each input to each rival, `turn` inputs at a time, and return each rival's Timing by name."""
    samples = {name: [] for name in rivals}
    order = list(rivals.items())
    for first in range(0, len(inputs), turn):
        for name, call in order:
            for given in inputs[first : first + turn]:
                started = time.perf_counter()
                call(given)
                samples[name].append(time.perf_counter() - started)
        # Whoever goes first finds the caches cold.
        order.append(order.pop(0))
    return {name: Timing.of(seconds) for name, seconds in samples.items()}


def report_timing(report, name, timing):
    for part, value in timing._asdict().items():
        report(f"{name}: {part}", value, "ms")

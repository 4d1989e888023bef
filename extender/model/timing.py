"""How long a pod says that it will run, and since when it does."""

import re
from datetime import datetime
from functools import lru_cache

from msgspec import Struct

from extender.model.errors import quoted
from extender.model.objects import Pod
from extender.model.sharing import shared

EXPECTED_RUNTIME = "fastfit.dev/expected-runtime"
ROOM_KEPT_ON = "fastfit.dev/room-kept-on"

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"[0-9]{1,10}(?:\.[0-9]{1,9})?"
_PART = re.compile(f"({_NUMBER})(ms|s|m|h|d)")
_LONGEST_SECONDS = 100 * 365 * 86400


class Timing(Struct, frozen=True, gc=False):
    # Seconds; 0 when it declares none.
    runtime: float = 0
    # For a bound pod that declares one, when it began.
    started: float | None = None
    # For a waiting pod, the nodes on which the queue has kept room for it, with commas between.
    kept_on: str = ""
    # Why its annotation does not count.
    problem: str = ""
    # For a bound pod with cards, the seconds from its creation to its start. Many pods share one value.
    waited: float = 0


NO_TIMING = Timing()


def read_timing(pod: Pod, has_cards: bool = False) -> Timing:
    notes, deadline = pod.metadata.annotations, pod.spec.active_deadline_seconds
    if not (deadline or EXPECTED_RUNTIME in notes or ROOM_KEPT_ON in notes):
        return _after_waiting(pod) if has_cards else NO_TIMING
    expected = parse_duration(notes.get(EXPECTED_RUNTIME, ""))
    declared = [each for each in (expected, deadline) if each and is_runtime(each)]
    runtime, problem = min(declared, default=0), runtime_problem(notes)
    if pod.spec.node_name:
        return Timing(runtime, started_at(pod), "", problem)
    return Timing(runtime, None, notes.get(ROOM_KEPT_ON, ""), problem)


def is_runtime(seconds: float) -> bool:
    """A deadline centuries away is a way of saying never, and has no date."""
    return 0 < seconds <= _LONGEST_SECONDS


def runtime_problem(annotations: dict[str, str]) -> str:
    text = annotations.get(EXPECTED_RUNTIME)
    if text is None or parse_duration(text):
        return ""
    return f"annotation {EXPECTED_RUNTIME}: {quoted(text)} is not a time such as 90m or 1h30m, and is ignored"


def parse_duration(text: str) -> float | None:
    """Go's form, with days too. A bare number is seconds."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not text or _PART.sub("", text):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))


# The pods of a workload are made, and listed, together. They then share one number too.
@lru_cache(maxsize=256)
def parse_time(stamp: str | None) -> float | None:
    try:
        return datetime.fromisoformat(stamp or "").timestamp()
    except ValueError:
        return None


def _after_waiting(pod: Pod) -> Timing:
    waited = (started_at(pod) or 0) - (parse_time(pod.metadata.creation_timestamp) or 0)
    return shared(Timing(waited=waited)) if waited else NO_TIMING


def started_at(pod: Pod) -> float | None:
    """Until the kubelet reports a start, the time of the Binding stands in."""
    if pod.status.start_time:
        return parse_time(pod.status.start_time)
    for each in pod.status.conditions:
        if each.type == "PodScheduled" and each.last_transition_time:
            return parse_time(each.last_transition_time)
    return parse_time(pod.metadata.creation_timestamp)

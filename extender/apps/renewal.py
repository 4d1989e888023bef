"""Bounds how long an app can keep room for pods that never come, however often it asks again."""

import math

from extender.apps.resource import Wait, moment

# Between a wait that ran to its limit and the next. Pods that were kept out take the room meanwhile.
REST_SECONDS = 60


def next_wait(before: Wait | None, now: float, seconds: int, most: int) -> Wait | None:
    """The wait that a new reservation would be part of, or None if the app must rest first."""
    # Stored to the second, and never shorter than was asked.
    start = float(math.ceil(now))
    since = start
    if before is not None and now < before.until.timestamp() + REST_SECONDS:
        since = before.since.timestamp()
    until = min(start + seconds, since + most)
    return Wait(moment(since), moment(until)) if until > now else None


def rested_at(wait: Wait) -> float:
    return wait.until.timestamp() + REST_SECONDS

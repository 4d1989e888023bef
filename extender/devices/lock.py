"""HAMi's node lock: the annotation that tells the device plugin which pod it is serving."""

from datetime import UTC, datetime
from typing import NamedTuple

# One lock serves the plugins of all vendors.
LOCK = "hami.io/mutex.lock"
# On the pod. The plugin sets it to "success" as it unlocks.
BIND_PHASE = "hami.io/bind-phase"


class Lock(NamedTuple):
    # Unix seconds; 0 when unreadable, which makes the lock an expired one.
    taken: float
    # Both empty for the oldest form, a bare time.
    namespace: str = ""
    name: str = ""


def read_lock(text: str | None) -> Lock | None:
    if not text:
        return None
    stamp, *owner = text.split(",")
    try:
        taken = datetime.fromisoformat(stamp).timestamp()
    except (ValueError, OverflowError):
        return Lock(0)
    return Lock(taken, *owner) if len(owner) in (0, 2) else Lock(0)


def write_lock(now: float, namespace: str, name: str) -> str:
    return f"{datetime.fromtimestamp(now, UTC):%Y-%m-%dT%H:%M:%SZ},{namespace},{name}"

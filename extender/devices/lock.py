"""HAMi's node lock: the annotation that tells the device plugin which pod it is serving."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

# One lock serves the plugins of all vendors but one.
LOCK = "hami.io/mutex.lock"
# This one is a bare time, so its owner is kept beside it. A node is locked while either lock stands.
CAMBRICON_LOCK = "cambricon.com/dsmlu.lock"
_CAMBRICON_OWNER = "fastfit.dev/dsmlu-lock"
UNLOCKED: Mapping[str, str | None] = dict.fromkeys((LOCK, CAMBRICON_LOCK, _CAMBRICON_OWNER))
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


def standing_lock(annotations: Mapping[str, str]) -> Lock | None:
    if CAMBRICON_LOCK not in annotations or annotations.get(LOCK):
        return read_lock(annotations.get(LOCK))
    stamp, owned = annotations[CAMBRICON_LOCK], annotations.get(_CAMBRICON_OWNER, "")
    return read_lock(owned if owned.startswith(f"{stamp},") else stamp)


def locked(keys: Collection[str], text: str) -> dict[str, str | None]:
    """The annotations that take these locks, as a merge patch. `text` is from `write_lock`."""
    annotations = {LOCK: text if LOCK in keys else None}
    if CAMBRICON_LOCK in keys:
        annotations |= {CAMBRICON_LOCK: text.partition(",")[0], _CAMBRICON_OWNER: text}
    return annotations

"""Keeps work that evictions do not start from causing more and more of them."""

import math
from dataclasses import dataclass

_FIRST_SECONDS = 30
_LONGEST_SECONDS = 3600


@dataclass(slots=True)
class Backoff:
    rests_until: float = -math.inf
    evictions: int = 0

    def note_evictions(self, now: float) -> None:
        """The rest doubles each time."""
        self.rests_until = now + min(_FIRST_SECONDS * 2**self.evictions, _LONGEST_SECONDS)
        self.evictions = min(self.evictions + 1, 16)

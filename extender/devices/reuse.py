"""The kubelet hands an init container's devices on to the next container that asks for that resource.

With `enablegetpreferredallocation`, HAMi's plugin follows the kubelet, whatever card the annotation names.
"""

from collections.abc import Sequence
from itertools import pairwise

from extender.devices.asks import Ask


def heirs(asks: Sequence[Ask], resource: str) -> tuple[tuple[int, int], ...]:
    """Pairs of places in `asks`: an init container, and the container that inherits its cards."""
    if len(asks) < 2:
        return ()
    asking = [at for at, ask in enumerate(asks) if ask.resource == resource and ask.counted]
    return tuple((at, heir) for at, heir in pairwise(asking) if not asks[at].lasting)

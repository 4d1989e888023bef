from collections.abc import Callable

from _fastfit.codes import Policy
from _fastfit.rules import Rules

class Query:
    resources: tuple[tuple[str, int, bool], ...]
    rules: Rules
    def __init__(
        self,
        # Name, amount above 0, and whether to skip it on a node that does not advertise it.
        resources: tuple[tuple[str, int, bool], ...],
        rules: Rules,
        *,
        # Protocol, port, address.
        ports: tuple[tuple[str, int, str], ...] = (),
        # In start order: vendor, cards, MiB, percent, cores, least card size, and whether it keeps running.
        asks: tuple[tuple[str, int, int, int, int, int, bool], ...] = (),
        # Places in `asks`: an init container, and a later one that gets its cards wherever that can be done.
        heirs: tuple[tuple[int, int], ...] = (),
        # Shared cards on which it cannot be done do not fit.
        must_inherit: bool = False,
        allows_model: Callable[[str], bool] | None = None,
        allowed_ids: frozenset[str] | None = None,
        denied_ids: frozenset[str] | None = None,
        same_numa: bool = False,
        node_policy: Policy = ...,
        card_policy: Policy = ...,
        # The links between cards count for more than the two policies.
        by_links: bool = False,
        # Each container takes only cards that nobody uses.
        mutex: bool = False,
        # Cores are only an amount, as in a ResourceClaim. Whoever has all of them may still share the card.
        metered: bool = False,
        # The pod asks for MIG cards by their mode.
        names_mig: bool = False,
        # The pod holds these cards already, so neighbours that came later do not bar it by being there.
        promised: bool = False,
        # For each ask, the MIG instances that it must get: each a card and a placement's name.
        instances: tuple[tuple[tuple[str, str], ...], ...] = (),
        memory_quota: int | None = None,
        cores_quota: int | None = None,
        # The vendors whose cards those two do not count.
        outside_quota: tuple[str, ...] = (),
    ) -> None: ...

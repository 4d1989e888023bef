"""What each team of a sharing pool may borrow. Every question about a fit asks here, as it asks the quota."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import structs

from extender.devices.cards import Card
from extender.ledger import reasons
from extender.ledger.books import MODE_MARK, Books
from extender.ledger.holdings import Holdings
from extender.ledger.holds import Holds
from extender.ledger.overlay import Overlay
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.ledger.shapes import Shape
from extender.model.disruption import Disruption
from extender.model.lending import Meter, RecentUse, SharedPool, Stake, Use, added, borrows_more

# From here up are Kubernetes' own classes, without whose pods a node or the cluster fails.
CRITICAL_PRIORITY = 2_000_000_000

_ASSURED = Disruption(opt_out="a guarantee")


def never_borrows(pod: PodRecord) -> bool:
    """What could not be taken back is not lent. Nobody knows the rest of a group that is no gang."""
    if pod.disruption.opt_out or pod.disruption.daemon or pod.static:
        return True
    return pod.priority >= CRITICAL_PRIORITY or (pod.in_group and pod.gang is None)


def assured(pod: PodRecord) -> PodRecord:
    """The pod, such that it fits only within its team's claim."""
    return structs.replace(pod, disruption=_ASSURED)


class Loans:
    """A team may always use its claim. The rest is borrowed, and is subject to every limit."""

    def __init__(
        self,
        books: Books,
        holds: Holds,
        clock: Callable[[], float],
        freed: Callable[[str], None],
        narrow: Callable[[Shape], Shape],
    ) -> None:
        # Gives the terms. It is called when they are next needed after `invalidate`.
        self.read_pools: Callable[[], list[SharedPool]] = list
        # Called when the terms may have changed. A listener only takes notes.
        self.on_terms: list[Callable[[], None]] = []
        # By pool, and then by namespace.
        self.recent: dict[str, dict[str, RecentUse]] = {}
        # Grows whenever the terms, a node or a charge may have changed.
        self.serial = 0
        # The namespaces that cannot get their claim back because of the disruption budgets of others.
        self.obstructed: frozenset[str] = frozenset()
        # Those others, which borrow no more meanwhile.
        self.barred: frozenset[str] = frozenset()
        self._holdings = Holdings(books, narrow)
        self._books = books
        self._holds = holds
        self._clock = clock
        self._freed = freed
        self._stale = False
        self._pools: dict[str, SharedPool] = {}
        self._stakes: dict[str, dict[tuple[str, str], Stake]] = {}
        # By pool and key: all that may be lent, and how much of that each team has drawn.
        self._lendable: dict[tuple[str, str], int] = {}
        self._drawn: dict[tuple[str, str], int] | None = None
        self._paused: Mapping[str, Reason] = {}

    @property
    def pools(self) -> Mapping[str, SharedPool]:
        if self._stale:
            self._reload()
        return self._pools

    @property
    def holdings(self) -> Holdings:
        self.refresh()
        return self._holdings

    def covers(self, namespace: str) -> bool:
        if self._stale:
            self._reload()
        return namespace in self._stakes

    def shields(self, victim: PodRecord, preemptor: PodRecord) -> bool:
        """Priority counts only within a team, or a borrower could evict the owner that then evicts it."""
        rivals = victim.namespace != preemptor.namespace and preemptor.priority < CRITICAL_PRIORITY
        return (
            rivals
            and bool(victim.shape.asks)
            and self.covers(victim.namespace)
            and self.covers(preemptor.namespace)
        )

    def stakes(self, namespace: str) -> list[Stake]:
        return list(self._stakes[namespace].values()) if self.covers(namespace) else []

    def invalidate(self) -> None:
        if not self._stale:
            self._stale = True
            for listener in self.on_terms:
                listener()
            self._freed("")

    def imitate(self, real: "Loans") -> None:
        """For an imagined ledger: take the terms, and who may borrow no more, as they are now."""
        if pools := list(real.pools.values()):
            self.read_pools = lambda: pools
            self._paused, self.barred = real._paused, real.barred
            self.invalidate()

    def restrict(self, paused: Mapping[str, Reason], barred: frozenset[str]) -> None:
        """Let nobody borrow more from the `paused` pools, and the `barred` namespaces from none."""
        lifted = self._paused.keys() - paused.keys() or self.barred - barred
        self._paused, self.barred = paused, barred
        if lifted:
            self._freed("")

    def refresh(self) -> None:
        if self._stale:
            self._reload()
        if (changed := self._holdings.recount()) is not None:
            self.serial += 1
            self._drawn = None
            for namespace in changed:
                self._note_borrowing(namespace)

    def turn(self, namespace: str) -> float:
        """Of the teams that want to borrow, the one with the lowest goes first."""
        now, total = self._clock(), 0.0
        for pool in self.holdings.pools_of.get(namespace, ()):
            if recent := self.recent.get(pool.name, {}).get(namespace):
                total += (recent.borrowed + recent.at(now)) / pool.teams[namespace].weight
        return total

    def own_kinds(self, pods: Sequence[PodRecord]) -> list[Card]:
        """The kinds of card on which these pods of one team would all be within its claim."""
        holdings, namespace = self.holdings, pods[0].namespace
        if not self.covers(namespace):
            return []
        before, stakes = holdings.used.get(namespace, {}), self.stakes(namespace)
        prices = holdings.total_prices(pods).items()
        return [
            card for card, price in prices if price and not borrows_more(stakes, before, added(before, price))
        ]

    def objections(self, pod: PodRecord, overlay: Overlay) -> dict[str, Reason]:
        """The models of card that the pod may not take, as the kernel names them, and why."""
        holdings, found = self.holdings, {}
        shifts = holdings.shifts(overlay)
        for card, price in holdings.prices(pod).items():
            reason: Reason | None = reasons.SIZE_UNKNOWN_TO_POOL
            if not holdings.lacks_size(pod.namespace, card):
                reason = self._objection(pod, price, shifts, overlay)
            if reason is not None:
                found[f"{card.model}{MODE_MARK}{card.mode}"] = reason
        return found

    def refusal(self, pods: Sequence[PodRecord]) -> Reason | None:
        """Why these pods of one team may not all start, if that is so on every kind of card."""
        pod, found = max(pods, key=lambda each: bool(each.shape.asks)), []
        for price in self.holdings.total_prices(pods).values():
            if (reason := self._objection(pod, price, {}, Overlay(self._books))) is None:
                return None
            found.append(reason)
        return min(found, default=None)

    def _objection(
        self, pod: PodRecord, price: Use, shifts: Mapping[str, Use], overlay: Overlay
    ) -> Reason | None:
        real = self._holdings.used.get(pod.namespace, {})
        before = added(real, shifts.get(pod.namespace, {}))
        after = added(before, price)
        for place, stake in self._stakes[pod.namespace].items():
            borrowed = stake.borrowed(after)
            if borrowed <= stake.borrowed(before):
                continue
            # It takes room that its team has already been given: a hold, a slot, or a victim's.
            given = borrowed <= stake.borrowed(real)
            if never_borrows(pod) and (not given or self._displaces(pod, overlay)):
                return reasons.NEVER_BORROWS
            if given:
                continue
            if borrowed > stake.borrowing_limit:
                return reasons.BORROWING_LIMIT
            if pod.namespace in self.barred:
                return reasons.BORROWING_BARRED
            if stake.drawn(after) - stake.drawn(before) > self._spare(place, shifts):
                return reasons.NOTHING_TO_BORROW
            if paused := self._paused.get(stake.meter.pool):
                return paused
        return None

    def _displaces(self, pod: PodRecord, overlay: Overlay) -> bool:
        """Whether it counts on the room of other running pods of its team, which may have borrowed it."""
        for owner, node in overlay.removed():
            account = self._books.accounts.get(node)
            charge = account.charges.get(owner) if account else None
            runs = owner != pod.uid and self._holds.get(owner) is None
            if runs and charge and charge.pod.namespace == pod.namespace:
                return True
        return False

    def _spare(self, place: tuple[str, str], shifts: Mapping[str, Use]) -> int:
        used = self._holdings.used
        if self._drawn is None:
            self._drawn = dict.fromkeys(self._lendable, 0)
            for namespace, use in used.items():
                for each, stake in self._stakes[namespace].items():
                    self._drawn[each] += stake.drawn(use)
        spare = self._lendable[place] - self._drawn[place]
        for namespace, shift in shifts.items():
            if theirs := self._stakes.get(namespace, {}).get(place):
                real = used.get(namespace, {})
                spare -= theirs.drawn(added(real, shift)) - theirs.drawn(real)
        return spare

    def _reload(self) -> None:
        self._stale, self._drawn = False, None
        self.serial += 1
        earlier, self._pools = self._pools, {pool.name: pool for pool in self.read_pools()}
        self._stakes, self._lendable = {}, {}
        for pool in self._pools.values():
            self._lendable |= {(pool.name, key): size for key, size in pool.sizes.items()}
            for namespace, team in pool.teams.items():
                for stake in team.stakes:
                    self._stakes.setdefault(namespace, {})[pool.name, stake.meter.key] = stake
                    self._lendable[pool.name, stake.meter.key] -= stake.kept - stake.default
        self._holdings.set_pools(list(self._pools.values()))
        self._holdings.recount()
        self.recent = {name: self.recent.get(name, {}) for name in self._pools}
        for name in earlier.keys() & self._pools.keys():
            for namespace in earlier[name].teams.keys() - self._pools[name].teams.keys():
                self.recent[name].pop(namespace, None)
        for namespace in self._stakes:
            self._note_borrowing(namespace)

    def _note_borrowing(self, namespace: str) -> None:
        use: Mapping[Meter, int] = self._holdings.used.get(namespace, {})
        now = int(self._clock())
        for pool in self._holdings.pools_of.get(namespace, ()):
            stakes = pool.teams[namespace].stakes
            part = max(stake.borrowed(use) / max(pool.sizes[stake.meter.key], 1) for stake in stakes)
            known = self.recent[pool.name].get(namespace, RecentUse())
            if known.borrowed != part:
                self.recent[pool.name][namespace] = RecentUse(part, known.at(now), now)

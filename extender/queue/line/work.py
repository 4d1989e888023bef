"""One entry of the line: a single pod, or a gang's minimum."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import structs

from extender.cluster.pacing import Pacer
from extender.ledger.ledger import Ledger
from extender.ledger.loans import never_borrows
from extender.ledger.records import PodRecord
from extender.model.errors import InvalidInputError
from extender.placement.reservations import Reservations
from extender.placement.statement import ChargeKey, Statement
from extender.queue.gangs.gang import Gang, GangKey
from extender.queue.gangs.planning import plan_gang
from extender.queue.gangs.stand_ins import stand_ins
from extender.queue.line.runtimes import Runtimes

# A pod's UID, or a gang's key.
Key = str | GangKey
# Since when a pod has waited.
Since = Callable[[PodRecord], float]


class Rank(NamedTuple):
    """Work is served in this order. Work that declares no run time counts as longer than any that does."""

    minus_priority: int
    undeclared: bool
    # Cards times seconds, or cards alone.
    size: float
    since: float
    name: str


@dataclass(slots=True, eq=False)
class Work:
    key: Key
    # Those that must start together. For a gang that cannot start yet, those that exist.
    pods: list[PodRecord]
    gang: Gang | None
    name: str
    rank: Rank
    # Equal for work that fits wherever the other does.
    likeness: Hashable
    # Stand-ins for the members that are yet to be created.
    late: Sequence[PodRecord] = ()

    @property
    def demands(self) -> list[PodRecord]:
        """All that it needs room for."""
        return [*self.pods, *self.late]

    @property
    def namespace(self) -> str:
        return self.pods[0].namespace

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def priority(self) -> int:
        return -self.rank.minus_priority

    @property
    def since(self) -> float:
        return self.rank.since

    @property
    def seniority(self) -> tuple[int, float, str]:
        """The oldest of the highest priority is first in line."""
        return self.rank.minus_priority, self.rank.since, self.rank.name


def single(pod: PodRecord, runtimes: Runtimes, card_mib: int, since: Since) -> Work:
    rank = _rank([pod], pod.full_name, runtimes, card_mib, since)
    return Work(pod.uid, [pod], None, pod.name, rank, (id(pod.shape), pod.namespace, never_borrows(pod)))


def whole_gang(ledger: Ledger, gang: Gang, runtimes: Runtimes, card_mib: int, since: Since) -> Work:
    pods = gang.needs.pods or list(gang.waiting.values())
    late = _late(ledger, gang)
    rank = _rank([*pods, *late], f"{gang.key.namespace}/{gang.title}", runtimes, card_mib, since)
    return Work(gang.key, pods, gang, gang.title, rank, gang.needs.likeness or gang, late)


def first_of_each_kind(works: Iterable[Work]) -> list[Work]:
    kinds: dict[Hashable, Work] = {}
    for work in works:
        kinds.setdefault(work.likeness, work)
    return list(kinds.values())


async def find_room(
    keeper: Reservations,
    work: Work,
    pacer: Pacer,
    gone: list[ChargeKey],
    kept: Statement | None = None,
    nodes: frozenset[str] | None = None,
) -> list[PodRecord] | str:
    """Its pods as placed once the charges in `gone` have left, clear of what `kept` placed, or why not."""
    if work.gang is not None:
        plan = await plan_gang(keeper, work.gang, pacer, gone=gone, kept=kept)
        return plan if isinstance(plan, str) else [slot.pod for slot in (*plan.slots, *plan.late)]
    pod = keeper.kept_apart(work.pods[0])
    placed = Statement(keeper.ledger, gone).best(kept.ahead_of(pod) if kept else pod, nodes)
    return [placed] if placed else "no node has room for it"


def _late(ledger: Ledger, gang: Gang) -> list[PodRecord]:
    """They are taken to run as long as the member that they follow."""
    try:
        found = stand_ins(ledger, gang, gang.needs)
    except InvalidInputError:
        # `plan_gang` says why they are no possible pods.
        return []
    if found is None or not gang.needs.pods:
        return []
    pod, count = found
    member = max(gang.needs.pods, key=lambda each: bool(each.shape.asks))
    return [structs.replace(pod, timing=member.timing, controller=member.controller)] * count


def _rank(pods: list[PodRecord], name: str, runtimes: Runtimes, card_mib: int, since: Since) -> Rank:
    lengths = [runtimes.declared(pod) for pod in pods if pod.shape.asks]
    cards = sum(cards_of(pod, card_mib) for pod in pods)
    undeclared = None in lengths
    size = cards if undeclared else cards * max(filter(None, lengths), default=0)
    return Rank(-max(pod.priority for pod in pods), undeclared, size, min(map(since, pods)), name)


def cards_of(pod: PodRecord, card_mib: int) -> float:
    """A share in MiB counts as that part of a card of `card_mib`."""
    total = 0.0
    for ask in pod.shape.asks:
        if ask.lasting:
            share = min(ask.memory / card_mib, 1) if ask.memory else ask.percent / 100
            total += ask.count * max(share, ask.cores / 100)
    return total

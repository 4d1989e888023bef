"""Nodes and cards as users see them."""

from collections.abc import Mapping, Sequence

from msgspec import UNSET, Struct, UnsetType, field

from extender.devices.cards import ALL_CORES, Card
from extender.devices.instances import instance_named
from extender.devices.usage import Use
from extender.ledger.ledger import Ledger
from extender.ledger.nodes import NodeRecord
from extender.ledger.tally import Charge, card_users
from extender.model.autoscalers import LEAVING_TAINTS, is_leaving
from extender.model.objects import Taint
from extender.model.quantity import spell_count
from extender.placement.probes import TROUBLE_TAINTS

_UUID_LENGTH, _ID_START = 40, 12


class InstanceView(Struct, frozen=True, rename="camel"):
    """A MIG instance, on `size` of its card's memory slices."""

    profile: str
    start: int
    size: int


class MigView(Struct, frozen=True, rename="camel"):
    # Holds included, by their first slice.
    instances: list[InstanceView]
    # Those of which one more instance would fit, smallest first.
    free_profiles: list[str]

    @property
    def in_words(self) -> str:
        made = " ".join(each.profile for each in self.instances) or "no instances"
        return f"MIG: {made}; " + (f"room for {self.free_profiles[-1]}" if self.free_profiles else "full")


class CardView(Struct, frozen=True, rename="camel"):
    id: str
    model: str
    memory: int = field(name="memoryMiB")
    used_memory: int = field(name="usedMemoryMiB")
    used_cores: int
    # Everyone who is charged for it, as namespace/name.
    pods: list[str]
    # Those among them that are not bound yet.
    held_by: list[str]
    slots: int
    used_slots: int
    state: str
    # False where the node only counts its cards. Which pod has which is then a guess.
    shared: bool
    # For a card that is divided into MIG instances on demand.
    mig: MigView | UnsetType = UNSET
    # For a card whose cores are counted in units, and not in percent.
    cores: int | UnsetType = UNSET


class NodeView(Struct, frozen=True, rename="camel"):
    name: str
    allocatable: dict[str, str]
    requested: dict[str, str]
    cards: list[CardView]
    # Why its cards could not be read.
    problem: str
    # Why it takes no new pods, such as cordoned or unreachable.
    out_of_service: list[str] = field(default_factory=list)
    # The other taints that a pod has to tolerate, as kubectl writes them.
    taints: list[str] = field(default_factory=list)


def out_of_service(node: NodeRecord) -> list[str]:
    """Kubernetes marks each trouble with a taint, and those are what scheduling obeys."""
    words = ["cordoned"] if node.cordoned else []
    if is_leaving(node.taints):
        words.append("leaving")
    for taint in node.taints:
        if taint.key.startswith(TROUBLE_TAINTS) and taint.effect != "PreferNoSchedule":
            word = taint.key.removeprefix(TROUBLE_TAINTS)
            words.append("cordoned" if word == "unschedulable" else word)
    return list(dict.fromkeys(words))


def spell_taint(taint: Taint) -> str:
    """As kubectl writes it."""
    return f"{taint.key}={taint.value}:{taint.effect}" if taint.value else f"{taint.key}:{taint.effect}"


def taints_to_tolerate(node: NodeRecord) -> list[str]:
    return [
        spell_taint(taint)
        for taint in node.taints
        if not taint.key.startswith(TROUBLE_TAINTS) and taint.effect != "PreferNoSchedule"
        if taint.key not in LEAVING_TAINTS
    ]


def short_ids(ids: Sequence[str]) -> list[str]:
    """The start of a UUID tells a node's cards apart, and leaves room for their holders."""
    if len({each[:_ID_START] for each in ids}) < len(ids):
        return list(ids)
    return [f"{each[:_ID_START]}..." if len(each) >= _UUID_LENGTH else each for each in ids]


def short_number(number: float) -> str:
    return f"{number:,.1f}".removesuffix(".0")


def view_mig(card: Card, use: Use, charges: Mapping[str, Charge]) -> MigView:
    shares = (share for charge in charges.values() for each in charge.pod.cards for share in each)
    made = filter(None, {instance_named(share.instance) for share in shares if share.card == card.id})
    free = (instance_named(each.name) for each in card.placements if not each.slices & use.exclusive)
    return MigView(
        [InstanceView(*each) for each in sorted(made, key=lambda each: (each.start, each))],
        list(dict.fromkeys(each.profile for each in free if each)),
    )


def view_node(ledger: Ledger, name: str) -> NodeView:
    """Used figures include holds."""
    node, tally = ledger.nodes[name], ledger.tally(name)
    charges = ledger.charges(name)
    owners: dict[str, dict[str, str]] = {card.id: {} for card in node.cards}
    for owner, card_id, _ in card_users(node, charges):
        owners[card_id][owner] = charges[owner].pod.full_name
    cards = []
    for card in node.cards:
        use, users = tally.use(card), owners[card.id]
        cards.append(
            CardView(
                id=card.id,
                model=card.model,
                memory=card.memory,
                used_memory=use.memory,
                used_cores=use.cores,
                pods=sorted(users.values()),
                held_by=sorted(pod for owner, pod in users.items() if ledger.holds.get(owner)),
                slots=card.slots,
                used_slots=use.slots,
                state=card.state,
                shared=not card.whole,
                mig=view_mig(card, use, charges) if card.placements else UNSET,
                cores=card.cores if 0 < card.cores < ALL_CORES and not card.whole else UNSET,
            )
        )
    requested = {resource: tally.requested.get(resource, 0) for resource in node.allocatable}
    amounts = _spelled(node.allocatable), _spelled(requested)
    return NodeView(name, *amounts, cards, node.problem, out_of_service(node), taints_to_tolerate(node))


def _spelled(counts: dict[str, int]) -> dict[str, str]:
    return {resource: spell_count(resource, count) for resource, count in sorted(counts.items())}

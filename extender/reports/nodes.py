"""Nodes and cards as users see them."""

from msgspec import Struct, field

from extender.ledger.ledger import Ledger
from extender.ledger.tally import card_users
from extender.model.quantity import spell_count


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


class NodeView(Struct, frozen=True):
    name: str
    allocatable: dict[str, str]
    requested: dict[str, str]
    cards: list[CardView]
    # Why its cards could not be read.
    problem: str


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
            )
        )
    requested = {resource: tally.requested.get(resource, 0) for resource in node.allocatable}
    return NodeView(name, _spelled(node.allocatable), _spelled(requested), cards, node.problem)


def _spelled(counts: dict[str, int]) -> dict[str, str]:
    return {resource: spell_count(resource, count) for resource, count in sorted(counts.items())}

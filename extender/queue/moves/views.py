"""Plans as callers see them."""

from typing import Literal

from msgspec import Struct, field

from extender.queue.moves.planner import Plan
from extender.queue.moves.store import StoredPlan

State = Literal["Planned", "Moving", "Done"]


class MoveView(Struct, rename="camel"):
    pod: str
    source: str = field(name="from")
    to: str
    # Empty on a node that only counts its cards.
    from_cards: list[str]
    to_cards: list[str]
    state: State = "Planned"


class Defrag(Struct, rename="camel", kw_only=True):
    # In the order in which they are made.
    moves: list[MoveView] = field(default_factory=list)
    # The waiting pods that could then run, as namespace/name.
    unblocks: list[str] = field(default_factory=list)
    # The pod or the gang.
    work: str = ""
    # Planned, Underway, Completed or Stopped; or why there are no moves.
    reason: str
    message: str
    warnings: list[str] = field(default_factory=list)


def planned(plan: Plan, message: str) -> Defrag:
    moves = [
        MoveView(old.full_name, old.node, to.node, old.card_ids, to.card_ids) for (old, *_), to in plan.moves
    ]
    unblocks = [pod.full_name for pod in plan.work.pods]
    return Defrag(moves=moves, unblocks=unblocks, work=plan.work.full_name, reason="Planned", message=message)


def progress(plan: StoredPlan, reason: str, message: str) -> Defrag:
    moves = []
    for step in plan.steps:
        cards = list(dict.fromkeys(share.card for shares in step.cards for share in shares))
        moves.append(MoveView(step.full_name, step.source, step.node, step.source_cards, cards))
        if step.began is not None:
            moves[-1].state = "Done" if step.done else "Moving"
    return Defrag(
        moves=moves, unblocks=list(plan.pods.values()), work=plan.work, reason=reason, message=message
    )

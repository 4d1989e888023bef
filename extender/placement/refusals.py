"""Reads the kernel's refusals: which nodes gave a kind of reason, and the nearest reasons in words."""

from collections import Counter
from collections.abc import Callable

from extender.ledger.question import Question, Verdicts
from extender.ledger.reasons import PASSING, Reason


def refused_nodes(question: Question, verdicts: Verdicts, because: Callable[[Reason], bool]) -> set[str]:
    matching = {verdict for verdict in verdicts.tally() if because(question.reason(verdict))}
    return {node for node, verdict in verdicts.failed().items() if verdict in matching}


def distance(reason: Reason) -> int:
    """How far from fitting a node with this reason is."""
    if reason.name in PASSING:
        return PASSING.index(reason.name)
    if reason.resolvable:
        return len(PASSING)
    if reason.about_cards:
        return len(PASSING) + 1
    return len(PASSING) + (2 if reason.resource else 3)


def nearest_reasons(reasons: Counter[Reason], most: int) -> str:
    """The commonest would not do: the one node that nearly fits is what the work waits for."""
    ordered = sorted(reasons, key=lambda reason: (distance(reason), -reasons[reason], reason.text))
    parts = [f"{reasons[reason]} {reason.text}" for reason in ordered[:most]]
    if others := sum(reasons[reason] for reason in ordered[most:]):
        parts.append(f"{others} for other reasons")
    return ", ".join(parts)

"""Reads the kernel's refusals: which nodes gave a kind of reason, and the commonest reasons in words."""

from collections import Counter
from collections.abc import Callable

from extender.ledger.question import Question, Verdicts
from extender.ledger.reasons import Reason


def refused_nodes(question: Question, verdicts: Verdicts, because: Callable[[Reason], bool]) -> set[str]:
    matching = {verdict for verdict in verdicts.tally() if because(question.reason(verdict))}
    return {node for node, verdict in verdicts.failed().items() if verdict in matching}


def commonest(reasons: Counter[Reason], most: int) -> str:
    return ", ".join(f"{nodes} {reason.text}" for reason, nodes in reasons.most_common(most))

"""Words the refusal of a pod that fits nowhere, for a kube-scheduler that has looked at only some nodes.

kube-scheduler counts its own reasons among the nodes that it happened to pass, and retries in a hot loop
while that message changes. A reason from fastfit replaces its own, so each node that it may have refused is
named. That also lets it preempt there.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from extender.ledger.question import Question, Verdicts
from extender.ledger.reasons import Reason

FILTERED = Reason("Filtered", "node(s) didn't pass kube-scheduler's own filters", resolvable=True)
# Long lists slow kube-scheduler down, so this many nodes stand for a reason that only fastfit can give.
FEW = 5
# This is repeated for every node, so it is short.
SENT_ON_AT_ONCE = "SentOn to its nominated node"


class Refusals(NamedTuple):
    """Each has texts by node."""

    resolvable: dict[str, str]
    unresolvable: dict[str, str]


def word_refusals(question: Question, verdicts: Verdicts, held_back: Reason | None, hidden: bool) -> Refusals:
    """For a scan of all nodes. With `hidden`, any node may fail a filter that fastfit cannot check."""
    tally, failed = verdicts.tally(), verdicts.failed()
    refusals, named = Refusals({}, {}), Counter[str]()

    def name(nodes: list[str], reason: Reason, every: bool) -> None:
        chosen = nodes if every or hidden else nodes[: max(FEW - named[reason.text], 0)]
        named[reason.text] += len(chosen)
        texts = refusals.resolvable if reason.resolvable else refusals.unresolvable
        texts.update(dict.fromkeys(chosen, reason.text))

    for verdict in tally:
        reason = question.reason(verdict)
        nodes = list(failed) if len(tally) == 1 else [node for node in failed if failed[node] == verdict]
        name(nodes, reason if reason.resolvable else held_back or reason, every=not reason.about_cards)
    name(verdicts.passed(), held_back or FILTERED, every=held_back is None)
    return refusals


def word_sending_on(nodes: Iterable[str], offered: str) -> Refusals:
    """For a pod that has been nominated, and must not preempt.

    kube-scheduler clears the nomination if no node is resolvable. So one is, where it needs no victims.
    """
    return Refusals({offered: SENT_ON_AT_ONCE}, {node: SENT_ON_AT_ONCE for node in nodes if node != offered})

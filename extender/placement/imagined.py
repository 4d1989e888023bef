"""A cluster as it would be without some nodes, or with more. It is a private ledger that no verb reads."""

from collections.abc import Collection, Iterator
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from extender.cluster.pacing import Pacer
from extender.devices.cards import Card
from extender.ledger.ledger import Ledger
from extender.ledger.nodes import NodeRecord
from extender.ledger.records import PodRecord
from extender.model.autoscalers import LEAVING_TAINTS
from extender.model.objects import Taint
from extender.placement.neighbours import Neighbourhood
from extender.placement.probes import TROUBLE_TAINTS
from extender.placement.together import Wanted

HOSTNAME = "kubernetes.io/hostname"
# Storage drivers tie a volume to one node with labels such as topology.topolvm.io/node.
_NAMING_LABELS = ("node", "nodename", "nodeid", "hostname")
# These say what is happening to one node, and not what kind of node it is.
_PASSING_TAINTS = (
    TROUBLE_TAINTS,
    "node.cloudprovider.kubernetes.io/",
    *LEAVING_TAINTS,
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/unregistered",
)
_PASSING_STATES = ("unhealthy", "cordoned", "paused")


class Newcomers(NamedTuple):
    """How an app's pods fared in an imagined cluster."""

    # Each with its namespace/name.
    pods: list[tuple[str, Wanted]]
    warnings: list[str]
    # One for each pod if the app was admitted, and otherwise none.
    places: list[PodRecord]
    # It was refused only for want of room, and some of its pods could run without the others.
    one_by_one: bool = False
    reason: str = ""
    message: str = ""
    # All that its pods' places depend on was checked.
    certain: bool = True


class ImaginedCluster:
    """Made by `imagine`. Statements and trials work on its `ledger` as they do on the real one."""

    def __init__(self, real: Ledger) -> None:
        self.ledger = Ledger(real.settings, real.clock)
        self.neighbourhood = Neighbourhood(self.ledger)
        # The names of the imaginary nodes, in the order in which they were added.
        self.added: list[str] = []
        self._real_nodes = dict(real.nodes)
        # By node, also for the nodes that were left out, since those may still be copied.
        self._daemons: dict[str, list[PodRecord]] = {}
        self._serial = count(1)
        self._settled = count(1)

    def add_like(self, template: str) -> str:
        """Add a healthy copy of a real node, with only its DaemonSet and static pods. Return its name."""
        return self.add_as(self._real_nodes[template])

    def add_as(self, template: NodeRecord) -> str:
        """The same, for a real node that the caller has altered, or for one that it has made up."""
        names = (f"{template.name}-new-{number}" for number in self._serial)
        name = next(each for each in names if each not in self._real_nodes and not self.ledger.charges(each))
        fresh = _fresh_node(template, name)
        self.ledger.copy_node(fresh)
        pairs = zip(fresh.cards, template.cards, strict=True)
        self.ledger.dra.likenesses |= {copy.id: card.id for copy, card in pairs if card.dra}
        for pod in self._daemons.get(template.name, ()):
            self.ledger.copy_pod(_fresh_pod(pod, name))
        self.added.append(name)
        return name

    def take_away(self, node: str) -> None:
        """Take back an `add_like`, with all that is on that node."""
        self.added.remove(node)
        for owner in list(self.ledger.charges(node)):
            self.ledger.remove_pod(owner)
        self.ledger.remove_node(node)

    def settle(self, placed: PodRecord) -> None:
        """Count a pod that a trial placed as running there, so that later trials work around it."""
        key = placed.uid or f"imagined {next(self._settled)}"
        self.ledger.remove_pod(key)
        self.ledger.copy_pod(placed if placed.uid else replace(placed, uid=key, name=key))

    def note_daemon(self, pod: PodRecord) -> None:
        for node in _home_of(pod):
            self._daemons.setdefault(node, []).append(pod)


async def imagine(real: Ledger, pacer: Pacer, without: Collection[str] = ()) -> ImaginedCluster:
    """Copy the ledger as it is now, but for those nodes and the pods and holds on them.

    Records are shared, yet the work grows with the cluster. Make one copy, and run many trials on it.
    """
    real.holds.expire()
    imagined, gone = ImaginedCluster(real), frozenset(without)
    nodes, pods = list(real.nodes.values()), list(real.pods.values())
    # A slot that is lent is charged through its borrower's hold.
    holds = [hold for hold in real.holds if not hold.lent_to]
    ledger = imagined.ledger
    for namespace in {namespace for namespace, _ in real.quotas.keys()}:  # noqa: SIM118
        for quota in real.quotas.objects(namespace):
            ledger.apply_quota(quota)
    async for node in pacer.over(nodes):
        if node.name not in gone:
            ledger.copy_node(node)
    async for pod in pacer.over(pods):
        if stays_with_node(pod) and not pod.terminating:
            imagined.note_daemon(pod)
        if pod.node not in gone:
            ledger.copy_pod(pod)
    async for hold in pacer.over(holds):
        if hold.pod.node not in gone:
            ledger.holds.put(hold.owner, hold.pod, hold.kind)
    ledger.dra.imitate(real.dra, gone)
    ledger.loans.imitate(real.loans)
    while not ledger.settle(1):
        await pacer.breathe()
    return imagined


def stays_with_node(pod: PodRecord) -> bool:
    """Whether it is one of the pods that come and go with a node: a DaemonSet's, or a static one."""
    return pod.static or pod.disruption.daemon


def lasting_taints(node: NodeRecord) -> tuple[Taint, ...]:
    return tuple(each for each in node.taints if not each.key.startswith(_PASSING_TAINTS))


def _home_of(pod: PodRecord) -> Iterator[str]:
    """A DaemonSet's pod that is still waiting names its node in its affinity."""
    required = pod.shape.spec.affinity.node_affinity.required
    if pod.node:
        yield pod.node
    elif required is not None:
        fields = (each for term in required.node_selector_terms[:1] for each in term.match_fields)
        yield from (name for each in fields if each.operator == "In" for name in each.values[:1])


def _fresh_node(template: NodeRecord, name: str) -> NodeRecord:
    own = (template.name, template.labels.get(HOSTNAME))
    renamed = {
        key: name
        for key, value in template.labels.items()
        if value in own and key.lower().endswith(_NAMING_LABELS)
    }
    return replace(
        template,
        name=name,
        labels=template.labels | renamed | {HOSTNAME: name},
        taints=lasting_taints(template),
        cordoned=False,
        cards=tuple(_fresh_card(card, name) for card in template.cards),
    )


def _fresh_card(card: Card, node: str) -> Card:
    state = "ready" if card.state in _PASSING_STATES else card.state
    return replace(card, id=_fresh_id(card.id, node), state=state)


def _fresh_pod(pod: PodRecord, node: str) -> PodRecord:
    cards = tuple(tuple(each._replace(card=_fresh_id(each.card, node)) for each in own) for own in pod.cards)
    return replace(pod, uid=f"{pod.uid} on {node}", name=f"{pod.name} on {node}", node=node, cards=cards)


def _fresh_id(card: str, node: str) -> str:
    return f"{node}/{card}"

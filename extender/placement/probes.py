"""Made-up and altered pods, with which the kernel is asked how much room there is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from msgspec import structs

from extender.cluster.pacing import Pacer
from extender.devices.asks import Ask
from extender.devices.dra.wants import ANY_WAY
from extender.devices.selection import Selection
from extender.ledger.ledger import Ledger
from extender.ledger.question import Question, make_offer
from extender.ledger.records import PodRecord
from extender.ledger.shapes import Shape
from extender.model.objects import Affinity, NodeAffinity, NodeSelector, PodSpec, Toleration
from extender.model.requests import BURSTABLE

ANY_TAINT = (Toleration(operator="Exists"),)
# Kubernetes' own taints mark a node that is ill or cordoned, which is no place to send anyone.
TROUBLE_TAINTS = "node.kubernetes.io/"


def weightless(pod: PodRecord, spec: PodSpec) -> PodRecord:
    """A pod that asks for nothing, so that only the node rules in `spec` can turn it away."""
    return structs.replace(pod, shape=replace(pod.shape, requests={}, ports=(), asks=(), spec=spec))


def nodes_allowing(ledger: Ledger, pod: PodRecord, spec: PodSpec) -> list[str]:
    return Question(ledger, weightless(pod, spec)).scan(make_offer(ledger)).passed()


def nodes_matching(
    ledger: Ledger, pod: PodRecord, selectors: Iterable[NodeSelector]
) -> frozenset[str] | None:
    """The nodes that match every selector. None, which stands for all, if there is no selector."""
    specs = (PodSpec(affinity=Affinity(NodeAffinity(each)), tolerations=ANY_TAINT) for each in selectors)
    found = [frozenset(nodes_allowing(ledger, pod, spec)) for spec in specs]
    return frozenset.intersection(*found) if found else None


def on_cards(pod: PodRecord, ids: Iterable[str]) -> PodRecord:
    """A pod that takes no other cards."""
    selection = structs.replace(pod.shape.selection, use_ids=frozenset(ids))
    return structs.replace(pod, shape=replace(pod.shape, selection=selection))


def without_quota(pod: PodRecord) -> PodRecord:
    """No quota is in a namespace without a name."""
    return structs.replace(pod, namespace="")


def without_rules(pod: PodRecord) -> PodRecord:
    """A new pod of the same size that any node may take. The ledger keeps no rules for a bound pod."""
    shape = replace(pod.shape, spec=PodSpec(tolerations=ANY_TAINT))
    return without_quota(structs.replace(pod.placed("", ()), uid="", shape=shape))


def one_of_each_shape(pods: Iterable[PodRecord]) -> list[PodRecord]:
    """Pods that are alike share their shape, so one question serves them all."""
    return list({id(pod.shape): pod for pod in pods}.values())


@dataclass(frozen=True, slots=True)
class Probe:
    """A pod of no namespace, so under no quota."""

    # Millicores and bytes.
    cpu: int = 0
    memory: int = 0
    # With no resource it asks for no card.
    resource: str = ""
    cards: int = 1
    # MiB on each card; when 0, `percent` of each.
    gpu_memory: int = 0
    percent: int = 0
    cores: int = 0
    tolerated: frozenset[str] = frozenset()

    def question(self, ledger: Ledger, card_ids: Iterable[str] = ()) -> Question:
        amounts = {"pods": 1, "cpu": self.cpu, "memory": self.memory}
        asks: tuple[Ask, ...] = ()
        if self.resource:
            # A node whose cards are only for claims advertises none.
            amounts[self.resource] = 0 if ledger.dra.catalogue.devices else self.cards
            size = self.gpu_memory
            ask = Ask("probe", 0, self.resource, self.cards, size, self.percent, self.cores, size)
            asks = (ledger.sources.rounded(ask),)
        shape = Shape(
            requests={name: amount for name, amount in amounts.items() if amount},
            ports=(),
            asks=asks,
            qos=BURSTABLE,
            containers=1,
            selection=Selection("binpack", "binpack", use_ids=frozenset(card_ids)),
            spec=PodSpec(tolerations=tuple(Toleration(key, "Exists") for key in sorted(self.tolerated))),
            problem="",
            vendors=ledger.sources.vendors_of(asks),
            claims=ANY_WAY if ledger.dra.bars_cards else None,
        )
        return Question(ledger, PodRecord("", "", "probe", "", shape))

    def fits(self, ledger: Ledger) -> bool:
        return self.question(ledger).scan(make_offer(ledger)).fitting > 0

    def nodes(self, ledger: Ledger) -> list[str]:
        return self.question(ledger).scan(make_offer(ledger)).passed()


async def grown(ledger: Ledger, sized: Callable[[int], Probe], least: int, most: int, pacer: Pacer) -> Probe:
    """The largest of `sized(least)` to `sized(most)` that fits, or the first if none does."""
    while least < most:
        await pacer.breathe()
        middle = (least + most + 1) // 2
        if sized(middle).fits(ledger):
            least = middle
        else:
            most = middle - 1
    return sized(least)


def smaller(one: Probe, other: Probe) -> Probe:
    """No larger than either, in any respect."""
    return replace(
        one,
        cpu=min(one.cpu, other.cpu),
        memory=min(one.memory, other.memory),
        gpu_memory=min(one.gpu_memory, other.gpu_memory),
        percent=min(one.percent, other.percent),
        cores=min(one.cores, other.cores),
    )

"""Decides which nodes could go, because the pods on them would fit elsewhere. It writes nothing."""

from collections.abc import Collection

from msgspec.structs import replace

from extender.cluster.interface import ApiError
from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model.autoscalers import LEAVING_TAINTS, NO_NOTES, is_leaving
from extender.model.errors import InvalidInputError
from extender.model.growth import KeptFor
from extender.model.objects import Taint
from extender.placement.imagined import ImaginedCluster, imagine, stays_with_node
from extender.placement.movers import MoverReader
from extender.placement.probes import one_of_each_shape, without_rules
from extender.placement.statement import Statement
from extender.placement.together import Wanted, place_together
from extender.placement.trial import FitError
from extender.queue.autoscaling.node_types import group_of
from extender.queue.gangs.gangs import Gangs

_AS_IF_LEAVING = Taint(LEAVING_TAINTS[0], effect="NoSchedule")


def reserved_nodes(ledger: Ledger) -> set[str]:
    """A slot counts while a pod is on its way into it, as when a gang's members wait for each other."""
    return {hold.pod.node for hold in ledger.holds if hold.kind == "reserved"}


def holds_cards(ledger: Ledger, node: str) -> bool:
    return any(map(_has_cards, _residents(ledger, node)))


class Drains:
    """Empties node after node in one trial, so that all that it lets go could go together."""

    def __init__(self, core: Core, gangs: Gangs) -> None:
        self._core = core
        self._gangs = gangs
        # By UID. A pod's rules never change, so each is read from the API once.
        self._successors: dict[str, Wanted | None] = {}

    async def examine(self, staying: Collection[str], pacer: Pacer) -> dict[str, KeptFor | None]:
        """Why each node must stay, or None. Idle nodes and those in `staying` are not tried."""
        real = self._core.ledger
        cluster = await imagine(real, pacer)
        ledger, reader = cluster.ledger, MoverReader(self._core.cluster, real, pacer)
        known = pacer.over(self._successors.items())
        self._successors = {uid: each async for uid, each in known if uid in ledger.pods}
        nodes = pacer.over(ledger.nodes.values())
        order = sorted([(self._order(ledger, node.name), node.name) async for node in nodes if node.cards])
        verdicts: dict[str, KeptFor | None] = {}
        async for _, name in pacer.over(order):
            leaving = is_leaving(ledger.nodes[name].taints)
            stays = name in staying or real.node_notes.get(name, NO_NOTES).kept_by_others
            if name in verdicts or (stays and not leaving):
                continue
            moved = await self._drain(cluster, reader, name, pacer)
            if moved is None:
                verdicts[name] = "PodsDoNotFitElsewhere"
                continue
            if moved:
                verdicts[name] = None
            for pod in moved:
                if pod.shape.asks:
                    verdicts.setdefault(pod.node, "RoomForOtherNode")
        return verdicts

    def _order(self, ledger: Ledger, name: str) -> tuple[bool, bool, bool, bool, int]:
        """Leaving nodes need room first. Of the others, those go first that an autoscaler would remove.

        A node that is free to go keeps its turn, so two that could each go do not change places.
        """
        node, holders = ledger.nodes[name], [pod for pod in _residents(ledger, name) if _has_cards(pod)]
        return (
            not is_leaving(node.taints),
            not group_of(node.labels, self._core.settings.autoscaling),
            bool(holders),
            bool(self._core.ledger.node_notes.get(name, NO_NOTES).own_marks),
            len(holders),
        )

    async def _drain(
        self, cluster: ImaginedCluster, reader: MoverReader, name: str, pacer: Pacer
    ) -> list[PodRecord] | None:
        """Move its pods and close it, or change nothing. Where no card is held, the autoscaler can judge."""
        ledger = cluster.ledger
        node = ledger.nodes[name]
        pods = _residents(ledger, name) if holds_cards(ledger, name) else []
        ledger.copy_node(replace(node, taints=(*node.taints, _AS_IF_LEAVING)))
        moved = await self._move(cluster, reader, pods, pacer) if pods else []
        if moved is None:
            ledger.copy_node(node)
            return None
        for old, new in zip(pods, moved, strict=True):
            cluster.settle(replace(new, uid=old.uid))
        return moved

    async def _move(
        self, cluster: ImaginedCluster, reader: MoverReader, pods: list[PodRecord], pacer: Pacer
    ) -> list[PodRecord] | None:
        # On a full cluster this settles it, and spares the API server the reads.
        async for pod in pacer.over(one_of_each_shape(pod for pod in pods if pod.shape.asks)):
            if not Statement(cluster.ledger).scan(without_rules(pod)).fitting:
                return None
        wanted = []
        for pod in pods:
            successor = await self._successor(reader, pod)
            if successor is None:
                return None
            wanted.append(successor)
        gone = [(pod.uid, pod.node) for pod in pods]
        found = await place_together(
            cluster.ledger, cluster.neighbourhood, wanted, gone, pacer, thorough=False
        )
        return None if isinstance(found, FitError) else found.pods

    async def _successor(self, reader: MoverReader, pod: PodRecord) -> Wanted | None:
        """None if it is not sure what the pod needs."""
        if pod.uid not in self._successors:
            try:
                mover = await reader.read(pod)
            except InvalidInputError:
                mover = None
            except ApiError:
                return None
            sure = mover is not None and not mover.doubts
            self._successors[pod.uid] = Wanted(mover.successor, mover.ties) if mover and sure else None
        wanted, gang = self._successors[pod.uid], self._gangs.of(pod)
        if wanted is None or gang is None:
            return wanted
        return wanted._replace(pod=self._gangs.within_topology(gang, wanted.pod))


def _residents(ledger: Ledger, node: str) -> list[PodRecord]:
    """The pods that would have to start again elsewhere."""
    pods = (charge.pod for charge in ledger.charges(node).values())
    return [pod for pod in pods if pod.uid in ledger.pods and not (pod.terminating or stays_with_node(pod))]


def _has_cards(pod: PodRecord) -> bool:
    """A claim that pods share is charged to none of them."""
    return bool(pod.shape.asks or (pod.shape.claims and pod.shape.claims.node))

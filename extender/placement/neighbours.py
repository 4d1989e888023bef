"""The pods that a newcomer's rules can see, and those whose own rules can keep it out."""

from collections.abc import Container, Iterable, Iterator, Sequence

from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.placement.topology import Neighbours, repelling_keys, repelling_terms, repels_abroad


class Neighbourhood:
    """Few pods have required anti-affinity. They are indexed, so that no trial walks all pods."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # Bound pods by UID. Replicas share a key, so their rules are read once.
        self._repelling: dict[tuple[str, int], dict[str, PodRecord]] = {}
        for pod in ledger.pods.values():
            self._note_pod(None, pod)
        ledger.on_pod.append(self._note_pod)

    def repels(self, pod: PodRecord) -> bool:
        """Whether anti-affinity keeps it apart from a bound pod that has such rules."""
        return any(repelling_keys(pod, next(iter(each.values()))) for each in self._repelling.values())

    def around(self, kinds: Sequence[PodRecord], gone: Container[str]) -> Neighbours:
        """For pods of these kinds, once the charges of the owners in `gone` have left."""
        ledger, namespaces = self._ledger, {pod.namespace for pod in kinds}
        held = [hold.pod for hold in ledger.holds if not hold.lent_to and hold.owner not in gone]

        def near() -> Iterator[PodRecord]:
            for namespace in namespaces:
                pods = list(ledger.pods_in(namespace).values())
                yield from (pod for pod in pods if pod.node and pod.uid not in gone)
            yield from (pod for pod in held if pod.namespace in namespaces)

        def repelling() -> Iterator[tuple[PodRecord, Iterable[str]]]:
            awaited: dict[tuple[str, int], list[PodRecord]] = {}
            for pod in filter(repelling_terms, held):
                awaited.setdefault(_key(pod), []).append(pod)
            for replicas in (*awaited.values(), *(list(each.values()) for each in self._repelling.values())):
                if replicas[0].namespace in namespaces or repels_abroad(replicas[0]):
                    yield replicas[0], (pod.node for pod in replicas if pod.uid not in gone)

        return Neighbours(near(), repelling())

    def _note_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if old is not None and old.node and repelling_terms(old):
            replicas = self._repelling[_key(old)]
            del replicas[old.uid]
            if not replicas:
                del self._repelling[_key(old)]
        if new is not None and new.node and repelling_terms(new):
            self._repelling.setdefault(_key(new), {})[new.uid] = new


def _key(pod: PodRecord) -> tuple[str, int]:
    return pod.namespace, id(pod.shape)

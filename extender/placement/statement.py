"""A plan under construction: evict these, place those, does it fit, roll back to here."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import structs

from extender.cluster.pacing import Pacer
from extender.devices.cards import Assignment
from extender.devices.sources import NVIDIA_METER
from extender.ledger.ledger import Ledger
from extender.ledger.question import Question, Verdicts, make_offer
from extender.ledger.quotas import GpuLimit
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.ledger.tally import Charge, GpuTotal, Tally

# A charge, by its owner and its node. The owner is a pod's UID, or the key of a slot.
ChargeKey = tuple[str, str]


class _Step(NamedTuple):
    key: ChargeKey
    # None for an eviction.
    pod: PodRecord | None
    # The node's version when the pod was found to fit.
    version: int
    # The step on the same charge that this one overrides.
    earlier: "_Step | None"


class Statement:
    """It lies over the ledger as that is at each question, so it may be kept across an await.

    Nothing in it is real until `Reservations.commit`.
    """

    def __init__(self, ledger: Ledger, evicted: Iterable[ChargeKey] = ()) -> None:
        self.ledger = ledger
        self._overlay = ledger.overlay()
        self._steps: list[_Step] = []
        self._latest: dict[ChargeKey, _Step] = {}
        for owner, node in evicted:
            self.evict(owner, node)

    @classmethod
    def without(cls, ledger: Ledger, pod: PodRecord) -> "Statement":
        """The cluster as the pod sees it: without its own hold or charge."""
        node = ledger.charged_on(pod.uid)
        return cls(ledger, [(pod.uid, node)] if node else [])

    @property
    def evicted(self) -> list[ChargeKey]:
        return [key for key, step in self._latest.items() if step.pod is None]

    @property
    def placed(self) -> list[PodRecord]:
        return [step.pod for step in self._latest.values() if step.pod is not None]

    def evict(self, owner: str, node: str) -> None:
        """Count that charge as gone."""
        self._add_step((owner, node), None)

    def place(self, owner: str, pod: PodRecord) -> None:
        """Charge a result of `assign` or `best`, with no await since."""
        self._add_step((owner, pod.node), pod)

    def checkpoint(self) -> int:
        return len(self._steps)

    def rollback(self, checkpoint: int) -> None:
        while len(self._steps) > checkpoint:
            step = self._steps.pop()
            if step.earlier is None:
                del self._latest[step.key]
                self._overlay.undo(*step.key)
            else:
                self._apply(step.earlier)

    def ahead_of(self, pod: PodRecord) -> PodRecord:
        """The pod, such that every question about it counts what this statement has placed as taken."""
        return structs.replace(pod, kept_room=self._overlay)

    def question(self, pod: PodRecord, as_kubelet: bool = False) -> Question:
        """Valid until the next await, or the next change to this statement."""
        return Question(self.ledger, pod, self._overlay, as_kubelet)

    def assign(self, pod: PodRecord, node: str, cards: Assignment = ()) -> PodRecord | Reason:
        """Return the pod as it would be placed on the node, on `cards` if those serve, or why not."""
        return self.question(pod).assign(node, cards)

    def fits_on(self, pod: PodRecord, node: str, cards: Assignment = ()) -> PodRecord | None:
        placed = self.assign(pod, node, cards)
        return placed if isinstance(placed, PodRecord) else None

    def scan(self, pod: PodRecord, nodes: Iterable[str] | None = None, scored: bool = False) -> Verdicts:
        return self.question(pod).scan(make_offer(self.ledger, nodes), scored)

    def best(self, pod: PodRecord, nodes: Iterable[str] | None = None) -> PodRecord | None:
        """Return the pod as it would be placed on the best of the nodes, or of all."""
        node = self.scan(pod, nodes, scored=True).best()
        return None if node is None else self.fits_on(pod, node)

    def still_fits(self) -> bool:
        """Whether every placement has survived what happened since it was made. This does not yield."""
        return all(map(self.recheck, self.doubtful()))

    def doubtful(self) -> list[ChargeKey]:
        """The placements that may no longer fit."""
        ledger = self.ledger
        ledger.refresh()
        found, last_with_cards = [], {}
        for key, step in self._latest.items():
            if step.pod is None:
                continue
            if key[1] not in ledger.nodes or ledger.version(key[1]) != step.version:
                found.append(key)
            if step.pod.shape.asks:
                last_with_cards[step.pod.namespace] = key, step.pod
        # A quota can be used up from any node, so one pod under each is always asked again.
        return found + [key for key, pod in last_with_cards.values() if ledger.under_quota(pod)]

    def recheck(self, key: ChargeKey) -> bool:
        """Whether that placement fits now. If so, it is not in doubt until its node changes again."""
        step = self._latest[key]
        if step.pod is None or step.pod.node not in self.ledger.nodes:
            return False
        checkpoint = self.checkpoint()
        self.evict(*key)
        again = self.assign(step.pod, step.pod.node, step.pod.cards)
        self.rollback(checkpoint)
        if again != step.pod:
            return False
        self._latest[key] = step._replace(version=self.ledger.version(step.pod.node))
        return True

    async def weigh(self, pacer: Pacer) -> None:
        """Add up the changed nodes in slices, which the next scan would otherwise do at once."""
        for node in self._overlay.unweighed():
            await pacer.breathe()
            self._overlay.loads(node)

    def charges(self, node: str) -> Mapping[str, Charge]:
        return self._overlay.charges(node)

    def tally(self, node: str) -> Tally:
        return self._overlay.tally(node)

    def gpu_used(self, namespace: str, meter: str = NVIDIA_METER) -> GpuTotal:
        return self._overlay.gpu_used(namespace, meter)

    def over_quota(self, namespace: str, limits: Mapping[str, GpuLimit] | None = None) -> bool:
        """Whether it uses more than one of these limits allows; by default, any of its own."""
        limits = self.ledger.quotas.limits(namespace) if limits is None else limits
        return any(limit.exceeded_by(self.gpu_used(namespace, meter)) for meter, limit in limits.items())

    def _add_step(self, key: ChargeKey, pod: PodRecord | None) -> None:
        step = _Step(key, pod, 0 if pod is None else self.ledger.version(pod.node), self._latest.get(key))
        self._steps.append(step)
        self._apply(step)

    def _apply(self, step: _Step) -> None:
        self._latest[step.key] = step
        if step.pod is None:
            self._overlay.remove(*step.key)
        else:
            self._overlay.add(step.key[0], step.pod)

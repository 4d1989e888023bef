"""The nodes on which kube-scheduler would accept the members of gangs that wait.

Only it knows about volumes and pod affinity. It vouches for a node by offering it or proposing victims there.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from extender.ledger.question import Verdicts
from extender.ledger.records import PodRecord
from extender.queue.gangs.gang import Gang

# It takes kube-scheduler some seconds to try all members of a large gang.
FRESH_SECONDS = 30
# An offer of 5,000 nodes takes some 200 kB, so only this many are kept unasked.
_KINDS_KEPT = 128

# By node, the UIDs of the pods that must go first.
Vouched = Mapping[str, Sequence[str]]


@dataclass(slots=True)
class _Voucher:
    offered: Verdicts | None = None
    offered_at: float = 0
    # By node: its victims, and when.
    proposed: dict[str, tuple[Sequence[str], float]] = field(default_factory=dict)
    latest: float = 0


class Vouchers:
    def __init__(self, clock: Callable[[], float]) -> None:
        # The gang whose members were last woken to be tried again.
        self.asked: Gang | None = None
        self._clock = clock
        # By gang, and the identity of a member's shape.
        self._vouchers: dict[tuple[Gang, int], _Voucher] = {}

    def note_offer(self, gang: Gang, pod: PodRecord, refused: Verdicts) -> None:
        if voucher := self._voucher(gang, pod):
            voucher.offered, voucher.offered_at = refused, voucher.latest

    def note_sample(self, gang: Gang, pod: PodRecord, nodes: Iterable[str]) -> None:
        if voucher := self._voucher(gang, pod):
            voucher.proposed |= dict.fromkeys(nodes, ((), voucher.latest))

    def note_proposal(self, gang: Gang, pod: PodRecord, victims: Vouched) -> None:
        """It proposes only a sample of the nodes each time, so those of all alike members are added up."""
        if voucher := self._voucher(gang, pod):
            voucher.proposed |= {
                node: (required_of(pod, uids), voucher.latest) for node, uids in victims.items()
            }

    def nodes(self, gang: Gang, pod: PodRecord) -> Vouched:
        voucher, since = self._vouchers.get((gang, id(pod.shape)), _Voucher()), self._clock() - FRESH_SECONDS
        found = {node: uids for node, (uids, at) in voucher.proposed.items() if at >= since}
        if voucher.offered is not None and voucher.offered_at >= since:
            found |= dict.fromkeys(voucher.offered.failed(), ())
        return found

    def forget_old(self) -> None:
        since = self._clock() - FRESH_SECONDS
        self._vouchers = {key: voucher for key, voucher in self._vouchers.items() if voucher.latest >= since}

    def _voucher(self, gang: Gang, pod: PodRecord) -> _Voucher | None:
        key = gang, id(pod.shape)
        if key not in self._vouchers and len(self._vouchers) >= _KINDS_KEPT and gang is not self.asked:
            return None
        voucher = self._vouchers.setdefault(key, _Voucher())
        voucher.latest = self._clock()
        return voucher


def required_of(pod: PodRecord, proposed: Sequence[str]) -> Sequence[str]:
    """Other victims will do, unless kube-scheduler may have chosen these for their volumes or claims."""
    return proposed if pod.shape.spec.volumes or pod.shape.claims_left_to_kube_scheduler else ()

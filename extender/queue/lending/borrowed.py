"""Which of a team's running work is borrowed, and so may be evicted. It writes nothing."""

from collections.abc import Iterable, Set
from typing import NamedTuple

from extender.ledger.ledger import Ledger
from extender.ledger.loans import never_borrows
from extender.ledger.records import PodRecord
from extender.model.lending import Use, added, borrows_more
from extender.queue.gangs.gang import Gang
from extender.queue.gangs.gangs import Gangs
from extender.queue.gangs.minimums import minimum_bound


class Job(NamedTuple):
    """Pods that run together or not at all: one pod, or the minimum of a gang."""

    pods: list[PodRecord]
    use: Use


class Borrower:
    """One team's running work, as it was when this was made.

    Its claim is filled with the work that may not be evicted, and then with each job that still fits, the
    oldest first. No eviction may leave the claim less full than that. Each reclaim fills its own claim
    further, so the claims only ever get fuller, and teams cannot evict each other in a loop.
    """

    def __init__(
        self, ledger: Ledger, gangs: Gangs, namespace: str, staying: Iterable[PodRecord], kept: Use
    ) -> None:
        """`kept` is what the team holds beside its pods, and cannot lose."""
        holdings = ledger.loans.holdings
        self._stakes = ledger.loans.stakes(namespace)
        self._firm = kept
        self._uses: dict[str, Use] = {}
        self._by_gang: dict[Gang | str, list[PodRecord]] = {}
        # By UID, for the pods that could be evicted: when their minimum run time is over.
        self.matures: dict[str, float] = {}
        for pod in sorted(staying, key=lambda pod: (pod.started, pod.name)):
            self._uses[pod.uid] = holdings.of(pod.uid, pod.node)
            self._by_gang.setdefault(gangs.of(pod) or pod.uid, []).append(pod)
        for key, pods in list(self._by_gang.items()):
            use = self._use_of(pods)
            if not use or any(map(never_borrows, pods)):
                self._firm = added(self._firm, use)
                del self._by_gang[key]
            else:
                # A member that joins later must not make its gang young again.
                least = max(ledger.loans.pools[meter.pool].min_runtime for meter in use)
                self.matures |= {pod.uid: pods[0].started + least for pod in pods}
        self._covered, self.borrowed = self._fill(frozenset())
        self._borrowed_pods = {pod.uid for job in self.borrowed for pod in job.pods}
        self._known: dict[frozenset[str], bool] = {}

    def can_spare(self, uids: frozenset[str]) -> bool:
        """Older work may go in place of borrowed work, if that then fills the claim just as well."""
        if uids <= self._borrowed_pods:
            return True
        if uids not in self._known:
            covered, _ = self._fill(uids)
            self._known[uids] = all(now >= before for now, before in zip(covered, self._covered, strict=True))
        return self._known[uids]

    def _fill(self, gone: Set[str]) -> tuple[list[int], list[Job]]:
        """Return how full the claim is under each key, and the jobs that did not fit in it."""
        total, beyond = self._firm, []
        for job in self._jobs(gone):
            more = added(total, job.use)
            if borrows_more(self._stakes, total, more):
                beyond.append(job)
            else:
                total = more
        return [stake.covered(total) for stake in self._stakes], beyond

    def _jobs(self, gone: Set[str]) -> Iterable[Job]:
        for key, members in self._by_gang.items():
            pods = [pod for pod in members if pod.uid not in gone]
            least = max(minimum_bound(key), 1) if isinstance(key, Gang) else 1
            for together in (pods[:least], *([pod] for pod in pods[least:])):
                yield Job(together, self._use_of(together))

    def _use_of(self, pods: list[PodRecord]) -> Use:
        total: Use = {}
        for pod in pods:
            total = added(total, self._uses[pod.uid])
        return total

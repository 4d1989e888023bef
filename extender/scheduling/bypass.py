"""Keeps the pods that do not pass through fastfit's scheduler within their team's claim on a sharing pool.

The ResourceQuota cannot, for it would stop the pods that may borrow as well.
"""

from msgspec.structs import replace

from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model.lending import Use, added, borrows_more
from extender.model.objects import Pod
from extender.scheduling.mutation import PodRefusedError

# A pod that was let in shows in the ledger within this time, or was never created.
_IN_FLIGHT_SECONDS = 2


class Bypassers:
    def __init__(self, ledger: Ledger, scheduler_names: tuple[str, ...]) -> None:
        self._ledger = ledger
        self._ours = scheduler_names
        # The pods that were just let in, and when.
        self._admitted: list[tuple[PodRecord, float]] = []

    def admit(self, given: Pod, dry_run: bool) -> None:
        """Raise InvalidInputError if this new pod would skip the scheduler and go beyond the claim."""
        if given.spec.scheduler_name in self._ours and not given.spec.node_name:
            return
        ledger, now = self._ledger, self._ledger.clock()
        # Where fastfit allocates devices, it reads the claims only of its own profile's pods.
        pod = ledger.read_any(replace(given, spec=replace(given.spec, scheduler_name=ledger.dra.profile)))
        if pod.static or not pod.shape.asks:
            return
        existing = ledger.pods_in(pod.namespace)
        self._admitted = [(each, at) for each, at in self._admitted if at > now - _IN_FLIGHT_SECONDS]
        # Several webhooks are called for one pod.
        by_name = {each.name: each for each, _ in self._admitted if each.namespace == pod.namespace}
        coming = [each for name, each in by_name.items() if name not in existing and name != pod.name]
        coming += [
            each
            for each in existing.values()
            if each.scheduler not in self._ours and not ledger.charged_on(each.uid)
        ]
        before = ledger.loans.holdings.used.get(pod.namespace, {})
        for each in coming:
            before = added(before, self._dearest(each))
        if borrows_more(ledger.loans.stakes(pod.namespace), before, added(before, self._dearest(pod))):
            raise PodRefusedError(
                "OverClaim",
                f"exceeded quota: the pod would take namespace {pod.namespace} beyond its claim, and only "
                f"pods that fastfit schedules may borrow; set schedulerName: {self._ours[0]} and no nodeName",
            )
        # A name may be generated only after the mutating webhook. The validating one then sees it.
        if pod.name and not dry_run:
            self._admitted.append((pod, now))

    def _dearest(self, pod: PodRecord) -> Use:
        """Nothing says which cards it will get, unless it names its node."""
        holdings, node = self._ledger.loans.holdings, pod.shape.spec.node_name
        most: Use = {}
        there = holdings.kinds_on(node)
        for card, price in holdings.prices(pod).items():
            if card in there or not there:
                most = {**most, **{meter: max(size, most.get(meter, 0)) for meter, size in price.items()}}
        return most

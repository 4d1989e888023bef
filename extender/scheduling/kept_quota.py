"""Keeps a namespace's ResourceQuota for the pods that have room reserved and do not exist yet.

The API server counts only the pods that exist, so it would give that quota to whichever comes first.
"""

from collections import Counter

from extender.ledger.records import PodRecord
from extender.model.costs import Cost, total_under
from extender.model.errors import InvalidInputError
from extender.model.requests import exact_amounts
from extender.placement.reservations import Reservations

# A pod that was let in shows in its quota's status within this time, or was never created.
_IN_FLIGHT_SECONDS = 2


class KeptQuota:
    def __init__(self, keeper: Reservations) -> None:
        self._keeper = keeper
        # By namespace and quota: what is used once the pods just let in exist, and until when that holds.
        self._expected: dict[tuple[str, str], tuple[Counter[str], float]] = {}

    def admit(self, pod: PodRecord, cost: Cost, dry_run: bool) -> None:
        """Raise InvalidInputError if this new pod would take quota that is kept for others."""
        ledger, now = self._keeper.ledger, self._keeper.ledger.clock()
        if self._keeper.awaits(pod):
            return
        promised, expected = self._keeper.promised(pod.namespace), {}
        self._expected = {key: each for key, each in self._expected.items() if each[1] > now}
        for quota in ledger.quotas.objects(pod.namespace):
            key = pod.namespace, quota.metadata.name
            wanted, kept = total_under(quota, [cost]), total_under(quota, promised)
            reported = Counter(exact_amounts(quota.status.used, "a ResourceQuota"))
            used = reported | self._expected[key][0] if key in self._expected else reported
            for name, hard in exact_amounts(quota.spec.hard, "a ResourceQuota").items():
                # A pod that is over the quota anyway gets the API server's own words.
                fits_alone = wanted[name] and reported[name] + wanted[name] <= hard
                if fits_alone and kept[name] and used[name] + kept[name] + wanted[name] > hard:
                    raise InvalidInputError(
                        f"exceeded quota: the {name} that this pod needs is reserved for an app in namespace "
                        f"{pod.namespace}; try again once that app's pods exist, or raise the quota"
                    )
            expected[key] = used + wanted, now + _IN_FLIGHT_SECONDS
        if not dry_run:
            self._expected |= expected

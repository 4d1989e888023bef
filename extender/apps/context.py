"""What the parts of this package share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from extender.apps.admission.creation import Mutate
from extender.apps.pod_index import PodIndex
from extender.apps.reservations import AppReservations
from extender.apps.resource import Key
from extender.apps.store import AppStore
from extender.cluster.interface import Cluster
from extender.cluster.usage import Usage
from extender.ledger.ledger import Ledger
from extender.model.objects import Named
from extender.placement.neighbours import Neighbourhood
from extender.settings import Settings


@dataclass(frozen=True, slots=True)
class Context:
    cluster: Cluster
    ledger: Ledger
    neighbourhood: Neighbourhood
    settings: Settings
    # By "" and name.
    namespaces: Mapping[Key, Named]
    usage: Usage
    pod_index: PodIndex
    reservations: AppReservations
    store: AppStore
    mutate: Mutate
    # Raises unless this replica may grant or write.
    check: Callable[[], None]

    def namespace_label(self, namespace: str, key: str) -> str:
        known = self.namespaces.get(("", namespace))
        return known.metadata.labels.get(key, "") if known else ""

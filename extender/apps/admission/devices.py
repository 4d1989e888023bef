"""An app's pods that get their cards through ResourceClaims."""

from collections.abc import Iterable, Iterator

import msgspec

from extender.apps.admission.lister import Lister
from extender.devices.dra.claims import pack_spec, references
from extender.ledger.dra.claims import CLAIM_SPECS
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model.objects import Pod

_QUOTA_KEY = ".deviceclass.resource.k8s.io/devices"


def claim_notes(ledger: Ledger, lister: Lister, pod: Pod, namespace: str) -> dict[str, str]:
    """The annotation with which a slot keeps its size, whether or not the app's templates exist yet."""
    if not (pod.spec.resource_claims and ledger.dra.catalogue.devices):
        return {}
    specs = {}
    for reference in references(pod):
        spec = ledger.dra.spec_of(namespace, reference) or lister.own_claim_spec(namespace, reference)
        if spec is not None and ledger.dra.has_classes_for(spec):
            specs[reference.name] = msgspec.Raw(pack_spec(spec))
    return {CLAIM_SPECS: msgspec.json.encode(specs).decode()}


def unchecked_claims(ledger: Ledger, pod: PodRecord) -> Iterator[str]:
    """What a yes leaves out, for a pod whose devices fastfit chooses."""
    if any(each.resource_claim_name for each in pod.shape.spec.resource_claims):
        yield "which other pods share its ResourceClaim"
    quotas = ledger.quotas.objects(pod.namespace)
    if any(key.endswith(_QUOTA_KEY) for quota in quotas for key in quota.spec.hard):
        yield "the namespace's quota of devices"


def guessed_devices(ledger: Ledger, pods: Iterable[PodRecord]) -> Iterator[str]:
    for pod in pods:
        node = ledger.nodes.get(pod.node)
        if node is not None and node.has_by_claim(pod) and not pod.shape.devices_chosen:
            yield "kube-scheduler chooses the DRA devices of its pods, and does not know which are reserved"
            return

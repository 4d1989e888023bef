"""A ResourceClaim, as the ledger keeps it."""

from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Struct

from extender.devices.dra.devices import DRIVERS, DeviceKey, consumed
from extender.devices.dra.wants import filters_of
from extender.model.dra import ClaimSpec, ResourceClaim
from extender.model.objects import Pod
from extender.model.sharing import shared

# On a claim: the UID of the pod for which fastfit allocates it. It is written before the allocation.
ALLOCATED_FOR = "fastfit.dev/allocated-for"
# On a claim that stands for a pod's plain request.
FOR_PLAIN_REQUEST = "resource.kubernetes.io/extended-resource-claim"

# A namespace and a name.
Key = tuple[str, str]


class Given(NamedTuple):
    """One device of an allocation."""

    request: str
    device: DeviceKey
    # By name, in billionths. None for all of it.
    taken: tuple[tuple[str, int], ...] | None


class Claim(Struct, frozen=True, gc=False):
    namespace: str
    name: str
    uid: str
    version: str
    # Claims from one template share these bytes.
    packed_spec: bytes
    allocated: bool
    # Of the two drivers, and without admin access, which takes nothing from others.
    given: tuple[Given, ...]
    # The UIDs for which it is reserved.
    users: tuple[str, ...]
    allocated_for: str
    deleting: bool
    for_plain_request: bool

    @property
    def key(self) -> Key:
        return self.namespace, self.name

    @property
    def spec(self) -> ClaimSpec:
        return unpack_spec(self.packed_spec)


class Reference(NamedTuple):
    """One of a pod's `resourceClaims`."""

    name: str
    # Empty until Kubernetes has made it from the template.
    claim: str
    template: str = ""


def read_claim(claim: ResourceClaim) -> Claim:
    """May raise InvalidInputError."""
    meta, allocation = claim.metadata, claim.status.allocation
    given = []
    for result in allocation.devices.results if allocation else ():
        if result.driver in DRIVERS and not result.admin_access:
            taken = consumed(result)
            device = DeviceKey(result.driver, result.pool, result.device)
            given.append(Given(shared(result.request), shared(device), _pairs(taken)))
    return Claim(
        namespace=shared(meta.namespace or "default"),
        name=meta.name,
        uid=meta.uid,
        version=meta.resource_version,
        packed_spec=pack_spec(claim.spec),
        allocated=allocation is not None,
        given=tuple(given),
        users=tuple(each.uid for each in claim.status.reserved_for),
        allocated_for=meta.annotations.get(ALLOCATED_FOR, ""),
        deleting=meta.deletion_timestamp is not None,
        for_plain_request=meta.annotations.get(FOR_PLAIN_REQUEST) == "true",
    )


def pack_spec(spec: ClaimSpec) -> bytes:
    """Raises InvalidInputError for a bad quantity, so that no later reader meets one."""
    list(filters_of(spec))
    return shared(msgspec.json.encode(spec))


@lru_cache(maxsize=1024)
def unpack_spec(packed: bytes) -> ClaimSpec:
    return msgspec.json.decode(packed, type=ClaimSpec)


def references(pod: Pod) -> tuple[Reference, ...]:
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    return tuple(
        Reference(
            each.name, each.resource_claim_name or made.get(each.name, ""), each.resource_claim_template_name
        )
        for each in pod.spec.resource_claims
        # A status without a name says that no claim is needed.
        if made.get(each.name) != ""
    )


def plain_claim_of(pod: Pod) -> str:
    """The name of the claim that was made for its plain request, or ""."""
    status = pod.status.extended_resource_claim_status
    return status.resource_claim_name if status else ""


def _pairs(taken: dict[str, int] | None) -> tuple[tuple[str, int], ...] | None:
    return None if taken is None else shared(tuple(sorted(taken.items())))

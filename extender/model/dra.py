"""The fields of resource.k8s.io objects that fastfit reads."""

from typing import Any

from msgspec import field

from extender.model.objects import Metadata, Present, Shaped, Taint
from extender.model.quantity import Quantity


class Attribute(Shaped, frozen=True):
    text: str | None = field(default=None, name="string")
    number: int | None = field(default=None, name="int")
    truth: bool | None = field(default=None, name="bool")
    version: str | None = None


class Range(Shaped, frozen=True):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(Shaped, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: Range | None = None


class Capacity(Shaped, frozen=True):
    value: Quantity = 0
    request_policy: RequestPolicy = RequestPolicy()


class ListedDevice(Shaped, frozen=True):
    name: str = ""
    attributes: dict[str, Attribute] = field(default_factory=dict)
    capacity: dict[str, Capacity] = field(default_factory=dict)
    allow_multiple_allocations: bool = False
    consumes_counters: tuple[Present, ...] = ()
    taints: tuple[Taint, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    node_name: str = ""


class Pool(Shaped, frozen=True):
    name: str = ""
    generation: int = 0


class SliceSpec(Shaped, frozen=True):
    driver: str = ""
    node_name: str = ""
    pool: Pool = Pool()
    devices: tuple[ListedDevice, ...] = ()


class ResourceSlice(Shaped, frozen=True):
    api_version: str = ""
    metadata: Metadata = field(default_factory=Metadata)
    spec: SliceSpec = SliceSpec()

    @property
    def readable_spec(self) -> SliceSpec | None:
        """A saved slice of an older version has its devices in another form."""
        return (
            self.spec if self.api_version in ("", "resource.k8s.io/v1", "resource.k8s.io/v1beta2") else None
        )


class Cel(Shaped, frozen=True):
    expression: str = ""


class Selector(Shaped, frozen=True):
    cel: Cel = Cel()


class ClassSpec(Shaped, frozen=True):
    selectors: tuple[Selector, ...] = ()
    config: tuple[dict[str, Any], ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: ClassSpec = ClassSpec()


class CapacityRequests(Shaped, frozen=True):
    requests: dict[str, Quantity] = field(default_factory=dict)


class Exactly(Shaped, frozen=True):
    device_class_name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Present, ...] = ()
    capacity: CapacityRequests = field(default_factory=CapacityRequests)


class Request(Shaped, frozen=True):
    name: str = ""
    exactly: Exactly | None = None
    first_available: tuple[Exactly, ...] = ()


class DeviceClaim(Shaped, frozen=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Present, ...] = ()
    config: tuple[dict[str, Any], ...] = ()


class ClaimSpec(Shaped, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class Result(Shaped, frozen=True):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    consumed_capacity: dict[str, Quantity] | None = None


class Results(Shaped, frozen=True):
    results: tuple[Result, ...] = ()


class Allocation(Shaped, frozen=True):
    devices: Results = Results()


class Consumer(Shaped, frozen=True):
    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""


class ClaimStatus(Shaped, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class TemplateSpec(Shaped, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class ResourceClaimTemplate(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: TemplateSpec = TemplateSpec()

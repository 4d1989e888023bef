"""What callers send about an app, and what they get back."""

from collections import Counter
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from extender.model import quantity
from extender.model.errors import InvalidInputError, quoted
from extender.model.quantity import Quantity

DnsLabel = Annotated[
    str,
    Meta(
        pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?\Z",
        description="a name of lower-case letters, digits and dashes",
        max_length=63,
    ),
]
DnsName = Annotated[
    str,
    Meta(
        pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*\Z",
        description="a name of lower-case letters, digits, dots and dashes",
        max_length=253,
    ),
]
Operation = Literal["install", "resume", "upgrade"]
State = Literal["Starting", "Running", "Unschedulable", "Stopped"]

INSTANCE_LABEL = "app.kubernetes.io/instance"


class UnknownAppError(InvalidInputError):
    """There is no such app."""


class NotStoppedError(InvalidInputError):
    """Only a stopped app can be resumed."""


class Strict(Struct, rename="camel", frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A misspelt field is an error, never "no requirement"."""


class AppRequirement(Strict, frozen=True):
    cpu: Quantity | None = None
    memory: Quantity | None = None
    disk: Quantity | None = None
    # Memory on one card.
    gpu: Quantity | None = None
    gpu_type: str = ""

    def amounts(self) -> dict[str, int]:
        """Millicores for cpu, bytes for memory, disk and gpu."""
        given = {"cpu": self.cpu, "memory": self.memory, "disk": self.disk, "gpu": self.gpu}
        sizes = {
            name: quantity.to_count(name, quantity.amount(0 if size is None else size, f"requirement.{name}"))
            for name, size in given.items()
        }
        refuse_card_count(sizes["gpu"], self.gpu, "requirement.gpu")
        return sizes

    def spelled(self) -> "AppRequirement":
        """With every amount as text, as the App resource stores it."""
        sizes = (self.cpu, self.memory, self.disk, self.gpu)
        cpu, memory, disk, gpu = (None if size is None else str(size) for size in sizes)
        return AppRequirement(cpu, memory, disk, gpu, self.gpu_type)


def refuse_card_count(size: int, written: object, where: str) -> None:
    if 0 < size < quantity.MIB:
        raise InvalidInputError(
            f"{where}: {quoted(written)} is under 1Mi, and looks like a count of cards; "
            "this is memory on one card, so write it like 16Gi"
        )


class SharedServer(Strict, frozen=True):
    """The pods in `namespace` with the labels of `selector`; or else those of instance `name`; or all."""

    namespace: DnsLabel
    name: str = ""
    selector: dict[str, str] = field(default_factory=dict)

    @property
    def labels(self) -> dict[str, str]:
        return self.selector or ({INSTANCE_LABEL: self.name} if self.name else {})


class AdmitApp(Strict, frozen=True):
    name: DnsName
    namespace: DnsLabel = "default"
    op: Operation | None = None
    reserve: bool = False
    reserve_seconds: Annotated[int, Meta(ge=1)] | None = None
    # Answer, and record nothing.
    dry_run: bool = False
    requirement: AppRequirement | None = None
    # Objects, or the text that `helm template` prints.
    manifests: list[dict[str, Any]] | str | None = None
    # Each is "Kind" or "Kind/name".
    skip: tuple[str, ...] = ()
    shared_server: SharedServer | None = None
    stop_when_unschedulable: bool = False

    @property
    def is_question(self) -> bool:
        """Nothing is recorded or held, so the right to read is enough."""
        return self.dry_run or (self.op == "resume" and not self.reserve)


class StopApp(Strict, frozen=True):
    # Stop its shared server too.
    server: bool = False


class ResumeApp(Strict, frozen=True):
    reserve: bool = True


class Reply(Struct, rename="camel", frozen=True):
    pass


class Failure(Reply, frozen=True):
    resource: str
    reason: str
    message: str


class Placement(Reply, frozen=True):
    workload: str
    node: str
    cards: list[str]


class Admitted(Reply, frozen=True, kw_only=True):
    code: int = 200
    admitted: bool = True
    op: Operation
    guaranteed: bool = False
    usage_source: str
    placements: list[Placement]
    warnings: list[str]
    reserved_until: str | None = None

    @property
    def places(self) -> Counter[tuple[str, str, str]]:
        """How many pods go to each workload, node and cards."""
        return Counter((each.workload, each.node, ", ".join(each.cards)) for each in self.placements)


class Refused(Reply, frozen=True, kw_only=True):
    """The top level repeats the first failure."""

    code: int = 400
    admitted: bool = False
    op: Operation
    resource: str
    reason: str
    message: str
    failures: list[Failure]
    usage_source: str
    warnings: list[str]


def refuse(op: Operation, failures: list[Failure], usage_source: str, warnings: list[str]) -> Refused:
    first = failures[0]
    return Refused(
        op=op,
        resource=first.resource,
        reason=first.reason,
        message=first.message,
        failures=failures,
        usage_source=usage_source,
        warnings=warnings,
    )


class AppPod(Reply, frozen=True):
    namespace: str
    name: str
    uid: str
    node: str
    state: Literal["Starting", "Running", "Unschedulable", "Terminating"]
    server: bool


class AppStatus(Reply, frozen=True):
    state: State
    reason: str
    message: str
    pods: list[AppPod]


class StopResult(Reply, frozen=True):
    state: State
    stopped: list[str]
    # Each names something that goes on running, and why.
    not_stopped: list[str]
    # Nothing goes on running, except a shared server that was not asked to stop. Older servers leave it out.
    complete: bool | UnsetType = UNSET

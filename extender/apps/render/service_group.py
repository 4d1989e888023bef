"""A service group, as `/v1/workloads/render` takes it."""

from typing import Annotated, Any

from msgspec import Meta, field

from extender.apps.messages import DnsLabel, Reply, Strict
from extender.model.quantity import Quantity

Port = Annotated[int, Meta(ge=1, le=65535)]
_Variable = Annotated[
    str, Meta(pattern=r"^[-._a-zA-Z][-._a-zA-Z0-9]*\Z", description="a variable name such as LOG_LEVEL")
]
_Key = Annotated[
    str,
    Meta(
        pattern=r"^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?\Z",
        description="a label key such as example.com/tier",
    ),
]


class ServiceResources(Strict, frozen=True):
    cpu: Quantity
    memory: Quantity
    # Memory on one card.
    gpu: Quantity | None = None


class Bind(Strict, frozen=True):
    host_path: str = ""
    container_path: str = ""
    read_only: bool = False


class HttpCheck(Strict, frozen=True):
    port: Port
    path: str = "/"


class HealthCheck(Strict, frozen=True):
    http: HttpCheck | None = None
    # A shell command.
    exec: str = ""
    # Seconds that the service may fail its check before it is restarted.
    duration: Annotated[int, Meta(ge=0, le=1_000_000)] = 0


class Service(Strict, frozen=True):
    image: Annotated[str, Meta(pattern=r"^[^\s{}]+\Z", description="an image such as postgres:17")]
    resources: ServiceResources
    name: str = ""
    cmd: str = ""
    ports: tuple[Port, ...] = ()
    env: dict[_Variable, str | int | float | bool] = field(default_factory=dict)
    binds: tuple[Bind, ...] = ()
    health_check: HealthCheck = HealthCheck()
    annotations: dict[_Key, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Only a call back into Python lets the event loop run while a thread checks a large group."""


class ServiceGroup(Strict, frozen=True):
    # It names a Service, and starts a label value that Kubernetes ends with a hash.
    name: Annotated[
        str,
        Meta(
            pattern=r"^[a-z]([-a-z0-9]*[a-z0-9])?\Z",
            description="a lower-case name that starts with a letter",
            max_length=52,
        ),
    ]
    services: Annotated[tuple[Service, ...], Meta(min_length=1)]
    namespace: DnsLabel = "default"
    workspace: Annotated[
        str,
        Meta(
            pattern=r"^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?\Z",
            description="a label value such as dev",
            max_length=32,
        ),
    ] = ""
    # Replaces the workspace's CPU ratio.
    cpu_ratio: Annotated[float, Meta(ge=1, le=1e6)] | None = None
    annotations: dict[_Key, str] = field(default_factory=dict)
    # The one node that it must run on.
    host: str = ""
    # The resource that counts its kind of card, if that is not NVIDIA's.
    gpu_type: str = ""


class Rendered(Reply, frozen=True):
    manifests: list[dict[str, Any]]

"""The `apps` block: admission and the verdict after it."""

from typing import Annotated

from msgspec import Meta, field

from extender.settings.kinds import KindDescription
from extender.settings.section import Section

# Settings lie below the model, so its quantity parser is out of reach. This is the part that people write.
Amount = (
    Annotated[
        str,
        Meta(
            pattern=r"^([0-9]{1,18}(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE])?$",
            description="an amount such as 2, 500m or 5Gi",
            max_length=40,
        ),
    ]
    | Annotated[int, Meta(ge=0)]
    | Annotated[float, Meta(ge=0, le=1e18)]
)
_Positive = Annotated[int, Meta(ge=1, le=1_000_000_000)]

_ROOT = '{mountpoint="/"}'
_CONTAINERS = '{container!="",container!="POD"}'


class OwnerLimits(Section, frozen=True):
    # 0 is no limit.
    cpu: Amount = 0
    memory: Amount = 0


class Queries(Section, frozen=True):
    """Cores and bytes. The defaults read node-exporter, and cAdvisor for pods."""

    cpu_used: str = 'sum(rate(node_cpu_seconds_total{mode!~"idle|iowait|guest|guest_nice"}[5m]))'
    cpu_total: str = 'count(node_cpu_seconds_total{mode="idle"})'
    memory_used: str = "sum(node_memory_MemTotal_bytes - node_memory_MemAvailable_bytes)"
    memory_total: str = "sum(node_memory_MemTotal_bytes)"
    disk_used: str = f"sum(node_filesystem_size_bytes{_ROOT} - node_filesystem_avail_bytes{_ROOT})"
    disk_total: str = f"sum(node_filesystem_size_bytes{_ROOT})"
    pod_cpu: str = f"sum by (namespace, pod) (rate(container_cpu_usage_seconds_total{_CONTAINERS}[5m]))"
    pod_memory: str = f"sum by (namespace, pod) (container_memory_working_set_bytes{_CONTAINERS})"


class PrometheusSettings(Section, frozen=True):
    url: Annotated[
        str,
        Meta(
            pattern=r"^https?://[^\s/?#]+[^\s?#]*$",
            description="a URL such as http://prometheus:9090, with no query",
        ),
    ]
    queries: Queries = Queries()


class AppSettings(Section, frozen=True):
    # How much of a total may be in use once the app is added.
    headroom_percent: Annotated[int, Meta(ge=1, le=100)] = 90
    disk_floor: Amount = "5Gi"
    owner_label: str = "fastfit.dev/owner"
    owners: dict[str, OwnerLimits] = field(default_factory=dict)
    # Without it, usage is read from metrics-server.
    prometheus: PrometheusSettings | None = None
    pending_seconds: _Positive = 600
    max_reservations_per_namespace: _Positive = 200
    max_reservation_seconds: _Positive = 3600
    # Operators' kinds, beside the built-in ones or in their place.
    kinds: tuple[KindDescription, ...] = ()

    def __post_init__(self) -> None:
        titles = [f"{each.kind} of {each.api_version}" for each in self.kinds]
        if twice := next((each for each in titles if titles.count(each) > 1), ""):
            raise ValueError(f"`kinds` describes {twice} twice")

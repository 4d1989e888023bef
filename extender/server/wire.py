"""The messages of kube-scheduler's extender protocol."""

from msgspec import Raw, Struct, field

NULL = Raw(b"null")


class _Message(Struct, rename="pascal"):
    """Envelope keys are capitalised, unlike those of the objects inside."""


class NodeList(Struct):
    items: list[Raw] | None = None


class FilterRequest(_Message):
    # These stay bytes: the kernel reads the names, and whole nodes go back as they came.
    pod: Raw = NULL
    nodes: NodeList | None = None
    node_names: Raw = NULL


class FilterReply(_Message):
    nodes: NodeList | None = None
    node_names: Raw = NULL
    failed_nodes: Raw = Raw(b"{}")
    failed_and_unresolvable_nodes: Raw = Raw(b"{}")
    error: str = ""


class BindRequest(_Message):
    pod_name: str = ""
    pod_namespace: str = ""
    pod_uid: str = field(default="", name="PodUID")
    node: str = ""


class ErrorReply(_Message):
    error: str = ""


class MetaPod(_Message):
    uid: str = field(default="", name="UID")


class MetaVictims(_Message):
    pods: list[MetaPod] | None = None
    violations: int = field(default=0, name="NumPDBViolations")


class Victims(_Message):
    pods: list[Raw] | None = None
    violations: int = field(default=0, name="NumPDBViolations")


class PreemptRequest(_Message):
    pod: Raw = NULL
    node_name_to_victims: dict[str, Victims] | None = None
    node_name_to_meta_victims: dict[str, MetaVictims] | None = None


class PreemptReply(_Message):
    node_name_to_meta_victims: dict[str, MetaVictims]

"""The messages of kube-scheduler's extender protocol."""

from typing import TypeVar

import msgspec
from msgspec import Raw, Struct, field

from extender.model.errors import InvalidInputError

T = TypeVar("T")

NULL = Raw(b"null")
_NAMES_KEY = b',"NodeNames":'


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


def parse(body: bytes, into: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=into)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidInputError(f"the request is not valid extender JSON: {error}") from None


def parse_filter(body: bytes) -> FilterRequest:
    """kube-scheduler puts the names last, so they can be cut off unread. Their reader checks them."""
    start = body.find(_NAMES_KEY + b"[") + len(_NAMES_KEY)
    if start >= len(_NAMES_KEY) and body.endswith(b"]}") and body.find(b"]", start) == len(body) - 2:
        # The rest is a whole object only if that key was at the top level.
        request = parse(body[:start] + b"null}", FilterRequest)
        request.node_names = Raw(memoryview(body)[start:-1])
        return request
    return parse(body, FilterRequest)

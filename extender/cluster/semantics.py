"""What the API server makes of a write, as functions of data. None changes its arguments."""

import re
from typing import Any, TypeAlias

from extender.cluster import kinds
from extender.cluster.interface import ApiError
from extender.cluster.kinds import Kind
from extender.model.errors import quoted
from extender.model.objects import LabelSelector, Requirement

Object: TypeAlias = dict[str, Any]

_SERVER_OWNED = ("uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp")
_CUSTOM_GROUP = kinds.APP.group
_TERM = re.compile(
    r"\s*(?:!\s*(?P<absent>[\w./-]+)"
    r"|(?P<key>[\w./-]+)(?:\s*(?P<sign>==?|!=)\s*(?P<value>[\w.-]*)"
    r"|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?)\s*(?:,|$)"
)


def merge_patch(target: Any, patch: Any) -> Any:
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def check_preconditions(stored: Object, wanted: Object) -> None:
    """`wanted` is the metadata of a write."""
    have = stored["metadata"]
    for field in ("uid", "resourceVersion"):
        if wanted.get(field) and wanted[field] != have[field]:
            raise ApiError(409, f"{have['name']} has changed: its {field} is no longer {wanted[field]}")


def created(kind: Kind, body: Object, uid: str, now: str) -> Object:
    metadata = _client_metadata(body) | {"uid": uid, "creationTimestamp": now, "generation": 1}
    new = body | {"metadata": metadata}
    # A kubelet registers its node whole; every other status is its controller's to write.
    if kind != kinds.NODE:
        new.pop("status", None)
    if kind == kinds.POD:
        new["status"] = {"phase": "Pending"}
    return new


def updated(kind: Kind, stored: Object, wanted: Object, subresource: str) -> Object:
    check_preconditions(stored, wanted.get("metadata") or {})
    old = stored["metadata"]
    if (wanted.get("metadata") or {}).get("name") != old["name"]:
        raise ApiError(400, f"the name of the object does not match {old['name']}")
    metadata = _client_metadata(wanted) | {
        field: old[field] for field in (*_SERVER_OWNED, "namespace") if field in old
    }
    if subresource == "status":
        # Only built-in kinds take labels and annotations along with a status.
        new = stored | {"metadata": old if kind.group == _CUSTOM_GROUP else metadata}
        return _with_status(new, wanted)
    if subresource:
        raise ApiError(404, f"{kind.plural} have no subresource {quoted(subresource)} in memory")
    if wanted.get("spec") != stored.get("spec"):
        metadata["generation"] = int(old.get("generation") or 1) + 1
    identity = {"apiVersion": stored["apiVersion"], "kind": stored["kind"], "metadata": metadata}
    # Volcano's groups have no status subresource.
    return _with_status(wanted | identity, wanted if kind == kinds.VOLCANO_POD_GROUP else stored)


def bound(pod: Object, binding: Object, now: str) -> Object:
    wanted, name, spec = binding.get("metadata") or {}, pod["metadata"]["name"], pod.get("spec") or {}
    node = (binding.get("target") or {}).get("name")
    if not node:
        raise ApiError(422, "target.name: Required value")
    check_preconditions(pod, wanted)
    if pod["metadata"].get("deletionTimestamp"):
        raise ApiError(409, f"pod {name} is being deleted, cannot be assigned to a host")
    if spec.get("nodeName"):
        raise ApiError(409, f'pod {name} is already assigned to node "{spec["nodeName"]}"')
    if spec.get("schedulingGates"):
        raise ApiError(409, f"pod {name} has non-empty .spec.schedulingGates")
    conditions = (pod.get("status") or {}).get("conditions") or []
    conditions = [each for each in conditions if each.get("type") != "PodScheduled"]
    conditions.append({"type": "PodScheduled", "status": "True", "lastTransitionTime": now})
    patch = {"spec": {"nodeName": node}, "status": {"conditions": conditions, "nominatedNodeName": None}}
    if wanted.get("annotations"):
        patch["metadata"] = {"annotations": wanted["annotations"]}
    result: Object = merge_patch(pod, patch)
    return result


def parse_selector(text: str) -> LabelSelector:
    """Read the `labelSelector` of a list call."""
    terms, position = [], 0
    while text[position:].strip():
        term = _TERM.match(text, position)
        if term is None:
            raise ApiError(400, f"unable to parse the label selector {quoted(text)}")
        position = term.end()
        if term["absent"]:
            terms.append(Requirement(term["absent"], "DoesNotExist"))
        elif term["sign"] or term["word"]:
            values = (term["value"] if term["sign"] else term["values"]).split(",")
            operator = "NotIn" if term["sign"] == "!=" or term["word"] == "notin" else "In"
            terms.append(Requirement(term["key"], operator, tuple(each.strip() for each in values)))
        else:
            terms.append(Requirement(term["key"], "Exists"))
    return LabelSelector(match_expressions=tuple(terms))


def _client_metadata(body: Object) -> Object:
    metadata = body.get("metadata") or {}
    return {field: value for field, value in metadata.items() if value and field not in _SERVER_OWNED}


def _with_status(target: Object, source: Object) -> Object:
    result = {key: value for key, value in target.items() if key != "status"}
    return result | {"status": source["status"]} if "status" in source else result

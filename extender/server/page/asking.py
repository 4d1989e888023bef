"""The paste box: whether and where a manifest fits. It only asks, and so holds and records nothing."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from msgspec import Struct

from extender.apps.manifests.reader import read_text
from extender.apps.messages import AdmitApp, Admitted, Refused
from extender.cluster.pacing import Pacer
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError, TooLargeError
from extender.model.visibility import Sees
from extender.reports.explain.explanation import Explanation
from extender.runtime.runtime import Runtime

_MAX_BYTES = 1 << 20


class Pasted(Struct, forbid_unknown_fields=True):
    manifest: str
    # For the objects that name none.
    namespace: str = ""


class Answer(NamedTuple):
    verdict: Admitted | Refused
    # How many pods go to each workload, node and cards.
    places: list[tuple[tuple[str, str, str], int]]
    # Only for a lone Pod that is refused.
    why: Explanation | None


async def answer(runtime: Runtime, pasted: Pasted, may_read: Callable[..., Awaitable[Sees]]) -> Answer:
    """`may_read` is given namespaces, and raises unless the caller may read them all."""
    objects = await _read(pasted.manifest)
    fields = {"name": "pasted", "namespace": pasted.namespace.strip() or "default"}
    request = convert(fields, AdmitApp, "the form")
    request = AdmitApp(request.name, request.namespace, manifests=objects)
    workloads = (await runtime.apps.read(request)).manifests.workloads
    if not workloads:
        raise InvalidInputError("nothing here makes a pod: paste a Pod, a Deployment or another workload")
    # Someone who may read only the manifest's own namespace need not type it again.
    namespaces = list(dict.fromkeys(each.member.namespace for each in workloads))
    if request.namespace not in namespaces:
        request = AdmitApp(request.name, namespaces[0], manifests=objects)
    sees = await may_read(*namespaces)
    verdict = await runtime.apps.ask(request, sees)
    if isinstance(verdict, Admitted):
        return Answer(verdict, list(verdict.places.items()), None)
    if len(objects) > 1 or objects[0]["kind"] != "Pod":
        return Answer(verdict, [], None)
    pod = objects[0] | {"metadata": (objects[0].get("metadata") or {}) | {"namespace": namespaces[0]}}
    return Answer(verdict, [], await runtime.explain(pod, sees))


async def _read(text: str) -> list[dict[str, Any]]:
    if len(text.encode(errors="replace")) > _MAX_BYTES:
        raise TooLargeError("the box takes 1 MiB at most; use `fastfit admit -f` for a larger manifest")
    if not (objects := await read_text(text, "manifest", Pacer())):
        raise InvalidInputError("the box holds no objects: paste a manifest in YAML or JSON")
    return objects

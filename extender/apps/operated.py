"""Reads operators' objects from the cluster. fastfit has no right to most, so it may find nothing."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from extender.apps.context import Context
from extender.apps.manifests.catalogue import api_kind, descriptions, member_kind
from extender.apps.manifests.expansion import Expansion, Operated, expand
from extender.apps.manifests.reader import Manifests
from extender.apps.manifests.runtimes import Runtimes
from extender.apps.manifests.workloads import Object, Workload
from extender.apps.resource import Member
from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import Kind
from extender.cluster.pacing import Pacer
from extender.model.decoding import convert, decode
from extender.model.errors import InvalidInputError
from extender.model.objects import Condition, Named, Shaped
from extender.model.visibility import Sees
from extender.settings.kinds import KindDescription

# Not allowed, or the operator is not installed.
_UNREADABLE = (403, 404)
_ENDINGS = ("Complete", "Completed", "Succeeded", "Failed")


class _Status(Shaped, frozen=True):
    conditions: tuple[Condition, ...] = ()
    # A RayJob has this in place of conditions.
    job_deployment_status: str = ""


class Live(NamedTuple):
    # By the name of their member.
    workloads: dict[str, Workload]
    finished: bool


class OperatorLister:
    """One for each request, so that nothing is fetched twice."""

    def __init__(self, context: Context, sees: Sees) -> None:
        self._cluster = context.cluster
        self._described = descriptions(context.settings.apps.kinds).values()
        self._sees = sees
        self._pacer = Pacer()
        self._runtimes: dict[tuple[Kind, str], Runtimes] = {}
        self._live: dict[tuple[str, str, str], Live | None] = {}

    async def with_stored_runtimes(self, manifests: Manifests) -> Manifests:
        """A runtime among the manifests outranks the cluster's, as it is about to replace it."""
        workloads, expansions = manifests.workloads, []
        for before in manifests.expansions:
            after, source = before, before.source
            if stored := await self._stored_runtimes(source):
                await self._pacer.breathe()
                after = expand(source, {**stored, **manifests.runtimes_for(source)})
                stale = {each.member.key for each in before.workloads}
                workloads = [each for each in workloads if each.member.key not in stale] + after.workloads
            expansions.append(after)
        return replace(manifests, workloads=workloads, expansions=expansions)

    def describing(self, member: Member) -> list[KindDescription]:
        """One for each version of its kind."""
        return [each for each in self._described if member_kind(each) == member.kind]

    def is_lasting(self, member: Member) -> bool:
        """Whether it should always have all of its pods."""
        part = member.name.partition("/")[2] or None
        pod_sets = [pod_set for each in self.describing(member) for pod_set in each.pod_sets]
        named = [each for each in pod_sets if each.name == part and not each.each]
        return any(each.lasting for each in named or [each for each in pod_sets if each.each])

    async def live(self, member: Member) -> Live | None:
        """The object that it is a part of, as the cluster has it now."""
        key = member.kind, member.namespace, member.object_name
        if key not in self._live:
            self._live[key] = None
            for description in self.describing(member):
                if obj := await _get(self._cluster, api_kind(description), member):
                    source = Operated(description, obj, member.namespace, member.title)
                    with suppress(InvalidInputError):
                        self._live[key] = _as_live(expand(source, await self._stored_runtimes(source)))
        return self._live[key]

    async def _stored_runtimes(self, source: Operated) -> Runtimes:
        found: dict[tuple[str, str], Object] = {}
        for kind in source.runtime_kinds:
            # What a runtime holds could show in a message.
            if kind.namespaced and not self._sees(source.namespace):
                continue
            key = kind, source.namespace if kind.namespaced else ""
            if key not in self._runtimes:
                self._runtimes[key] = {
                    (kind.name, decode(raw, Named, kind.name).metadata.name): decode(raw, Object, kind.name)
                    for raw in await _list(self._cluster, *key)
                }
            found |= self._runtimes[key]
        return found


def _as_live(expansion: Expansion) -> Live:
    status = convert(expansion.source.obj.get("status") or {}, _Status, "status")
    endings = [each.type for each in status.conditions if each.status == "True"]
    finished = any(each in _ENDINGS for each in (*endings, status.job_deployment_status))
    return Live({each.member.name: each for each in expansion.workloads}, finished)


async def _get(cluster: Cluster, kind: Kind, member: Member) -> Object | None:
    try:
        return decode(await cluster.get(kind, member.namespace, member.object_name), Object, member.title)
    except ApiError as error:
        if error.status not in _UNREADABLE:
            raise
        return None


async def _list(cluster: Cluster, kind: Kind, namespace: str) -> Sequence[bytes]:
    try:
        return await cluster.list(kind, namespace)
    except ApiError as error:
        if error.status not in _UNREADABLE:
            raise
        return ()

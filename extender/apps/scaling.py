"""Finds an app's workloads in the cluster, and scales them down and up."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import field

from extender.apps.context import Context
from extender.apps.manifests.workloads import SCALED_KINDS, WORKLOAD_KINDS, Object, Workload, read_workload
from extender.apps.resource import REQUIREMENT, Member
from extender.cluster.interface import ignore_not_found
from extender.cluster.pacing import Pacer
from extender.model.decoding import decode
from extender.model.errors import InvalidInputError
from extender.model.labels import selects
from extender.model.objects import Condition, Metadata, Shaped, job_finished


class _Status(Shaped, frozen=True):
    conditions: tuple[Condition, ...] = ()
    desired_number_scheduled: int | None = None


class _Live(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    status: _Status = _Status()


class Found(NamedTuple):
    workload: Workload
    live: _Live

    @property
    def member(self) -> Member:
        return self.workload.member

    @property
    def finished(self) -> bool:
        return job_finished(self.live.status.conditions)

    @property
    def active(self) -> bool:
        return self.member.replicas > 0 and not self.finished

    @property
    def stoppable(self) -> bool:
        return self.member.kind in (*SCALED_KINDS, "Job")


async def find_workloads(context: Context, members: Iterable[Member]) -> list[Found]:
    """Each workload that exists. For a member that is only a selector: all whose pods it selects."""
    found: dict[tuple[str, str, str], Found] = {}
    pacer = Pacer()
    for member in members:
        await pacer.breathe()
        if member.kind in (REQUIREMENT, "Server"):
            for kind in (each for name, each in WORKLOAD_KINDS.items() if name != "Pod"):
                for raw in await context.cluster.list(kind, member.namespace):
                    await pacer.breathe()
                    each = _read(kind.name, raw, member.namespace)
                    if each and selects(member.selector, each.member.labels) and not _has_workload_over(each):
                        found[each.member.key] = each
        elif member.kind in WORKLOAD_KINDS and member.kind != "Pod":
            with ignore_not_found():
                raw = await context.cluster.get(WORKLOAD_KINDS[member.kind], member.namespace, member.name)
                if each := _read(member.kind, raw, member.namespace):
                    found[member.key] = each
    return list(found.values())


async def scale(context: Context, member: Member, replicas: int) -> None:
    """A Job is suspended at 0. A workload that has gone meanwhile is left alone."""
    change = {"suspend": not replicas} if member.kind == "Job" else {"replicas": replicas}
    context.check()
    with ignore_not_found():
        await context.cluster.patch(
            WORKLOAD_KINDS[member.kind], member.namespace, member.name, {"spec": change}
        )


def _has_workload_over(found: Found) -> bool:
    return any(each.kind == "Deployment" for each in found.live.metadata.owner_references)


def _read(kind: str, raw: bytes, namespace: str) -> Found | None:
    try:
        return Found(
            read_workload(kind, decode(raw, Object, kind), namespace, kind), decode(raw, _Live, kind)
        )
    except InvalidInputError:
        return None

"""The workload webhook: refuses, at `kubectl apply`, a workload whose pods could not be placed."""

from contextlib import suppress
from typing import NamedTuple

from extender.apps.admission.admission import Admission
from extender.apps.admission.application import Application
from extender.apps.context import Context
from extender.apps.manifests.reader import Manifests, check_size
from extender.apps.manifests.workloads import Object, Workload, read_workload
from extender.apps.messages import AdmitApp
from extender.apps.resource import Key
from extender.cluster.interface import ignore_not_found
from extender.cluster.kinds import NAMESPACE
from extender.cluster.pacing import aside
from extender.devices.asks import Ask
from extender.model.decoding import convert, decode
from extender.model.errors import InvalidInputError, TooLargeError
from extender.model.objects import Named
from extender.scheduling.routing import OTHER_SCHEDULER

# On a namespace: "enforce" or "warn".
MODE_LABEL = "fastfit.dev/admission"

_KUEUE_LABEL = "kueue.x-k8s.io/queue-name"


class Opinion(NamedTuple):
    # Empty lets the workload pass.
    complaint: str = ""
    enforced: bool = False


async def review_workload(
    context: Context, kind: str, namespace: str, new: Object, old: Object | None
) -> Opinion:
    """Holds nothing and names only what the review does, because anybody can send a review."""
    meta = convert({"metadata": new.get("metadata")}, Named, kind).metadata
    mode = await _mode(context, namespace)
    made_by_controller = any(each.controller for each in meta.owner_references)
    if mode not in ("enforce", "warn") or made_by_controller or _KUEUE_LABEL in meta.labels:
        return Opinion()
    if meta.namespace not in ("", namespace) or (old is not None and old.get("spec") == new.get("spec")):
        return Opinion()
    try:
        workload = await _read(kind, new, namespace)
        complaint = await _complaint(context, workload, old) if workload.member.replicas else ""
    except TooLargeError as error:
        return Opinion(f"fastfit did not check it: {error}")
    except InvalidInputError as error:
        complaint = str(error)
    return Opinion(complaint, mode == "enforce")


async def _read(kind: str, obj: Object, namespace: str) -> Workload:
    return await aside(obj, lambda: read_workload(kind, obj, namespace, kind))


async def _complaint(context: Context, workload: Workload, old: Object | None) -> str:
    member, admission = workload.member, await _prepared(context, workload, old is not None)
    # An old template that made no sense must not stand in the way of its correction.
    with suppress(InvalidInputError):
        before = await _read(member.kind, old, member.namespace) if old else None
        if before and not _grows(admission, await _prepared(context, before, True)):
            return ""
    # It may be judged as part of an app, whose name is not for whoever guessed its labels.
    refused = await admission.decide(totals=False, title=f"{member.namespace}/{member.name}")
    # Whether another scheduler can assign cards is not known, so its workloads are not turned away for that.
    failures = [each for each in refused.failures if each.reason != OTHER_SCHEDULER] if refused else []
    return " ".join(failure.message for failure in failures)


async def _prepared(context: Context, workload: Workload, update: bool) -> Admission:
    check_size([workload])
    namespace, name = _reserver(context, workload) or (workload.member.namespace, workload.member.name)
    request = AdmitApp(name, namespace, "upgrade" if update else "install")
    admission = Admission(context, Application(request, Manifests([workload])), lambda _: False)
    await admission.prepare()
    return admission


def _reserver(context: Context, workload: Workload) -> Key | None:
    """The app that has reserved room for this workload. That room must not count against it."""
    member = workload.member
    for held in context.reservations.active(member.namespace):
        if held.members.may_have(member.namespace, member.labels):
            return held.app
    return None


def _grows(new: Admission, old: Admission) -> bool:
    after, before = new.plan.groups[0], old.plan.groups[0]
    requests, asks = before.record.shape.requests, before.record.shape.asks
    return (
        after.member.replicas > before.member.replicas
        or any(size > requests.get(name, 0) for name, size in after.record.shape.requests.items())
        or _whole_cards(after.record.shape.asks) > _whole_cards(asks)
    )


def _whole_cards(asks: tuple[Ask, ...]) -> int:
    """Dropping the memory limit asks for all of the card, though no amount grew."""
    return sum(ask.count * ask.percent for ask in asks)


async def _mode(context: Context, namespace: str) -> str:
    """Read afresh: a chart labels its namespace and fills it at once, faster than the watch."""
    with ignore_not_found():
        raw = await context.cluster.get(NAMESPACE, "", namespace)
        return decode(raw, Named, "namespace").metadata.labels.get(MODE_LABEL, "")
    return ""

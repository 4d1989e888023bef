"""An admission on an imagined cluster. Its nodes are not measured, so headroom is not checked."""

from dataclasses import replace

from extender.apps.admission.admission import Admission
from extender.apps.admission.application import Application
from extender.apps.admission.plan import Group
from extender.apps.context import Context
from extender.model.visibility import sees_all
from extender.placement.imagined import ImaginedCluster, Newcomers
from extender.placement.together import Wanted

_FOR_WANT_OF_ROOM = ("Unschedulable", "SearchLimitReached", "SystemGPUPressure", "SystemGPUNotAvailable")


async def try_imagined(context: Context, application: Application, imagined: ImaginedCluster) -> Newcomers:
    context = replace(context, ledger=imagined.ledger, neighbourhood=imagined.neighbourhood)
    admission = Admission(context, application, sees_all)
    await admission.prepare()
    refused, plan = await admission.decide(totals=False), admission.plan
    pods = [
        (_name(group, number), Wanted(group.record, demand.ties, demand.nodes))
        for group in plan.groups
        for number, demand in enumerate(group.demands)
    ]
    if refused is None:
        warnings = admission.admitted(None, reserved=False).warnings
        return Newcomers(pods, warnings, admission.places, certain=not plan.doubts)
    separable = not any(group.gang or group.leaving for group in plan.groups)
    one_by_one = separable and all(each.reason in _FOR_WANT_OF_ROOM for each in refused.failures)
    message = " ".join(each.message for each in refused.failures)
    return Newcomers(pods, refused.warnings, [], one_by_one, refused.reason, message, not plan.doubts)


def _name(group: Group, number: int) -> str:
    """Pods that do not exist yet are numbered, as a StatefulSet's are."""
    name = f"{group.member.namespace}/{group.member.name}"
    return name if group.member.kind == "Pod" else f"{name}-{len(group.staying) + number}"

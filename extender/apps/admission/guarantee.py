"""Says why a reservation might not be enough."""

from collections.abc import Iterator
from itertools import islice

from extender.apps.admission.lister import Lister
from extender.apps.admission.plan import Plan
from extender.apps.context import Context
from extender.apps.resource import REQUIREMENT
from extender.ledger.question import Question, make_offer
from extender.ledger.records import PodRecord
from extender.placement.probes import weightless

_PENDING_EXAMINED = 200


async def routing_doubts(context: Context, plan: Plan, lister: Lister) -> list[str]:
    """Whether the app's own pods will come to fastfit."""
    ours, doubts = context.settings.scheduler_names, []
    for group in plan.groups:
        title, spec = group.member.title, group.pod.spec
        needed = (spec.scheduler_name,) if group.record.shape.devices_chosen else ours
        named = group.workload.template["spec"].get("schedulerName") in needed
        if not (group.demands or group.staying) or spec.node_name or named:
            continue
        if group.member.kind != REQUIREMENT and spec.scheduler_name not in ours:
            doubts.append(f"{title} opts out of the webhook, so another scheduler will place its pods")
        elif not await lister.webhook_installed():
            doubts.append(
                f"fastfit's pod webhook was not found, so the pods of {title} reach their slots only with "
                f"schedulerName: {needed[0]}"
            )
    return doubts


def placement_doubts(context: Context, nodes: set[str], replaces: list[PodRecord]) -> Iterator[str]:
    """Whether the slots will still be there."""
    if rivals := _rival_schedulers(context, nodes):
        yield (
            f"another scheduler ({', '.join(sorted(rivals))}) places pods in this cluster, "
            "and those can take the reserved room"
        )
    if any(pod.node in nodes for pod in replaces):
        yield "the slots count on the room of the pods that they replace, which is free only once those go"


def _rival_schedulers(context: Context, nodes: set[str]) -> set[str]:
    ledger, pod_index = context.ledger, context.pod_index
    active = set(pod_index.foreign)
    if not active or any(all(t.effect == "PreferNoSchedule" for t in ledger.nodes[n].taints) for n in nodes):
        return active
    # Taints keep out all but the pods that are seen to get past them.
    there = (charge.pod for node in nodes for charge in ledger.charges(node).values())
    rivals = {pod.scheduler for pod in there if pod.uid and pod_index.is_foreign(pod)}
    offer = make_offer(ledger, nodes)
    for pod in islice(filter(pod_index.is_foreign, ledger.pending.values()), _PENDING_EXAMINED):
        if Question(ledger, weightless(pod, pod.shape.spec)).scan(offer).fitting:
            rivals.add(pod.scheduler)
    return rivals

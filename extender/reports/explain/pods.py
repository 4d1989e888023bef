"""Explains a pod of the cluster, or a manifest as it would be stored."""

from typing import Any

from msgspec import structs

from extender.core.core import Core
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError
from extender.model.objects import Pod
from extender.model.visibility import Sees
from extender.reports.explain.causes import Cause
from extender.reports.explain.explanation import Explanation, explain
from extender.scheduling.webhook import PodWebhook


async def explain_pod(core: Core, webhook: PodWebhook, given: dict[str, Any], sees: Sees) -> Explanation:
    """Raise InvalidInputError for a pod that makes no sense. One without a UID first passes the webhook."""
    core.gate.check_ready()
    pod = convert(given, Pod, "pod")
    record, causes = core.ledger.read(pod), []
    if pod.finished:
        causes.append(Cause("Finished", f"the pod's phase is {pod.status.phase}, so it will not run again"))
    elif not pod.metadata.uid and pod.uid not in core.ledger.pods:
        try:
            record = core.ledger.read(convert(webhook.mutated(given, pod.namespace), Pod, "pod"))
        except InvalidInputError as error:
            causes.append(Cause("RefusedAtCreation", str(error)))
    hold = core.ledger.holds.get(pod.uid)
    owner = hold.pod if hold else core.ledger.pods.get(pod.uid)
    # The caller's right is to the namespace that it named, not to whichever pod has that UID.
    if owner is not None and owner.namespace != pod.namespace:
        record = structs.replace(record, uid="")
    return await explain(core.ledger, core.reservations, core.settings, record, sees, causes)

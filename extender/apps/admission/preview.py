"""What creating one pod would come to, by the rules of app admission. Explain asks this."""

from collections.abc import Sequence

from extender.apps.admission.creation import Creation, create, read_pod
from extender.apps.admission.lister import Lister
from extender.apps.admission.quota import overdrafts
from extender.apps.context import Context
from extender.apps.manifests.reader import read_manifests
from extender.apps.manifests.workloads import Object
from extender.cluster.pacing import Pacer, aside
from extender.model.costs import pod_cost
from extender.model.decoding import tidy
from extender.model.visibility import Sees


async def preview(context: Context, given: Object, beside: Sequence[Object], sees: Sees) -> Creation:
    """`beside` are objects that come with the pod, such as its LimitRange."""
    written, pacer = await read_pod(given), Pacer()
    namespace, kind = written.namespace, next((o.kind for o in written.metadata.owner_references), "Pod")
    lister = Lister(
        context.cluster, (await read_manifests(beside, namespace, (), pacer)).context, pacer, sees
    )
    made = await create(
        lister,
        context.mutate,
        context.settings,
        {"spec": {}} | await aside(given, lambda: tidy(given)),
        namespace,
        kind,
    )
    if quotas := await lister.quotas(namespace):
        pod, keeper = await read_pod(made.template), context.reservations.keeper
        present = (await lister.pod_costs(namespace)).values()
        promised = [] if keeper.awaits(context.ledger.read(pod)) else keeper.promised(namespace)
        for quota in quotas:
            for key, text in overdrafts(quota, present, promised, (), [pod_cost(pod)]):
                made.refuse("ResourceQuotaExceeded", text, key)
    made.doubts += lister.doubts + lister.warnings
    return made

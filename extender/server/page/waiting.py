"""Pods without a node, and why. Replicas share a row, and only the rows shown are explained."""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from msgspec import structs

from extender.cluster.pacing import Pacer
from extender.ledger.records import PodRecord
from extender.model.remedy import MoveRemedy
from extender.model.standing import Standing
from extender.model.visibility import Sees
from extender.reports.explain.explanation import Explanation, explain
from extender.reports.explain.pods import with_remedies
from extender.reports.explain.standing import with_standing
from extender.runtime.runtime import Runtime
from extender.server.page.cache import AnswerCache
from extender.server.page.view import Paged, View

_ROWS_PER_PAGE = 8


class WaitingRow(NamedTuple):
    pod: PodRecord
    others: int
    # None for a pod whose shape has a problem.
    why: Explanation | None


class WaitingPods(NamedTuple):
    # All that the caller may see, whatever the search.
    pods: int
    groups: Paged[tuple[float, int, float, str, str, int]]
    rows: list[WaitingRow]


async def list_waiting(
    runtime: Runtime,
    view: View,
    cache: AnswerCache[Explanation],
    moves: AnswerCache[MoveRemedy | None],
    pacer: Pacer,
) -> WaitingPods:
    core, ledger, count = runtime.core, runtime.core.ledger, 0
    survey = await runtime.waiting.glance()
    alike: dict[Hashable, list[PodRecord]] = {}
    for pod in list(ledger.pending.values()):
        if not pod.terminating and view.sees(pod.namespace):
            count += 1
            if view.needle in pod.full_name.lower():
                # A hold is one pod's own. Labels decide whether a reservation's slots are open to it.
                own = pod.uid if ledger.holds.get(pod.uid) else any(core.reservations.slots_for(pod))
                key = id(pod.shape), pod.namespace, pod.scheduler, pod.priority, own, pod.gang, pod.timing
                alike.setdefault(key, []).append(pod)
        await pacer.breathe()
    order = []
    for pods in alike.values():
        first = min(pods, key=lambda pod: (pod.created, pod.name))
        order.append(
            (
                survey.position(first),
                -first.priority,
                first.created,
                first.full_name,
                first.uid,
                len(pods) - 1,
            )
        )
        await pacer.breathe()
    groups, rows = view.page(sorted(order), "waiting", _ROWS_PER_PAGE), []
    for *_, uid, others in groups.items:
        if (shown := ledger.pending.get(uid)) is None:
            continue
        why = None
        if not shown.shape.problem:
            standing = await survey.of_pod(shown, view.sees)
            # A kept answer outlasts a change of position, but not one of what the pod waits for.
            asked = uid, shown.version, standing and standing.message
            why = await cache.get(asked, view.sees, partial(_explain, runtime, moves, asked, shown, standing))
            why = structs.replace(why, queue=standing)
        rows.append(WaitingRow(shown, others, why))
        await pacer.breathe()
    return WaitingPods(count, groups, rows)


async def _explain(
    runtime: Runtime,
    moves: AnswerCache[MoveRemedy | None],
    asked: Hashable,
    pod: PodRecord,
    standing: Standing | None,
    sees: Sees,
) -> Explanation:
    core, waiting = runtime.core, runtime.waiting

    async def find_moves(record: PodRecord) -> MoveRemedy | None:
        return await moves.get(asked, sees, lambda _: waiting.moves.remedy(record))

    why = with_standing(await explain(core.ledger, core.reservations, core.settings, pod, sees), standing)
    return await with_remedies(core, why, pod, sees, find_moves, waiting.sharing)

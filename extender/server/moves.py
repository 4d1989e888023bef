"""The routes that plan moves, carry them out, and show how far they have come."""

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.model.errors import quoted
from extender.queue.moves.executor import BusyError
from extender.queue.moves.views import Defrag
from extender.server.access import require_everywhere
from extender.server.openapi import documented
from extender.server.replies import Refusal, read_body, refusal, reply, runtime_of
from extender.server.reviews import READ, Right

_EVICT = Right("create", "pods", "", "eviction")
_NOT_LIVE = (
    "this server has a demo or a snapshot, where no controller would replace an evicted pod and no "
    "kube-scheduler would place it; moves can be planned here, but made only in a live cluster"
)


class DefragRequest(Struct, forbid_unknown_fields=True):
    # A waiting pod, or any member of a waiting gang. Without it, the first in line that moves would help.
    pod: str = ""
    # Of the pod, where it is "default" unless given. Without a pod, it narrows the line.
    namespace: str = ""
    apply: bool = False


@documented(
    "Plan the fewest moves that let waiting work run, and with `apply` begin them.",
    request=DefragRequest,
    replies={200: Defrag, 404: Refusal, 409: Refusal},
)
async def defrag(request: Request) -> Response:
    args, runtime = await read_body(request, DefragRequest), runtime_of(request)
    await _authorize_everywhere(request, args.apply)
    runtime.core.gate.check_ready()
    namespace = args.namespace or "default"
    pod = runtime.core.ledger.pods_in(namespace).get(args.pod)
    if args.pod and pod is None:
        message = f"namespace {quoted(namespace)} has no unfinished pod {quoted(args.pod, 260)}"
        return refusal(404, "NotFound", message)
    if args.apply and not runtime.core.cluster.live:
        return refusal(409, "NotMoved", _NOT_LIVE)
    try:
        return reply(await runtime.waiting.moves.defrag(pod, args.namespace, args.apply))
    except BusyError as error:
        return refusal(409, "NotMoved", str(error))


@documented("The moves that are under way, or else the last ones.", replies={200: Defrag})
async def get_moves(request: Request) -> Response:
    await _authorize_everywhere(request, evicts=False)
    return reply(runtime_of(request).waiting.moves.status())


@documented("Evict no further pod for the moves that are under way.", replies={200: Defrag})
async def stop_moves(request: Request) -> Response:
    await _authorize_everywhere(request, evicts=True)
    moves = runtime_of(request).waiting.moves
    await moves.executor.stop("that was asked for")
    return reply(moves.status())


async def _authorize_everywhere(request: Request, evicts: bool) -> None:
    """A plan names, and evicts, the pods of any namespace."""
    await require_everywhere(request, READ)
    if evicts:
        await require_everywhere(request, _EVICT)


ROUTES = [
    Route("/v1/defrag", defrag, methods=["POST"]),
    Route("/v1/moves", get_moves),
    Route("/v1/moves/stop", stop_moves, methods=["POST"]),
]

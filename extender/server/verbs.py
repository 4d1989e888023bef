"""The routes that kube-scheduler calls.

It throws away the body of any reply but a 200, so a request that parses gets its failure in `Error`.
"""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Generic, TypeVar

import msgspec
from msgspec import Raw
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from extender.core.core import Core
from extender.ledger.question import Offer, make_offer
from extender.ledger.records import PodRecord
from extender.model.decoding import decode
from extender.model.errors import InvalidInputError, TooLargeError, UnavailableError
from extender.model.objects import Node, Pod
from extender.scheduling.bind.binding import BindError
from extender.scheduling.profile import SAMPLE_QUERY
from extender.scheduling.refusals import FEW, Refusals, word_sending_on
from extender.scheduling.scheduler import Decision
from extender.server import wire
from extender.server.replies import reply, runtime_of

T = TypeVar("T")
_Answer = Callable[[Core, T], object]

# Long lists slow kube-scheduler down. Past this many nodes, /place names only a few for each reason,
# and /prioritize leaves out those that score 0, which the protocol reads as the same.
_LARGE_OFFER = 100
_ALL = sys.maxsize
_MOST_NAME_BYTES = 16 << 20
_MOST_WHOLE_NODES = 50_000
# An error, unlike a refusal, starts no preemption and calls no autoscaler, and is always tried again.
SENT_ON = "SentOn: the pod's node is outside this sample; fastfit has nominated it for the next try"
_SAMPLED = SAMPLE_QUERY.encode()
_encode = msgspec.json.Encoder().encode


def answer_filter(
    core: Core, args: wire.FilterRequest, placing: bool = False, sampled: bool = False
) -> wire.FilterReply:
    try:
        core.gate.check()
        pod = _read_pod(core, args.pod)
        with _offered(core, args) as (offer, whole):
            decision, sent_on, refusals = core.sampler.answer(pod, offer, placing, sampled)
            if sent_on:
                return wire.FilterReply(error=SENT_ON)
            if refusals is not None:
                return _refused_everywhere(refusals)
            answer = _passed(decision, whole)
            if not (placing and decision.verdicts.fitting):
                most = FEW if placing and len(offer) > _LARGE_OFFER else _ALL
                answer.failed_nodes, answer.failed_and_unresolvable_nodes = _failed(decision, most)
            return answer
    except (InvalidInputError, UnavailableError) as error:
        return wire.FilterReply(error=str(error))


def answer_place(core: Core, args: wire.FilterRequest, sampled: bool = False) -> wire.FilterReply:
    # The new hold's row is recomputed after the reply has gone, and not at the start of the next call.
    asyncio.get_running_loop().call_soon(core.ledger.settle, 2)
    return answer_filter(core, args, placing=True, sampled=sampled)


async def _spare_backoff(core: Core, args: wire.FilterRequest) -> wire.FilterReply:
    """For a pod that is sent on. kube-scheduler backs off after an error, but need not after a refusal."""
    pod = core.ledger.read(decode(args.pod, Pod, "Pod"))
    # After a refusal, kube-scheduler may deallocate a pod's claims, or turn its whole group back.
    if pod.shape.spec.resource_claims or pod.in_group or not await core.steering.write_mid_try(pod):
        return wire.FilterReply(error=SENT_ON)
    with _offered(core, args) as (sample, _):
        return _refused_everywhere(word_sending_on(core.ledger.nodes, sample.names()[0]))


def answer_prioritize(core: Core, args: wire.FilterRequest) -> bytes:
    core.gate.check()
    pod = _read_pod(core, args.pod)
    with _offered(core, args) as (offer, _):
        return core.scheduler.prioritize(pod, offer).scores_json(least=int(len(offer) > _LARGE_OFFER))


def answer_preempt(core: Core, args: wire.PreemptRequest) -> wire.PreemptReply:
    core.gate.check()
    pod = _read_pod(core, args.pod)
    candidates = args.node_name_to_meta_victims or {
        node: wire.MetaVictims(
            [wire.MetaPod(decode(raw, Pod, "victim").uid) for raw in each.pods or ()], each.violations
        )
        for node, each in (args.node_name_to_victims or {}).items()
    }
    uids = {node: [victim.uid for victim in each.pods or ()] for node, each in candidates.items()}
    return wire.PreemptReply({node: candidates[node] for node in core.scheduler.preempt(pod, uids)})


async def bind(request: Request) -> Response:
    async def hang_up() -> None:
        # The body has been read, so the next message is the disconnect.
        await request.receive()

    try:
        args = wire.parse(await request.body(), wire.BindRequest)
    except InvalidInputError as error:
        return reply(wire.ErrorReply(str(error)), 400)
    if not (args.pod_name and args.node):
        return reply(wire.ErrorReply(f"the request has no {'Node' if args.pod_name else 'PodName'}"))
    runtime = runtime_of(request)
    try:
        await runtime.core.binder.bind(
            args.pod_namespace or "default", args.pod_name, args.pod_uid, args.node, hang_up
        )
    except BindError as error:
        return reply(wire.ErrorReply(str(error)))
    except asyncio.CancelledError:
        # uvicorn cancels the binds that outlast the drain, such as those in line for a node's lock.
        if not runtime.leadership.draining:
            raise
        return reply(wire.ErrorReply(runtime.leadership.why_not_serving()))
    return reply(wire.ErrorReply())


def _route(
    path: str, parse: Callable[[bytes], T], answer: _Answer[T], of_sample: _Answer[T] | None = None
) -> Route:
    return Route(path, _Verb(parse, answer, of_sample or answer), methods=["POST"], name=path.lstrip("/"))


class _Verb(Generic[T]):
    """Plain ASGI that handles its own errors, so that it can be called past the middleware."""

    def __init__(self, parse: Callable[[bytes], T], answer: _Answer[T], of_sample: _Answer[T]) -> None:
        self._parse = parse
        self._answer = answer
        self._of_sample = of_sample

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        message = await receive()
        chunks = [message.get("body", b"")]
        while message.get("more_body"):
            message = await receive()
            chunks.append(message.get("body", b""))
        if message["type"] == "http.disconnect":
            return
        answer = self._of_sample if scope["query_string"] == _SAMPLED else self._answer
        core, request = scope["app"].state.runtime.core, b"".join(chunks)
        status, content = self._call(answer, core, request)
        if isinstance(content, wire.FilterReply) and content.error == SENT_ON:
            content = await _spare_backoff(core, wire.parse_filter(request))
        body = content if isinstance(content, bytes) else _encode(content)
        headers = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def _call(self, answer: _Answer[T], core: Core, body: bytes) -> tuple[int, object]:
        try:
            return 200, answer(core, self._parse(body))
        except InvalidInputError as error:
            return 400, wire.ErrorReply(str(error))
        except UnavailableError as error:
            return 503, wire.ErrorReply(str(error))


def _read_pod(core: Core, raw: Raw) -> PodRecord:
    if raw == wire.NULL:
        raise InvalidInputError("the request has no Pod")
    pod = decode(raw, Pod, "Pod")
    record = core.ledger.read(pod)
    core.binder.recent.remember(record, pod)
    return record


@contextmanager
def _offered(core: Core, args: wire.FilterRequest) -> Iterator[tuple[Offer, dict[str, Raw] | None]]:
    """Yield the nodes to judge and, if they came whole, each one's JSON."""
    if len(args.node_names) > _MOST_NAME_BYTES:
        raise TooLargeError(f"NodeNames is over {_MOST_NAME_BYTES >> 20} MiB")
    if args.node_names != wire.NULL and (args.nodes is None or not args.nodes.items):
        yield make_offer(core.ledger, args.node_names), None
        return
    if args.nodes is None:
        raise InvalidInputError("the request has neither NodeNames nor Nodes")
    items = args.nodes.items or []
    if len(items) > _MOST_WHOLE_NODES:
        raise TooLargeError(f"Nodes has over {_MOST_WHOLE_NODES} items; set nodeCacheCapable to send names")
    nodes = [decode(raw, Node, f"Nodes.items[{index}]") for index, raw in enumerate(items)]
    whole = {node.metadata.name: raw for node, raw in zip(nodes, items, strict=True)}
    with core.ledger.visited_by(nodes):
        yield make_offer(core.ledger, whole), whole


def _passed(decision: Decision, whole: dict[str, Raw] | None) -> wire.FilterReply:
    if whole is not None:
        return wire.FilterReply(nodes=wire.NodeList([whole[name] for name in decision.nodes()]))
    names = decision.verdicts.passed_json() if decision.only is None else msgspec.json.encode([decision.only])
    return wire.FilterReply(node_names=Raw(names))


def _failed(decision: Decision, most_per_reason: int) -> tuple[Raw, Raw]:
    def word(verdict: int) -> tuple[bytes, bool]:
        reason = decision.question.reason(verdict)
        return msgspec.json.encode(reason.text), reason.resolvable

    resolvable, unresolvable = decision.verdicts.failed_json(word, most_per_reason)
    return Raw(resolvable), Raw(unresolvable)


def _refused_everywhere(refusals: Refusals) -> wire.FilterReply:
    return wire.FilterReply(
        node_names=Raw(b"[]"),
        failed_nodes=Raw(_encode(refusals.resolvable)),
        failed_and_unresolvable_nodes=Raw(_encode(refusals.unresolvable)),
    )


ROUTES = [
    _route("/filter", wire.parse_filter, answer_filter, partial(answer_filter, sampled=True)),
    _route("/place", wire.parse_filter, answer_place, partial(answer_place, sampled=True)),
    _route("/prioritize", wire.parse_filter, answer_prioritize),
    Route("/bind", bind, methods=["POST"]),
    _route("/preempt", partial(wire.parse, into=wire.PreemptRequest), answer_preempt),
]
# kube-scheduler waits for these on every pod.
DIRECT = {route.path: route.app for route in ROUTES if isinstance(route.app, _Verb)}

"""Routes for pools and claims, and their webhooks."""

from msgspec import Struct, field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.cluster.leftovers import free_later
from extender.model.errors import quoted
from extender.pools.objects import Claim, Pool
from extender.pools.report import ClaimReport, OrderRequest, PoolReport, order_claims
from extender.pools.steps import in_slices
from extender.runtime.runtime import Runtime
from extender.server.access import authorize
from extender.server.admission_review import AdmissionResponse, Review, webhook
from extender.server.openapi import documented
from extender.server.replies import Refusal, read_body, read_parsed, refusal, reply, runtime_of


class PoolList(Struct):
    pools: list[PoolReport]
    # Claims that name a pool that does not exist, or that name none and suit none.
    unserved: list[ClaimReport] = field(default_factory=list)


@documented("Order claims on a pool, with no cluster.", request=OrderRequest, replies={200: PoolReport})
async def order(request: Request) -> Response:
    await authorize(request, "read")
    given = await read_body(request, OrderRequest)
    return reply(free_later(await in_slices(order_claims(given, runtime_of(request).core.ledger))))


@documented("List the live pools, each with its queue.", replies={200: PoolList})
async def list_pools(request: Request) -> Response:
    sees = await authorize(request, "read")
    pools = runtime_of(request).pools
    return reply(PoolList(await pools.all(sees), await pools.unserved(sees)))


@documented("Get a live pool and its queue.", replies={200: PoolReport, 404: Refusal})
async def get_pool(request: Request) -> Response:
    sees, name = await authorize(request, "read"), request.path_params["name"]
    found = await runtime_of(request).pools.get(name, sees)
    return reply(found) if found else refusal(404, "NotFound", f"there is no pool {quoted(name)}")


async def review_pool(runtime: Runtime, review: Review) -> AdmissionResponse:
    if review.sub_resource or review.object is None:
        return AdmissionResponse()
    # A status may list thousands of claims, and only the old one counts.
    new = await read_parsed(review.object | {"status": None}, Pool, "pool")
    old = await read_parsed(review.old_object, Pool, "pool") if review.old_object else None
    return AdmissionResponse(warnings=tuple(await runtime.pools.check_pool(old, new)))


async def review_claim(runtime: Runtime, review: Review) -> AdmissionResponse:
    if review.sub_resource:
        return AdmissionResponse()
    old = await read_parsed(review.old_object, Claim, "claim") if review.old_object else None
    new = await read_parsed(review.object, Claim, "claim") if review.object else None
    return AdmissionResponse(warnings=tuple(await runtime.pools.check_claim(old, new)))


ROUTES = [
    Route("/v1/claims/order", order, methods=["POST"]),
    Route("/v1/pools", list_pools),
    Route("/v1/pools/{name}", get_pool),
    webhook("/webhooks/resourcepools", review_pool),
    webhook("/webhooks/resourcepoolclaims", review_claim),
]

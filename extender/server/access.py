"""Who may do what. The loopback port is the operator's; on the TLS port Kubernetes decides."""

from typing import Literal, NamedTuple

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Scope

from extender.core.core import Core
from extender.model.errors import quoted
from extender.model.visibility import Sees, sees_all
from extender.server.openapi import VERB_PATHS
from extender.server.replies import ForbiddenError, UnauthorizedError, runtime_of
from extender.server.reviews import CHANGE, READ, SCRAPE, Reviews, Right, User

Action = Literal["read", "change"]

# Kubernetes cannot list a user's namespaces. Up to this many, each is asked about.
MOST_NAMESPACES = 200
_ACCOUNT = "system:serviceaccount:"
_PROBES = ("/healthz", "/readyz")


class Tenant(NamedTuple):
    user: User
    reviews: Reviews


class Authorizer:
    """Lets a request into the TLS port, or raises. Make it before `Core.run`."""

    def __init__(self, core: Core) -> None:
        self._live = core.cluster.live
        self._webhooks_closed = core.settings.server.webhooks_need_certificate
        self._reviews = Reviews(core)
        # Asking for the cache has it followed, for `authorize`.
        self._namespaces = core.namespaces

    async def admit(self, scope: Scope) -> None:
        """Leaves the caller in the request's state: a Tenant, or None for the operator."""
        path, state = scope["path"], scope["state"]
        # The kubelet sends no credentials, and nor does an API server that was not told to.
        if path in _PROBES:
            return
        if path.startswith("/webhooks/"):
            if self._webhooks_closed and state["client"] not in ("apiserver", "peer"):
                raise UnauthorizedError("the webhooks need the API server's client certificate")
            return
        if path in VERB_PATHS:
            if state["client"] not in ("scheduler", "peer"):
                raise UnauthorizedError("on this port, the extender verbs need a client certificate")
            return
        authorization = Headers(scope=scope).get("authorization")
        # A peer has passed on a call to its own loopback port. It forwards no other without a token.
        if authorization is None and state["client"] == "peer":
            state["caller"] = None
            return
        user = await self._user(authorization or "")
        if path == "/metrics" and not await self._reviews.allows(user, SCRAPE):
            raise ForbiddenError(f"{user.username} may not {SCRAPE}; grant that as a nonResourceURL")
        state["caller"] = Tenant(user, self._reviews)

    async def _user(self, authorization: str) -> User:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise UnauthorizedError("send a Kubernetes token, as `Authorization: Bearer TOKEN`")
        if not self._live:
            raise UnauthorizedError("there is no cluster to check a token with; use the loopback port")
        if (user := await self._reviews.whose(token.strip())) is None:
            raise UnauthorizedError("the cluster does not accept this token")
        return user


async def authorize(request: Request, action: Action, *namespaces: str) -> Sees:
    """Raise unless the caller may do this in each namespace. With none, any known caller may."""
    tenant = _tenant(request)
    if tenant is None:
        return sees_all
    user, reviews = tenant
    right = READ if action == "read" else CHANGE
    # Looked at first, so that an administrator who names many namespaces costs one review.
    if namespaces and not await reviews.allows(user, right):
        for namespace in dict.fromkeys(namespaces):
            if not await reviews.allows(user, right, namespace):
                raise ForbiddenError(f"{user.username} may not {right} in namespace {quoted(namespace)}")
    if await reviews.allows(user, READ):
        return sees_all
    visible = {*namespaces} or await reviews.where(user, READ, _likely_namespaces(request, user))
    return visible.__contains__


async def authorize_query(request: Request) -> Sees:
    """For a route that `?namespace=` narrows: which namespaces to list."""
    only = request.query_params.getlist("namespace")[:1]
    sees = await authorize(request, "read", *only)
    return only.__contains__ if only else sees


async def allowed_everywhere(request: Request, right: Right) -> bool:
    tenant = _tenant(request)
    return tenant is None or await tenant.reviews.allows(tenant.user, right)


async def require_everywhere(request: Request, right: Right) -> None:
    tenant = _tenant(request)
    if tenant and not await tenant.reviews.allows(tenant.user, right):
        raise ForbiddenError(f"{tenant.user.username} may not {right} in the whole cluster")


def _tenant(request: Request) -> Tenant | None:
    """None for the operator."""
    state = request.scope.get("state", {})
    if "client" in state and "caller" not in state:
        raise UnauthorizedError("this route has no known caller")
    tenant: Tenant | None = state.get("caller")
    return tenant


def _likely_namespaces(request: Request, user: User) -> set[str]:
    likely = set(request.query_params.getlist("namespace")[:MOST_NAMESPACES])
    if user.username.startswith(_ACCOUNT):
        likely.add(user.username.removeprefix(_ACCOUNT).partition(":")[0])
    known = runtime_of(request).core.namespaces.objects
    if len(known) <= MOST_NAMESPACES:
        likely.update(name for _, name in known)
    return likely - {""}

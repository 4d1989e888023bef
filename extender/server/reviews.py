"""Asks Kubernetes who a token belongs to and what they may do, and remembers the answers briefly."""

import asyncio
import hashlib
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from extender.cluster.kinds import APP, Kind
from extender.core.core import Core

TOKEN_REVIEW = Kind("authentication.k8s.io/v1", "TokenReview", "tokenreviews", namespaced=False)
ACCESS_REVIEW = Kind("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews", False)

REMEMBER_SECONDS = 10
_MOST_REMEMBERED = 10_000
# Strangers can cause reviews, which must leave most of the API connections to binds.
_AT_ONCE = 8


class User(Struct, frozen=True):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, list[str]] = {}


class Right(NamedTuple):
    verb: str
    # A resource, or a path that starts with a slash.
    resource: str
    group: str = ""
    subresource: str = ""

    def __str__(self) -> str:
        resource = f"{self.resource}.{self.group}".rstrip(".")
        return f"{self.verb} {resource}/{self.subresource}".rstrip("/")


READ = Right("list", "pods")
# The API server has no such subresource. So a tenant can have this right and still not write an App.
CHANGE = Right("create", APP.plural, APP.group, "operations")
SCRAPE = Right("get", "/metrics")


class _Status(Struct):
    authenticated: bool = False
    user: User = User()
    allowed: bool = False


class _Review(Struct):
    status: _Status


class Reviews:
    """Each call raises ApiError if the cluster cannot answer. A failure is not remembered."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._answers: dict[Hashable, tuple[float, _Status]] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def whose(self, token: str) -> User | None:
        key = hashlib.sha256(token.encode()).digest()
        status = await self._ask(key, TOKEN_REVIEW, {"token": token})
        return status.user if status.authenticated else None

    async def allows(self, user: User, right: Right, namespace: str = "") -> bool:
        """With no namespace, in all of them."""
        spec: dict[str, object] = {
            "user": user.username,
            "uid": user.uid,
            "groups": user.groups,
            "extra": user.extra,
        }
        if right.resource.startswith("/"):
            spec["nonResourceAttributes"] = {"verb": right.verb, "path": right.resource}
        else:
            spec["resourceAttributes"] = right._asdict() | {"namespace": namespace}
        return (await self._ask(msgspec.json.encode(spec), ACCESS_REVIEW, spec)).allowed

    async def where(self, user: User, right: Right, namespaces: Iterable[str]) -> set[str]:
        asked = list(namespaces)
        answers = await asyncio.gather(*(self.allows(user, right, each) for each in asked))
        return {namespace for namespace, allowed in zip(asked, answers, strict=True) if allowed}

    async def _ask(self, key: Hashable, kind: Kind, spec: dict[str, object]) -> _Status:
        if known := self._recall(key):
            return known
        async with self._slots:
            if known := self._recall(key):
                return known
            body = {"apiVersion": kind.api_version, "kind": kind.name, "spec": spec}
            status = msgspec.json.decode(await self._core.cluster.create(kind, "", body), type=_Review).status
        self._answers.pop(key, None)
        if len(self._answers) >= _MOST_REMEMBERED:
            del self._answers[next(iter(self._answers))]
        self._answers[key] = self._core.clock() + REMEMBER_SECONDS, status
        return status

    def _recall(self, key: Hashable) -> _Status | None:
        known = self._answers.get(key)
        return known[1] if known and self._core.clock() < known[0] else None

"""Pools and claims as plain dicts, and a controller over a cluster in memory."""

import asyncio
import json

import msgspec

from extender.cluster.interface import ApiError
from extender.cluster.kinds import CLAIM, EVENT, POOL, RESOURCE_QUOTA
from extender.cluster.memory import MemoryCluster
from extender.cluster.pacing import run_now
from extender.model.decoding import convert
from extender.pools.report import OrderRequest, order_claims
from extender.pools.steps import in_slices
from extender.runtime.runtime import Runtime
from extender.settings import Settings

CPU, CPU_LIMIT = "requests.cpu", "limits.cpu"
MEMORY, MEMORY_LIMIT = "requests.memory", "limits.memory"
GPUMEM, GPUCORES = "limits.nvidia.com/gpumem", "limits.nvidia.com/gpucores"
RELEASE = {"fastfit.dev/release": "true"}


def at_once(steps):
    return run_now(in_slices(steps))


def pool(hard, name="p", *, defaults=None, scopes=(), **config):
    """It selects the namespaces that are labelled pool=<name>."""
    spec = {
        "selectors": [{"matchLabels": {"pool": name}}],
        "quota": {"hard": hard, "scopes": list(scopes)},
        "defaults": defaults or {},
        "config": config,
    }
    return {"apiVersion": POOL.api_version, "kind": POOL.name, "metadata": {"name": name}, "spec": spec}


def claim(full_name, wants, pool="p", *, at=None, **metadata):
    """`at` is its creation time, in seconds."""
    namespace, name = full_name.split("/")
    metadata |= {"name": name, "namespace": namespace}
    if at is not None:
        metadata["creationTimestamp"] = f"2026-01-01T{at // 3600:02}:{at // 60 % 60:02}:{at % 60:02}Z"
    spec = {"claim": wants} | ({"pool": pool} if pool else {})
    return {"apiVersion": CLAIM.api_version, "kind": CLAIM.name, "metadata": metadata, "spec": spec}


def holding(the_pool, held):
    """The pool with a status in which each "namespace/name" holds its amounts."""
    claims = {}
    for full_name, amounts in held.items():
        namespace, name = full_name.split("/")
        claims.setdefault(namespace, []).append({"name": name, "claims": amounts})
    return the_pool | {"status": {"claims": claims}}


def ordered(the_pool, claims, used=None):
    request = convert({"pool": the_pool, "claims": claims, "used": used}, OrderRequest, "request")
    return json.loads(msgspec.json.encode(at_once(order_claims(request))))


def condition(obj, kind):
    conditions = (obj or {}).get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == kind), {})


class Killed(BaseException):
    pass


class Connection:
    """One process's way to the cluster. It lists its writes, and can die or be refused."""

    def __init__(self, cluster):
        self._cluster = cluster
        self.writes = []
        self.dies_after = None
        self.refused_in = set()
        self.after_write = lambda: None

    def __getattr__(self, verb):
        call = getattr(self._cluster, verb)
        if verb not in ("create", "patch", "replace", "delete"):
            return call

        async def write(kind, namespace, *rest):
            if namespace in self.refused_in:
                raise ApiError(403, "not here")
            result = await call(kind, namespace, *rest)
            if kind != EVENT:
                self.writes.append((verb, kind.name, namespace))
                self.after_write()
                if len(self.writes) == self.dies_after:
                    raise Killed
            return result

        return write


class World:
    def __init__(self, *objects, settings=None):
        self.cluster = MemoryCluster()
        self._settings = convert(settings or {}, Settings, "settings")
        self.put(*objects)
        self.restart()

    def restart(self):
        self.connection = Connection(self.cluster)
        self.runtime = Runtime(self.connection, self._settings)

    def put(self, *objects):
        for each in objects:
            self.cluster.put(each)

    def patch(self, kind, full_name, body, subresource=""):
        namespace, _, name = full_name.rpartition("/")
        asyncio.run(self.cluster.patch(kind, namespace, name, body, subresource))

    def delete(self, kind, full_name):
        namespace, _, name = full_name.rpartition("/")
        asyncio.run(self.cluster.delete(kind, namespace, name))

    def settle(self):
        asyncio.run(self.settling())
        return self

    async def settling(self):
        controller = self.runtime.pools.controller
        controller.look_at_all()
        for _ in range(30):
            if not await controller.step():
                return
            await controller.writer.drain()
        raise AssertionError("the controller never comes to rest")

    def all(self, kind):
        objects = map(json.loads, self.cluster.objects(kind))
        return {
            f"{each['metadata'].get('namespace', '')}/{each['metadata']['name']}".lstrip("/"): each
            for each in objects
        }

    def status(self, name="p"):
        return self.all(POOL)[name].get("status", {})

    def held(self, name="p"):
        claims = self.status(name).get("claims", {})
        return {
            f"{where}/{each['name']}": each.get("claims", {}) for where in claims for each in claims[where]
        }

    def quotas(self):
        return {name: each["spec"].get("hard", {}) for name, each in self.all(RESOURCE_QUOTA).items()}

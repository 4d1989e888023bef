"""An app can change between the check of a caller's rights and the act."""

import asyncio

import httpx
import pytest

from extender.server.access import Tenant
from extender.server.app import make_app
from extender.server.reviews import User
from tests.apps.support import INSTANCE, World, workload
from tests.e2e.builders import node

SHARING = {"name": "chat", "requirement": {"cpu": 1}, "sharedServer": {"namespace": "shared"}}


def act_as_tenant(world, verb, body, *meanwhile):
    """The tenant has rights in `default` alone. The other calls land while Kubernetes says so."""
    calls, app = list(meanwhile), make_app(world.runtime)

    class Reviews:
        async def allows(self, user, right, namespace=""):
            async with world.client() as client:
                while calls:
                    path, other = calls.pop(0)
                    (await client.post(path, json=other)).raise_for_status()
            return namespace == "default"

    async def as_tenant(scope, receive, send):
        await app(scope | {"state": {"caller": Tenant(User("tenant"), Reviews())}}, receive, send)

    async def send():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(as_tenant), base_url="http://x") as client:
            return await client.post(f"/v1/apps/default/chat/{verb}", json=body)

    return asyncio.run(send()).status_code


@pytest.fixture
def world():
    world = World(node("a"))
    world.admit(requirement={"cpu": 1})
    world.run(workload("web", labels={INSTANCE: "chat"}))
    world.run(workload("server"), "shared")
    return world


def servers(world):
    return world.get("Deployment", "server", "shared")["spec"]["replicas"]


def test_a_server_that_is_added_during_a_stop_keeps_running(world):
    status = act_as_tenant(world, "stop", {"server": True}, ("/v1/apps/admit", SHARING))
    assert (status, servers(world)) == (503, 1)
    assert act_as_tenant(world, "stop", {"server": True}) == 403
    assert (act_as_tenant(world, "stop", {}), servers(world)) == (200, 1)


def test_a_server_that_is_stopped_during_a_resume_stays_stopped(world):
    stop = "/v1/apps/default/chat/stop", {"server": True}
    status = act_as_tenant(world, "resume", {}, ("/v1/apps/admit", SHARING), stop)
    assert (status, servers(world)) == (503, 0)

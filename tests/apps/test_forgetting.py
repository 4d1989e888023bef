"""Once a tenant has gone, nothing that the runtime owns still has its name."""

import gc
from types import FunctionType, ModuleType

import pytest

from extender.cluster.kinds import NAMESPACE, RESOURCE_QUOTA
from extender.cluster.pacing import run_now
from tests.apps.support import World, thing, workload
from tests.e2e import builders


def mentions(root, text):
    """Module-level caches are left out, since each of those has a fixed size."""
    seen, pending, found = set(), [root], set()
    while pending:
        each = pending.pop()
        if id(each) in seen or isinstance(each, type | ModuleType | FunctionType):
            continue
        seen.add(id(each))
        if isinstance(each, str) and text in each:
            found.add(each)
        pending += [*each, *each.values()] if isinstance(each, dict) else gc.get_referents(each)
    return found


@pytest.mark.parametrize("standing_by", ["", "another replica leads"])
def test_tenants_that_have_gone_are_forgotten(monkeypatch, standing_by):
    world, part = World(builders.node("n", [16_000])), workload("w", 1, 1000, cpu="1")
    pools = world.runtime.pools.controller
    monkeypatch.setattr(pools, "_why_not_granting", lambda: standing_by)
    for name in (f"tenant-{number}" for number in range(4)):
        hard = {"requests.cpu": "8", "limits.nvidia.com/gpumem": "8000"}
        world.add(builders.namespace(name), thing("ResourceQuota", "q", namespace=name, spec={"hard": hard}))
        assert world.admit(part, namespace=name, reserve=True)["admitted"]
        pod = world.create(part, "p", name)
        assert world.schedule(pod)
        bound = world.get("Pod", "p", name)
        world.add(bound | {"status": builders.running_status(bound)})
        world.tend()
        if name == "tenant-0":
            assert name in mentions(world.runtime, "tenant-")
        world.delete("p", namespace=name)
        world.call("DELETE", f"/v1/apps/{name}/chat")
        world.cluster.drop(RESOURCE_QUOTA, name, "q")
        world.cluster.drop(NAMESPACE, "", name)
        world.now += 3600
        world.slots()
        run_now(pools.step())
    assert {text for text in mentions(world.runtime, "tenant-") if "tenant-3" not in text} == set()

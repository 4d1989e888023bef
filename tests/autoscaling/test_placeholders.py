"""What the autoscalers make of placeholders and of the waiting pods, and that no placeholder is left."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from extender.cluster.interface import ApiError
from extender.cluster.pacing import run_now
from extender.model.autoscalers import SCALE_UP_DELAY
from extender.model.objects import Metadata
from extender.queue.autoscaling.uninstall import remove_marks
from extender.scheduling.mutation import opted_out
from extender.settings.autoscaling import INSTANCE_TYPE, KARPENTER_POOL
from tests.autoscaling.autoscaler import HOSTNAME, nodes_to_add
from tests.autoscaling.support import GrowingWorld, declared, full, quarters, typed
from tests.e2e.builders import GPU, pod
from tests.queue.gang_support import CARD, members
from tests.queue.support import TURNED_AWAY
from tests.queue.test_sampling import SampledWorld

either = pytest.mark.parametrize(
    "pool", [{}, {KARPENTER_POOL: "gpu"}], ids=["cluster-autoscaler", "karpenter"]
)
OWN_LABELS = {"app.kubernetes.io/name": "fastfit", "app.kubernetes.io/component": "scheduler"}
OWN_POD = pod("fastfit-0", namespace="fastfit", labels=OWN_LABELS, nodeName="system")


def bought(world, pool):
    """The cloud's template lists each card once."""
    world.rounds()
    template = typed("template", "one", 0, labels=pool, allocatable={GPU: "1"})
    return len(nodes_to_add([*world.pods().values()], [*world.nodes().values()], [template], bool(pool)))


@either
def test_no_present_node_takes_a_placeholder(pool):
    world = GrowingWorld(
        *full("a", "one", 1, labels=pool), typed("idle", "one", 1, labels=pool), *members("g", 4)
    )
    assert bought(world, pool) == 3
    world.join(typed("new", "one", 0, labels=pool))
    assert bought(world, pool) == 2


@either
@pytest.mark.parametrize(
    ("enabled", "default", "expected"), [(False, 4000, 40), (True, 4000, 10), (True, 0, 40)]
)
def test_the_waiting_pods_add_nothing_to_what_is_bought(pool, enabled, default, expected):
    types = [declared("one", 1, selector={INSTANCE_TYPE: "one"} | pool)]
    world = GrowingWorld(types=types, enabled=enabled, gpu={"defaultMemory": default})
    for index in range(40):
        stored = world.runtime.webhook.mutated(pod(f"p{index}", gpus=1), "default")
        assert world.runtime.webhook.mutated(stored, "default") == stored
        world.put(stored | {"status": TURNED_AWAY})
    assert bought(world, pool) == expected


@either
def test_a_pod_that_is_sent_outside_the_sample_buys_nothing_and_its_room_is_not_counted_twice(pool):
    class World(SampledWorld, GrowingWorld):
        pass

    world = World(typed("x", "one", 1, labels=pool), pod("sent", CARD), pod("later", CARD))
    for name in ("sent", "later"):
        world.attempt(name)
    assert (world.nominated("sent"), world.outcomes()) == ("x", {"sent": "Fits", "later": "NewNode"})
    assert bought(world, pool) == 1
    world.steer()
    assert [world.nominated(each["metadata"]["name"]) for each in world.placeholders()] == [""]


def put_through_webhook(world, pods):
    world.put(*(world.runtime.webhook.mutated(each, "default") | {"status": TURNED_AWAY} for each in pods))


@either
@pytest.mark.parametrize(("enabled", "expected"), [(False, 3), (True, 0)])
def test_whole_cards_that_wait_for_members_buy_nothing(pool, enabled, expected):
    world = GrowingWorld(types=[declared("one", 1, selector={INSTANCE_TYPE: "one"} | pool)], enabled=enabled)
    gang = members("g", 3, size=4)
    for each in gang:
        each["spec"]["containers"][0]["resources"] = {"limits": {GPU: "1"}}
    put_through_webhook(world, gang)
    assert bought(world, pool) == expected


def test_a_pod_with_its_own_delay_is_left_in_sight():
    stored = GrowingWorld().runtime.webhook.mutated(
        pod("p", gpus=1, annotations={SCALE_UP_DELAY: "0s"}), "default"
    )
    assert (stored["metadata"]["annotations"][SCALE_UP_DELAY], stored["spec"].get("affinity")) == ("0s", None)


def on(*names, key="matchExpressions", field=HOSTNAME):
    return {key: [{"key": field, "operator": "In", "values": names}]}


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        (None, "ab"),
        ([on("a")], "a"),
        ([{}, on("b")], "b"),
        ([{}], ""),
        ([on("a"), on("b", key="matchFields", field="metadata.name")], "ab"),
    ],
)
def test_hiding_a_pod_leaves_it_the_same_nodes(terms, expected):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    rules = {"affinity": {"nodeAffinity": required}} if terms else {}
    for name in "ab":
        world = GrowingWorld(typed(name, "one", 1))
        put_through_webhook(world, [json.loads(json.dumps(pod("p", 1024, **rules)))])
        assert (world.outcomes()["p"] == "Fits") == (name in expected)


def test_a_placeholder_is_left_alone_and_is_owned_by_the_replica():
    world = GrowingWorld(OWN_POD, *full("a", "one", 1), *quarters(1))
    world.rounds()
    (placeholder,) = world.placeholders()
    assert opted_out(Metadata(labels=placeholder["metadata"]["labels"]))
    assert [each["name"] for each in placeholder["metadata"]["ownerReferences"]] == ["fastfit-0"]
    assert placeholder["spec"]["nodeSelector"].keys().isdisjoint([HOSTNAME])
    assert list(world.outcomes()) == ["q0"]


def test_a_node_is_asked_for_only_by_two_plans_in_a_row():
    world = GrowingWorld(*full("a", "one", 1), *quarters(1))
    run_now(world.runtime.autoscaling.ask())
    assert world.placeholders() == []


def test_a_new_leader_adopts_and_then_withdraws():
    world = GrowingWorld(*full("a", "one", 1), *quarters(8))
    assert world.asked() == {"one": 2}
    before = world.placeholders(), world.nodes()
    world.restart()
    run_now(world.runtime.autoscaling.mark())
    assert world.asked() == {"one": 2}
    assert (world.placeholders(), world.nodes()) == before
    for index in range(8):
        world.drop(f"q{index}")
    world.restart()
    assert world.asked() == {}


def test_a_follower_writes_nothing():
    world = GrowingWorld(*full("a", "one", 1), *quarters(8))
    world.core.gate.granting_when.append(lambda: "not the leader")
    assert (world.asked(), world.notes("a")) == ({}, {})


def test_switched_off_it_clears_up_and_still_previews():
    world = GrowingWorld(*full("a", "one", 1), *quarters(8))
    assert world.asked() and world.notes("a")
    world._settings = replace(
        world._settings, autoscaling=replace(world._settings.autoscaling, enabled=False)
    )
    world.restart()
    view = world.view()
    assert (view.enabled, [each.nodes for each in view.requests], len(view.kept)) == (False, [2], 1)
    assert (world.asked(), world.notes("a")) == ({}, {})


def test_the_uninstall_hook_clears_up_while_the_leader_still_runs():
    world = GrowingWorld(OWN_POD, *full("a", "one", 1), *quarters(8))
    assert world.asked() and world.notes("a")
    assert asyncio.run(remove_marks(world.cluster)) == ["a"]
    assert world.notes("a") == {}
    assert (world.asked(), world.notes("a")) == ({}, {})


def test_the_uninstall_command_still_serves_one_who_may_touch_only_pools(monkeypatch, caplog):
    async def refuse(*_):
        raise ApiError(403, "pods is forbidden")

    world = GrowingWorld()
    monkeypatch.setattr(world.cluster, "list", refuse)
    assert asyncio.run(remove_marks(world.cluster)) == []
    assert "pods is forbidden" in caplog.text


def test_a_refused_write_is_shown_until_it_succeeds(monkeypatch):
    async def refuse(*_):
        raise ApiError(403, "pods is forbidden")

    world = GrowingWorld(*full("a", "one", 1), *quarters(1))
    with monkeypatch.context() as patch:
        patch.setattr(world.cluster, "create", refuse)
        assert world.view().problems == ["cannot write the placeholders: pods is forbidden"]
        assert world.core.registry.get_sample_value("fastfit_autoscaling_failing_writes") == 1
    assert (world.view().problems, world.asked()) == ([], {"one": 1})


def test_explain_metrics_and_tenants():
    world = GrowingWorld(*full("a", "one", 1), *members("g", 2), pod("secret", 1, namespace="other"))
    assert [each.name for each in world.view("default".__eq__).waiting] == ["g"]
    told = asyncio.run(world.runtime.explain(world.pods()["g-1"])).autoscaling
    assert (told.reason, told.message) == ("NewNode", f"it needs a new node with {INSTANCE_TYPE}=one")
    value = world.core.registry.get_sample_value
    assert value("fastfit_autoscaling_nodes", {"state": "asked"}) == 3
    assert value("fastfit_autoscaling_waiting", {"reason": "NewNode"}) == 2
    assert value("fastfit_autoscaling_kept_nodes", {"reason": "PodsDoNotFitElsewhere"}) == 1

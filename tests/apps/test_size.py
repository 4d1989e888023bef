"""The work of a large app grows with its size, and an app that is too large gets a 413 and holds nothing."""

import pytest

from extender.apps.manifests.reader import MAX_OBJECTS
from extender.apps.render.renderer import MAX_VARIABLES
from extender.apps.resource import Member
from extender.cluster.interface import ApiError
from extender.ledger import books
from extender.model.width import MAX_CONTAINERS, MAX_ENTRIES, MAX_RULES
from extender.placement import topology
from extender.placement.reservations import Reservations
from extender.placement.statement import Statement
from tests.apps.support import World, apart, thing, workload
from tests.e2e import builders


def counted(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(1) or real(*args))
    return calls


def test_a_daemon_set_counts_as_its_pods(monkeypatch):
    world, tried = (
        World(*(builders.node(f"n{at}") for at in range(100))),
        counted(monkeypatch, Statement, "assign"),
    )
    answer = world.admit(*(workload(f"d{at}", kind="DaemonSet") for at in range(60)))
    assert (answer["code"], len(tried)) == (413, 0)
    assert "with DaemonSet/d50 the app has 5100 pods" in answer["message"]


def test_neither_pods_nor_rules_are_tried_on_every_workload(monkeypatch):
    parts = [workload(f"w{at}", pod=apart(f"w{at}")) for at in range(100)]
    world = World(builders.node("n"))
    assert world.admit(*parts, reserve=True)["admitted"]
    asked, repelled = counted(monkeypatch, Member, "has"), counted(monkeypatch, topology, "repels")
    assert world.admit(*parts, dryRun=True)["admitted"]
    assert len(repelled) <= 3 * len(parts)
    for part in parts:
        world.create(part)
    assert len(world.status()["pods"]) == len(parts) <= len(asked) <= 3 * len(parts)


def test_counting_copies_that_share_two_cards_does_not_search(monkeypatch):
    world = World(*(builders.node(f"n{at}", [16_000] * 3) for at in range(3)))
    tried, body = counted(monkeypatch, Statement, "assign"), [workload("w", 1, 3000, gpus=2)]
    answer = world.call("POST", "/v1/apps/copies", {"name": "chat", "manifests": body})
    # A card holds five shares, so a node holds seven pairs.
    assert answer == {"copies": 21, "atLeast": False}
    assert len(tried) < 5000


def term(values):
    return {"matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["b"] * values}]}


def affinity(terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.parametrize(
    ("spec", "most"),
    [
        (lambda count: {"containers": [{"name": f"c{at}"} for at in range(count)]}, MAX_CONTAINERS),
        (lambda count: {"tolerations": [{"key": "a"}] * count}, MAX_RULES),
        (lambda count: affinity([term(1)] * count), MAX_RULES // 2),
        (lambda count: affinity([term(count)]), MAX_ENTRIES),
    ],
)
def test_a_pod_may_be_only_so_wide(spec, most):
    world = World(builders.node("n"))
    # A pod is given a few tolerations when it is created.
    for count, code in ((most - 5, 200), (most + 1, 413)):
        pod = thing("Pod", "p", spec={"containers": [{"name": "c"}]} | spec(count))
        answers = [
            world.admit(pod, dryRun=True),
            world.call("POST", "/v1/pods/explain", {"pod": pod}),
            world.call("POST", "/v1/pods/admit", {"pod": pod, "node": "n"}),
        ]
        assert [each.get("code", 200) for each in answers] == [code] * 3


@pytest.mark.parametrize(("labels", "code"), [(1, 503), (4000, 413)])
def test_a_failed_write_is_put_down_to_size_only_if_it_was_large(monkeypatch, labels, code):
    async def refuse(*_):
        raise ApiError(500, "no")

    world = World(builders.node("n"))
    monkeypatch.setattr(world.cluster, "create", refuse)
    part = workload("w", labels={f"{at:060}": "v" * 63 for at in range(labels)})
    assert (world.admit(part, reserve=True)["code"], world.slots()) == (code, [])


def test_an_app_may_have_as_many_objects_as_the_limit_says():
    world, parts = World(builders.node("n")), [workload("w"), *[thing("ConfigMap", "c")] * (MAX_OBJECTS - 1)]
    assert world.admit(*parts, dryRun=True)["code"] == 200
    assert world.admit(*parts, parts[-1], dryRun=True)["code"] == 413


def wide(name, **spec):
    containers = [builders.container(f"c{at}", cpu="1m") for at in range(MAX_CONTAINERS + 1)]
    return builders.pod(name, containers=containers, **spec)


def test_a_bound_pod_is_charged_however_wide():
    world = World(builders.node("n"), wide("p", nodeName="n"))
    assert Statement(world.ledger).tally("n").requested["cpu"] == MAX_CONTAINERS + 1


def test_the_pod_webhook_minds_only_the_quota_of_a_wide_pod():
    limit = builders.quota("team", {"requests.cpu": "2"}) | {"status": {"used": {"requests.cpu": "0"}}}
    world = World(builders.node("n"), limit)
    assert world.admit(workload("web", cpu="1500m"), reserve=True)["code"] == 200
    review = {"request": {"uid": "1", "object": wide("p", schedulerName="other")}}
    answers = [world.call("POST", "/webhooks/pods", review)["response"] for _ in range(2)]
    assert answers[0]["allowed"]
    assert "is reserved for an app" in answers[1]["status"]["message"]


def test_what_a_wide_pod_has_besides_its_shape_refuses_no_other():
    world, volumes = World(builders.node("n")), [{"name": f"v{at}"} for at in range(MAX_ENTRIES + 1)]
    containers = [builders.container(f"c{at}", cpu="1m") for at in range(MAX_CONTAINERS)]
    world.add(builders.pod("first", containers=containers, volumes=volumes))
    assert world.place(builders.pod("second", containers=containers)) == "n"


def test_reserving_does_not_add_up_again_what_its_trial_did(monkeypatch):
    world = World(*(builders.node(f"n{at}", [8000]) for at in range(20)))
    at_the_charge, sums, hold = [], counted(monkeypatch, books, "tally"), Reservations.add
    monkeypatch.setattr(
        Reservations, "add", lambda *args, **rest: at_the_charge.append(len(sums)) or hold(*args, **rest)
    )
    assert world.admit(workload("w", 40, 4000), reserve=True)["code"] == 200
    world.ledger.refresh()
    assert at_the_charge == [len(sums)]
    assert world.place(builders.pod("late", 1)) is None


def test_a_group_may_have_only_so_many_variables():
    env = {f"V{at}": "x" for at in range(MAX_VARIABLES // 2 + 1)}
    service = {"image": "app", "resources": {"cpu": "1", "memory": "1Gi"}, "env": env}
    answer = World().call("POST", "/v1/workloads/render", {"name": "g", "services": [service] * 2})
    assert (answer["code"], "100,000 variables" in answer["message"]) == (413, True)


def test_an_app_large_enough_for_a_thread_is_explained():
    manifests = [workload(f"w{at}") for at in range(200)]
    answer = World(builders.node("n")).call("POST", "/v1/apps/explain", {"manifests": manifests})
    assert len(answer["items"]) == 200

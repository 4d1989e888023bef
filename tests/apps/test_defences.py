"""What keeps other pods from spoiling a reservation, and a reservation from locking others out."""

import copy

import pytest

from extender.cluster.pacing import run_now
from extender.model.errors import InvalidInputError
from tests.apps.support import START, STARTED, World, apart, nodes_of, reasons, workload
from tests.e2e.builders import namespace, node, pod, quota

CARD = 8000
COMMON = {"app.kubernetes.io/name": "chat"}
ZONE = "topology.kubernetes.io/zone"


def owned(made, kind, name):
    made["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "uid": "u", "controller": True}]
    return made


@pytest.mark.parametrize(
    "other",
    [
        pod("backup", cpu="100m", labels=COMMON),
        pod("probe", 100, labels=COMMON),
        pod("lean", CARD, cpu="100m", labels=COMMON),
        owned(pod("backup-x", CARD, cpu="2", labels=COMMON), "Job", "backup"),
        owned(pod("llm-ui-5d-x", CARD, cpu="2", labels=COMMON), "ReplicaSet", "llm-ui-5d"),
    ],
    ids=lambda each: each["metadata"]["name"],
)
def test_a_slot_is_only_for_a_pod_of_its_kind(other):
    world, app = World(node("a", [CARD])), workload("llm", 1, CARD, cpu="2", labels=COMMON)
    world.admit(app, reserve=True)
    world.schedule(other)
    assert world.slots() == ["a"]
    assert world.schedule(world.create(app)) == "a"
    assert world.slots() == []


def test_the_workloads_own_pod_takes_its_slot_though_a_webhook_changed_it():
    world = World(node("a", [CARD]))
    world.admit(workload("llm", 1, CARD, cpu="2", labels=COMMON), reserve=True)
    assert world.schedule(owned(pod("llm-5d-x", CARD, cpu="1", labels=COMMON), "ReplicaSet", "llm-5d")) == "a"
    assert world.slots() == []


@pytest.mark.parametrize("stem", ["train-", "train", "t" * 60])
def test_a_job_with_a_generated_name_and_no_labels_takes_its_slot(stem):
    world, job = World(node("a", [CARD])), workload("train", 1, CARD, kind="Job")
    job["metadata"] = {"generateName": stem}
    del job["spec"]["template"]["metadata"]
    assert world.admit(job, reserve=True)["guaranteed"]
    for name, outcome in (("other-x7k2p", None), (f"{stem[:58]}x7k2p", "a")):
        made = pod(f"{name[-12:]}-abcde", CARD, labels={"job-name": name}, schedulerName="batch")
        routed = world.runtime.webhook.mutated(owned(made, "Job", name), "default")
        assert routed["spec"]["schedulerName"] == ("fastfit" if outcome else "batch")
        assert world.schedule(routed) == outcome


def test_a_bare_pod_with_a_generated_name_takes_its_slot():
    world, bare = World(node("a", [CARD])), pod("", CARD)
    bare["metadata"] = {"generateName": "probe"}
    world.admit(bare, reserve=True)
    assert world.schedule(pod("probeproxy", CARD)) is None
    assert world.schedule(pod("probex7k2p", CARD)) == "a"


@pytest.mark.parametrize("own_rule", [False, True])
def test_no_pod_is_put_where_anti_affinity_would_keep_a_reserved_pod_out(own_rule):
    east = {"labels": {ZONE: "east"}}
    world = World(node("a", [CARD], **east), node("a2", [100], **east))
    app = workload("llm", 1, 4000, pod=apart("noisy", ZONE) if own_rule else {})
    assert world.admit(app, reserve=True)["guaranteed"]
    noisy = pod("noisy", 100, labels={"app": "noisy"}, **({} if own_rule else apart("llm", ZONE)))
    assert world.schedule(noisy) is None
    why = world.call("POST", "/v1/pods/explain", {"pod": noisy})
    assert [group["reason"] for group in why["groups"]] == ["ReservedAntiAffinity"]
    assert world.schedule(pod("quiet", 100)) is not None
    world.call("DELETE", "/v1/apps/default/chat/reservation")
    world.now += 1
    run_now(world.runtime.waiting.retries.retry())
    assert "fastfit.dev/retried-at" in world.get("Pod", "noisy")["metadata"]["annotations"]


@pytest.mark.parametrize("held_only", [False, True])
def test_the_trial_avoids_pods_that_repel_the_app(held_only):
    world, shy = World(node("a", [CARD])), pod("shy", 100, **apart("llm"))
    assert (world.place(shy) if held_only else world.schedule(shy)) == "a"
    assert reasons(world.admit(workload("llm", 1, 1000))) == ["Unschedulable"]
    assert nodes_of(world.admit(workload("web", 1, 1000))) == ["a"]


def review(world, made, dry_run=False):
    run_now(world.runtime.webhook.review(made, "default", dry_run))


def test_quota_is_kept_for_the_pods_that_were_promised_it():
    limit = quota("team", {"requests.cpu": "4"}) | {"status": {"used": {"requests.cpu": "0"}}}
    world, app = World(node("a"), limit), workload("web", 2, cpu="1")
    world.admit(app, reserve=True)
    with pytest.raises(InvalidInputError, match=r"requests\.cpu .* is reserved for an app"):
        review(world, pod("large", cpu="3"))
    review(world, pod("trial", cpu="2"), dry_run=True)
    review(world, pod("small", cpu="2"))
    # The quota's status does not show that one yet.
    with pytest.raises(InvalidInputError, match="is reserved"):
        review(world, pod("next", cpu="1"))
    review(world, copy.deepcopy(app["spec"]["template"]))
    world.now += 600
    review(world, pod("large", cpu="3"))


def test_a_pod_that_exists_is_not_also_promised():
    limit = quota("team", {"requests.cpu": "2"})
    world, app = World(node("a"), limit), workload("web", cpu="1")
    world.admit(app, reserve=True)
    world.create(app)
    world.add(limit | {"status": {"used": {"requests.cpu": "1"}}})
    review(world, pod("other", cpu="1"))


@pytest.mark.parametrize(
    ("labels", "controller", "guaranteed"),
    [
        ({"app.kubernetes.io/name": "fastfit"}, "ReplicaSet", True),
        ({}, "DaemonSet", True),
        ({}, "Job", False),
    ],
)
def test_fastfits_own_pods_and_daemons_do_not_void_a_guarantee(labels, controller, guaranteed):
    made = pod("x", cpu="1", labels=labels, namespace="ops", schedulerName="default-scheduler", nodeName="a")
    world = World(node("a", [CARD]), owned(made, controller, "x"))
    assert world.admit(workload("llm", 1, CARD), reserve=True)["guaranteed"] == guaranteed


def waiting(name, priority, **more):
    made = pod(name, CARD, priority=priority, namespace="other", **more)
    made["metadata"]["creationTimestamp"] = STARTED
    return made


def test_a_pod_of_higher_priority_takes_one_slot_after_thirty_seconds():
    world = World(node("a", [CARD, CARD]), namespace("other"))
    world.admit(workload("llm", 2, CARD), reserve=True)
    pods = [waiting("urgent", 10), waiting("equal", 0), waiting("meek", 10, preemptionPolicy="Never")]
    assert [world.schedule(each) for each in pods] == [None] * 3

    def woken():
        run_now(world.runtime.waiting.retries.retry())
        notes = {each: world.get("Pod", each, "other")["metadata"] for each in ("urgent", "equal", "meek")}
        return [name for name, meta in notes.items() if "fastfit.dev/retried-at" in meta["annotations"]]

    world.now += 29
    assert (woken(), world.schedule(pods[0])) == ([], None)
    world.now += 1
    assert woken() == ["urgent"]
    assert [world.schedule(each) for each in pods] == ["a", None, None]
    assert world.slots() == ["a"]
    assert "a pod of higher priority took the room" in world.status()["message"]


def test_editing_a_request_does_not_keep_room_for_ever():
    world = World(node("a", [CARD]), apps={"maxReservationSeconds": 100})

    def ask(second):
        world.now = START + second
        return world.admit(workload("llm", 1, CARD, cpu=f"{second + 1}m"), reserve=True, reserveSeconds=60)

    assert [ask(second)["reservedUntil"][-6:] for second in (0, 50)] == ["01:00Z", "01:40Z"]
    world.call("DELETE", "/v1/apps/default/chat/reservation")
    world.restart()
    assert ask(99)["reservedUntil"].endswith("01:40Z")
    assert reasons(ask(100)) == reasons(ask(159)) == ["ReservationLapsed"]
    assert world.slots() == []
    assert ask(160)["reservedUntil"].endswith("03:40Z")


def test_a_reservation_that_was_used_up_does_not_shorten_the_next():
    world, app = World(node("a"), apps={"maxReservationSeconds": 100}), workload("web", cpu="1")
    world.admit(app, reserve=True)
    world.now += 90
    world.schedule(world.create(app))
    assert world.admit(app, workload("db"), reserve=True)["reservedUntil"].endswith("03:10Z")

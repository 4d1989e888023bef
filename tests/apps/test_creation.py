"""Admission and explain say no to pods that the API server would refuse, and never yes to what they miss."""

import pytest

from extender.cluster import kinds
from extender.cluster.interface import ApiError
from tests.apps.support import World, reasons, thing, warned, workload
from tests.e2e.builders import GPU, container, namespace, node, placed_pod, pod, quota

ENFORCE = "pod-security.kubernetes.io/enforce"
INJECT = "applications.app.bytetrade.io/gpu-inject"
CARD = 24576


def priority_class(name, value, **fields):
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}}
    return head | {"value": value} | fields


def runtime_class(name, **fields):
    head = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}}
    return head | {"handler": name} | fields


def limit_range(**limit):
    return thing("LimitRange", "caps", spec={"limits": [{"type": "Container"} | limit]})


def asking(**resources):
    return workload("w", pod={"containers": [{"name": "main", "image": "x", "resources": resources}]})


def injected(name, value="true", **options):
    chart = workload(name, **options)
    chart["metadata"]["annotations"] = {INJECT: value}
    return chart


def explained(world, manifest):
    template = manifest["spec"]["template"]
    owned = template | {"metadata": template["metadata"] | {"ownerReferences": [{"kind": manifest["kind"]}]}}
    return world.call("POST", "/v1/pods/explain", {"pod": owned})


def slot_of(world):
    (hold,) = (each for each in world.ledger.holds if each.kind == "reserved")
    return hold.pod.shape.spec


@pytest.fixture
def world():
    return World(node("a", [CARD], allocatable={"ephemeral-storage": "4Ti"}))


REFUSED = [
    ("PriorityClassNotFound", priority_class("low", 1), workload("w", pod={"priorityClassName": "urgent"})),
    ("PriorityMismatch", priority_class("low", 1), workload("w", pod={"priority": 99})),
    ("RuntimeClassNotFound", runtime_class("runc"), workload("w", pod={"runtimeClassName": "vm"})),
    (
        "RuntimeClassConflict",
        runtime_class("vm", scheduling={"nodeSelector": {"kubernetes.io/hostname": "b"}}),
        workload("w", pod={"runtimeClassName": "vm", "nodeSelector": {"kubernetes.io/hostname": "a"}}),
    ),
    (
        "PodSecurityViolated",
        namespace("default", {ENFORCE: "baseline"}),
        workload("w", pod={"hostPID": True}),
    ),
    ("PodSecurityViolated", namespace("default", {ENFORCE: "restricted"}), workload("w")),
    ("LimitViolated", namespace("default"), asking(requests={GPU: 0}, limits={GPU: 1})),
    ("LimitViolated", namespace("default"), asking(requests={GPU: 1})),
    ("LimitViolated", limit_range(max={"cpu": "1"}), asking(limits={"cpu": "2"})),
    ("ResourceQuotaExceeded", quota("q", {"requests.cpu": "1"}), workload("w", cpu="2")),
    (
        "ResourceQuotaExceeded",
        quota("q", {"requests.cpu": "1"}),
        workload("w", cpu="2", pod={"nodeName": "a"}),
    ),
    ("OtherScheduler", namespace("default"), workload("w", 1, 1000, pod={"schedulerName": "volcano"})),
]


@pytest.mark.parametrize(("reason", "stored", "manifest"), REFUSED, ids=[each[0] for each in REFUSED])
def test_admit_and_explain_refuse_for_the_same_reason(world, reason, stored, manifest):
    world.add(stored)
    assert reasons(world.admit(manifest)) == [reason]
    assert [each["reason"] for each in explained(world, manifest)["causes"]] == [reason]


@pytest.mark.parametrize("field", ["priorityClassName", "runtimeClassName"])
@pytest.mark.parametrize("forbidden", [False, True])
def test_classes_that_cannot_be_known_cost_the_guarantee_only(world, field, forbidden, monkeypatch):
    listing = world.cluster.list

    async def denied(kind, *rest):
        if kind in (kinds.PRIORITY_CLASS, kinds.RUNTIME_CLASS):
            raise ApiError(403, "forbidden")
        return await listing(kind, *rest)

    if forbidden:
        world.add(priority_class("low", 1), runtime_class("runc"))
        monkeypatch.setattr(world.cluster, "list", denied)
    answer = world.admit(workload("w", pod={field: "odd"}), reserve=True)
    assert (answer["admitted"], answer["guaranteed"], warned(answer, "'odd' exists")) == (True, False, True)


def test_a_slot_has_the_priority_of_the_stored_class_or_the_default_one(world):
    world.add(priority_class("usual", 5, globalDefault=True, preemptionPolicy="Never"))
    assert world.admit(workload("w"), reserve=True)["guaranteed"]
    assert (slot_of(world).priority, slot_of(world).preemption_policy) == (5, "Never")
    own = workload("w", pod={"priorityClassName": "own"})
    assert world.admit(own, priority_class("own", 7), reserve=True)["guaranteed"]
    assert slot_of(world).priority == 7
    answer = world.admit(
        workload("w", pod={"priorityClassName": "usual"}), priority_class("usual", 99), reserve=True
    )
    assert (slot_of(world).priority, answer["guaranteed"]) == (5, False)


@pytest.mark.parametrize(
    ("stored", "own", "manifest", "reason"),
    [
        (
            quota("q", {f"requests.{GPU}": "1"}),
            quota("q", {f"requests.{GPU}": "16"}),
            workload("w", 2, 1000),
            "ResourceQuotaExceeded",
        ),
        (quota("q", {"pods": "9"}), quota("q", {"pods": "1"}), workload("w", 2), "ResourceQuotaExceeded"),
        (
            limit_range(max={"cpu": "1"}),
            limit_range(max={"cpu": "9"}),
            asking(limits={"cpu": "2"}),
            "LimitViolated",
        ),
        (
            runtime_class("vm", overhead={"podFixed": {"cpu": "999"}}),
            runtime_class("vm"),
            workload("w", pod={"runtimeClassName": "vm"}),
            "Unschedulable",
        ),
        (
            namespace("default", {ENFORCE: "restricted"}),
            namespace("default"),
            workload("w"),
            "PodSecurityViolated",
        ),
        (
            namespace("default"),
            namespace("default", {ENFORCE: "restricted"}),
            workload("w"),
            "PodSecurityViolated",
        ),
    ],
)
def test_an_object_among_the_manifests_lifts_no_stored_one(world, stored, own, manifest, reason):
    world.add(stored)
    found = reasons(world.admit(own, manifest, reserve=True))
    assert found == [reason] or (reason == "Unschedulable" and "K8sRequestCPUPressure" in found)
    assert world.slots() == []


def test_the_same_limit_range_spelt_otherwise_is_no_doubt(world):
    world.add(limit_range(default={"cpu": "500m"}))
    assert world.admit(limit_range(default={"cpu": 0.5}), workload("w"), reserve=True)["guaranteed"]


@pytest.mark.parametrize("manifests", [[], [workload("w", cpu="100m")]], ids=["alone", "beside manifests"])
@pytest.mark.parametrize(
    ("hard", "requirement"),
    [
        ({"requests.storage": "1Gi"}, {"disk": "3683Gi"}),
        ({"requests.ephemeral-storage": "1Gi"}, {"disk": "3683Gi"}),
        ({"requests.cpu": "1"}, {"cpu": "2"}),
    ],
)
def test_a_requirement_counts_against_quota(world, manifests, hard, requirement):
    world.add(quota("q", hard))
    assert reasons(world.admit(*manifests, requirement=requirement, reserve=True)) == [
        "ResourceQuotaExceeded"
    ]


def test_a_quota_on_limits_caps_a_requirement(world):
    world.add(quota("q", {"limits.cpu": "1"}))
    assert reasons(world.need(cpu="2")) == ["ResourceQuotaExceeded"]


def test_reservations_share_the_storage_quota(world):
    world.add(quota("q", {"requests.storage": "10Gi"}))

    def reserve(name):
        return reasons(world.admit(name=name, requirement={"disk": "6Gi"}, reserve=True))

    assert [reserve("one"), reserve("two"), reserve("one")] == [[], ["ResourceQuotaExceeded"], []]


def test_disk_that_the_app_has_already_is_not_counted_twice(world):
    claim = thing("PersistentVolumeClaim", "data", spec={"resources": {"requests": {"storage": "10Gi"}}})
    world.add(quota("q", {"requests.storage": "10Gi"}), claim)
    app = workload("w", pod={"volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}]})
    assert world.admit(app, requirement={"disk": "10Gi"})["admitted"]


def test_the_card_that_olares_adds_is_held_and_then_taken(world):
    def reserve(name):
        return world.admit(injected(name), name=name, requirement={"gpu": "20Gi"}, reserve=True)

    first = reserve("painter")
    assert (first["guaranteed"], first["placements"][0]["cards"]) == (True, ["GPU-a-0"])
    assert reasons(reserve("second")) == ["SystemGPUPressure"]
    assert world.schedule(world.create(workload("painter", 1, 20480))) == "a"
    assert world.slots() == []


@pytest.mark.parametrize(("value", "admitted"), [("true", False), ("main, side", False), ("main", True)])
def test_olares_adds_a_card_to_each_container_that_is_selected(world, value, admitted):
    chart = injected("w", value, pod={"containers": [container("main"), container("side")]})
    assert world.admit(chart, requirement={"gpu": "20Gi"})["admitted"] is admitted


def test_a_card_that_no_pod_is_known_to_get_is_not_guaranteed(world):
    kai = workload("w")
    kai["spec"]["template"]["metadata"]["annotations"] = {"gpu-fraction": "0.5"}
    cases = [
        (kai, {}, "gpu-fraction"),
        (injected("w"), {}, "Olares"),
        (workload("w"), {"requirement": {"gpu": "20Gi"}}, "none is held"),
    ]
    for manifest, fields, text in cases:
        answer = world.admit(manifest, reserve=True, **fields)
        assert (answer["guaranteed"], warned(answer, text)) == (False, True)
    assert warned(explained(world, kai), "gpu-fraction")


def test_copies_count_the_card_of_a_requirement(world):
    body = {"name": "w", "manifests": [workload("w")], "requirement": {"gpu": "20Gi"}}
    assert world.call("POST", "/v1/apps/copies", body)["copies"] == 1


def test_a_namespace_must_exist_or_come_with_the_app(world):
    assert warned(world.admit(workload("w"), namespace="new", dryRun=True), "namespace new does not exist")
    assert not warned(world.admit(workload("w"), namespace("new"), namespace="new", dryRun=True), "not exist")


def test_explain_quotes_the_condition_of_a_pod_that_waits_for_its_volume(world):
    said = "0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims."
    waiting = pod("p", volumes=[{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}])
    world.add(
        waiting | {"status": {"conditions": [{"type": "PodScheduled", "status": "False", "message": said}]}}
    )
    answer = world.call("GET", "/v1/pods/default/p/explain")
    assert [(c["reason"], said in c["message"]) for c in answer["causes"]] == [("RefusedByScheduler", True)]


def test_a_node_with_no_free_card_is_no_near_miss_for_cpu():
    world = World(node("full", [CARD], cpu="8"), placed_pod("q", "full", "GPU-full-0", CARD, cpu="5"))
    answer = explained(world, workload("w", 1, 1000, cpu="4"))
    assert (answer["nearestMisses"], "card" in answer["obstacle"]) == ([], True)
    world.add(node("idle", [CARD], cpu="8"), pod("r", cpu="7", nodeName="idle"))
    assert [each["node"] for each in explained(world, workload("w", 1, 1000, cpu="4"))["nearestMisses"]] == [
        "idle"
    ]


def test_an_unchanged_upgrade_keeps_the_card_that_olares_added(world):
    chart, need = injected("w"), {"gpu": "20Gi"}
    live = injected("w", gpumem=20480)
    world.run(live)
    answer = world.admit(chart, requirement=need)
    assert (answer["admitted"], answer["op"]) == (True, "upgrade"), answer
    assert reasons(world.admit(chart, requirement={"gpu": "21Gi"})) == ["NoSurgeRoom"]


@pytest.mark.parametrize("plugin", [False, True])
def test_the_api_server_may_add_a_toleration_to_gpu_pods(plugin):
    tainted = node("a", [CARD], taints=[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}])
    world = World(tainted, scheduling={"extendedResourceToleration": plugin})
    share = workload("w", limits={"nvidia.com/gpumem": 100})
    assert world.admit(share)["admitted"] == explained(world, share)["fits"] == plugin
    assert not world.admit(workload("web", cpu="1"))["admitted"]


def gang(name, replicas, size, labels=None, **notes):
    job = workload(
        name, replicas, kind="Job", labels=labels, cpu="1", memory="1Gi", pod={"schedulerName": "fastfit"}
    )
    job["spec"]["template"]["metadata"]["annotations"] = {"fastfit.dev/gang-size": str(size)} | notes
    return job


def test_a_gang_that_is_short_of_members_is_no_yes(world):
    assert reasons(world.admit(gang("a", 2, 4), gang("b", 2, 4))) == ["GangIncomplete"] * 2
    assert world.admit(gang("a", 4, 4), reserve=True)["guaranteed"]
    named = [gang(name, 2, 4, {"fastfit.dev/gang": "g"}) for name in "ab"]
    assert not warned(world.admit(*named), "starts only")
    part = world.admit(named[0], reserve=True)
    assert warned(part, "starts only with 4 members")
    assert not part["guaranteed"]


def test_a_gangs_topology_voids_the_guarantee(world):
    answer = world.admit(gang("a", 2, 2, **{"fastfit.dev/required-topology": "rack"}), reserve=True)
    assert warned(answer, "must share one rack")
    assert not answer["guaranteed"]


def test_a_bare_pod_with_a_gang_size_is_refused_as_by_the_webhook(world):
    bare = {"apiVersion": "v1", "kind": "Pod"} | gang("a", 1, 2)["spec"]["template"]
    bare["metadata"]["name"] = "a"
    assert "no controller" in world.admit(bare)["message"]
    assert "no controller" in world.call("POST", "/v1/pods/explain", {"pod": bare})["causes"][0]["message"]

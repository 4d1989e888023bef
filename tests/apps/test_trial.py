import copy
import random

import pytest

from extender.apps.messages import AdmitApp
from extender.cluster.pacing import run_now
from extender.placement import trial
from tests.apps.support import World, apart, nodes_of, reasons, thing, warned, workload
from tests.e2e.builders import container, namespace, node, placed_pod, pod, quota

ZONE = "topology.kubernetes.io/zone"


def test_every_kind_counts_with_its_replicas():
    tainted = node("n3", taints=[{"key": "k", "effect": "NoSchedule"}])
    world = World(node("n1"), node("n2", unschedulable=True), tainted)
    answer = world.admit(
        pod("bare"),
        workload("deployment", 2),
        workload("set", 2, kind="ReplicaSet"),
        workload("db", 3, kind="StatefulSet"),
        workload("agent", kind="DaemonSet"),
        workload("job", 5, kind="Job", spec={"completions": 2}),
        workload("later", kind="Job", spec={"suspend": True}),
        {"kind": "List", "items": [thing("Service", "web"), workload("listed", 0)]},
    )
    kinds = [each["workload"].partition("/")[0] for each in answer["placements"]]
    counts = {"Pod": 1, "Deployment": 2, "ReplicaSet": 2, "StatefulSet": 3, "DaemonSet": 2, "Job": 2}
    assert {kind: kinds.count(kind) for kind in kinds} == counts
    assert warned(answer, "Deployment/deployment: container main has no requests")


def test_defaults_come_from_limit_ranges_the_webhook_and_runtime_classes():
    limits = [{"type": "Container", "default": {"cpu": "6"}, "max": {"cpu": "7"}}]
    world = World(
        *(node(name, [8192], cpu="10") for name in "ab"),
        namespace("default", annotations={"fastfit.dev/default-gpu-memory": "2Gi"}),
    )
    assert world.admit(workload("shared", 8, gpus=1))["admitted"]
    assert not world.admit(workload("shared", 9, gpus=1))["admitted"]
    world.add(thing("LimitRange", "range", spec={"limits": limits}))
    assert nodes_of(world.admit(workload("web", 2))) == ["a", "b"]
    assert reasons(world.admit(workload("web", 3))) == ["Unschedulable"]
    assert reasons(world.admit(workload("web", cpu="8"))) == ["LimitViolated"]
    world.add(thing("RuntimeClass", "vm", "node.k8s.io/v1", overhead={"podFixed": {"cpu": "5"}}))
    assert reasons(world.admit(workload("web", pod={"runtimeClassName": "vm"}))) == ["Unschedulable"]


def test_quota_counts_gpu_memory_claims_and_scopes():
    hard = {"limits.nvidia.com/gpumem": "3000", "requests.storage": "15Gi", "services": "1"}
    scoped = quota("idle", {"pods": "1"})
    scoped["spec"]["scopes"] = ["BestEffort"]
    world = World(node("a", [8192]), node("b", [8192]), quota("q", hard), scoped)
    assert warned(answer := world.admit(workload("llm", 3, 1000, cpu="1")), "services were not checked")
    assert answer["admitted"]
    assert reasons(world.admit(workload("llm", 4, 1000, cpu="1"))) == ["ResourceQuotaExceeded"]
    assert world.admit(workload("idle", 2))["resource"] == "pods"
    claims = [{"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "10Gi"}}}}]
    database = workload("db", 2, cpu="1", kind="StatefulSet", spec={"volumeClaimTemplates": claims})
    assert world.admit(database)["resource"] == "storage"


def test_test_hooks_are_ignored_and_install_hooks_are_not():
    hook = workload("hook", cpu="100", kind="Job")
    for when, admitted in (("test", True), ("test-success", True), ("pre-install,pre-upgrade", False)):
        hook["metadata"]["annotations"] = {"helm.sh/hook": when}
        assert World(node("a")).admit(workload("web"), hook)["admitted"] is admitted


@pytest.mark.parametrize(
    "unknown",
    [
        thing("RayCluster", "x", "ray.io/v9", spec={"groups": [{"template": pod("p")}]}),
        thing("Service", "x", "v1", spec={"template": pod("p")}),
        thing("Job", "x", "batch.volcano.sh/v1alpha1", spec={"tasks": [{"template": pod("p")}]}),
        thing("CronJob", "x", "batch/v1beta1", spec={"jobTemplate": workload("j", kind="Job")}),
        thing("Model", "x", "example.com/v1", spec={"resources": {"limits": {"nvidia.com/gpu": 1}}}),
    ],
)
def test_an_unknown_object_with_pods_is_never_passed_unseen(unknown):
    world = World(node("a"))
    refused = world.admit(workload("web"), unknown)
    assert refused["code"] == 422
    assert f"manifests[1] ({unknown['kind']}/x)" in refused["message"]
    answer = world.admit(workload("web"), unknown, skip=[f"{unknown['kind']}/x"])
    assert answer["admitted"]
    assert warned(answer, "was skipped")


def test_anti_affinity_holds_in_both_directions_and_against_present_pods():
    world = World(*(node(name, labels={ZONE: zone}) for name, zone in ("a1", "b1", "c2")))
    assert nodes_of(world.admit(workload("web", 3, pod=apart("web")))) == ["a", "b", "c"]
    assert "anti-affinity" in world.admit(workload("web", 4, pod=apart("web")))["message"]
    assert not world.admit(workload("web", 3, pod=apart("web", ZONE)))["admitted"]
    answer = world.admit(workload("db", 5, cpu="2"), workload("web", 2, pod=apart("db", ZONE)))
    zones = [{p["node"] == "c" for p in answer["placements"] if w in p["workload"]} for w in ("db", "web")]
    assert zones[0].isdisjoint(zones[1])
    world.add(pod("db", labels={"app": "db"}, nodeName="a"))
    assert nodes_of(world.admit(workload("web", 2, pod=apart("db", ZONE)))) == ["c", "c"]


def test_spreading_is_held_to_its_skew():
    rule = {"topologyKey": ZONE, "maxSkew": 1, "labelSelector": {"matchLabels": {"app": "web"}}}
    spread = {"topologySpreadConstraints": [rule | {"whenUnsatisfiable": "DoNotSchedule"}]}
    world = World(node("a", labels={ZONE: "1"}), node("b", cpu="1", labels={ZONE: "2"}), node("bare"))
    assert nodes_of(world.admit(workload("web", 3, cpu="1", pod=spread))) == ["a", "a", "b"]
    assert "topology spread" in world.admit(workload("web", 4, cpu="1", pod=spread))["message"]


def local_volume(claim, node_name):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node_name]}]}
    return (
        thing("PersistentVolumeClaim", claim, spec={"volumeName": claim}),
        thing("PersistentVolume", claim, spec={"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}),
    )


def test_a_bound_volume_decides_the_node_and_each_ordinal_gets_its_own_slot():
    volumes = (*local_volume("data-db-0", "c"), *local_volume("data-db-1", "b"))
    world = World(node("a"), node("b"), node("c", cpu="1"), *volumes)
    claims = {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
    assert "ties it to c" in world.admit(workload("db", cpu="2", kind="StatefulSet", spec=claims))["message"]
    database = workload("db", 3, cpu="1", kind="StatefulSet", spec=claims)
    assert warned(world.admit(database, reserve=True), "claim data is not bound")
    assert [world.schedule(world.create(database, f"db-{n}")) for n in (2, 1, 0)][1:] == ["b", "c"]
    assert world.slots() == []


def test_a_constraint_that_was_not_checked_is_named_and_voids_the_guarantee():
    near = {"affinity": {"podAffinity": apart("db")["affinity"]["podAntiAffinity"]}}
    answer = World(node("a")).admit(workload("web", pod=near), reserve=True)
    assert (answer["admitted"], answer["guaranteed"]) == (True, False)
    assert warned(answer, "Deployment/web: required pod affinity")


def test_backtracking_finds_the_packing_that_greed_misses(monkeypatch):
    world = World(node("a", [10_000, 10_000]))
    app = [
        workload(f"w{mib}", replicas, mib) for replicas, mib in ((1, 5000), (1, 4000), (3, 3000), (1, 2000))
    ]
    cards = [each["cards"] for each in world.admit(*app)["placements"]]
    assert cards[0] == cards[-1] != cards[1]
    monkeypatch.setattr(trial, "SEARCH_BUDGET", 2)
    monkeypatch.setattr(trial, "_REORDERINGS", 0)
    assert reasons(world.admit(*app)) == ["SearchLimitReached"]


def test_one_replica_too_many_is_plainly_refused_and_its_cure_is_named():
    world = World(*(node(f"n{n}", [1000]) for n in range(40)), placed_pod("old", "n7", "GPU-n7-0", 600))
    refused = world.admit(workload("llm", 40, 600))
    assert reasons(refused) == ["Unschedulable"]
    assert "pod 40 of 40 of Deployment/llm" in refused["message"]
    assert refused["message"].endswith("Stopping default/old would make room.")


def fits(pods, cpus, cards):
    """Brute force. A pod is (cores, MiB), and `cards` holds each node's free MiB."""
    if not pods:
        return True
    (cpu, mib), found = pods[0], False
    for at, free in enumerate(cards):
        for index in range(len(free) if mib else 1):
            if not found and cpus[at] >= cpu and free[index] >= mib:
                cpus[at], free[index] = cpus[at] - cpu, free[index] - mib
                found = fits(pods[1:], cpus, cards)
                cpus[at], free[index] = cpus[at] + cpu, free[index] + mib
    return found


def test_against_brute_force_nothing_false_is_admitted_and_almost_nothing_true_refused():
    rng, outcomes = random.Random(4), []
    for _ in range(400):
        cpus = [rng.randint(4, 10) for _ in range(rng.randint(2, 3))]
        cards = [[1000 * rng.randint(4, 12) for _ in range(rng.randint(1, 2))] for _ in cpus]
        kinds = [(rng.randint(1, 2), rng.randint(1, 4), 1000 * rng.randint(0, 6)) for _ in range(4)]
        nodes = [node(f"n{at}", cards[at], cpu=str(cpu)) for at, cpu in enumerate(cpus)]
        app = [workload(f"w{at}", n, mib or None, cpu=str(cpu)) for at, (n, cpu, mib) in enumerate(kinds)]
        world = World(*nodes, apps={"headroomPercent": 100})
        answer = run_now(world.apps.ask(AdmitApp("app", manifests=app)))
        pods = [(cpu, mib) for n, cpu, mib in kinds for _ in range(n)]
        outcomes.append((fits(pods, cpus, cards), answer.admitted))
    assert (False, True) not in outcomes
    assert min(outcomes.count((True, True)), outcomes.count((False, False))) > 100
    assert outcomes.count((True, False)) < outcomes.count((True, True)) / 100


def new_image(manifest, **spec):
    changed = copy.deepcopy(manifest)
    changed["spec"]["template"]["spec"]["containers"][0]["image"] = "app:2"
    changed["spec"] |= spec
    return changed


def test_an_upgrade_gets_credit_and_needs_surge_room_only_where_it_cannot_do_without():
    world, llm = World(node("a", [16384])), workload("llm", 1, 16384)
    world.run(llm)
    assert reasons(world.admit(llm, op="install")) == ["SystemGPUPressure"]
    unchanged = world.admit(llm)
    assert (unchanged["op"], nodes_of(unchanged)) == ("upgrade", ["a"])
    refused = world.admit(new_image(llm))
    assert reasons(refused) == ["NoSurgeRoom"]
    assert "maxUnavailable to 1, or use strategy Recreate" in refused["message"]
    for strategy in ({"type": "Recreate"}, {"rollingUpdate": {"maxUnavailable": 1}}):
        assert world.admit(new_image(llm, strategy=strategy))["admitted"]
    assert not world.admit(new_image(llm, replicas=2, strategy={"type": "Recreate"}))["admitted"]


@pytest.mark.parametrize(("replicas", "admitted"), [(3, False), (4, True)])
def test_the_default_strategy_lets_a_pod_go_from_four_replicas_on(replicas, admitted):
    world, llm = World(node("a", [replicas * 1000])), workload("llm", replicas, 1000)
    world.run(llm)
    assert world.admit(new_image(llm))["admitted"] is admitted
    assert world.admit(new_image(llm, replicas=2))["admitted"]


def test_a_surge_pod_needs_quota_too():
    world, web = World(node("a"), quota("q", {"pods": "1"})), workload("web")
    world.run(web)
    assert "Recreate" in world.admit(new_image(web))["message"]


def test_init_containers_and_sidecars_count_as_the_scheduler_counts_them():
    inits = [container("log", cpu="2", restartPolicy="Always"), container("fetch", cpu="7")]
    app = workload("web", cpu="1", pod={"initContainers": inits})
    assert nodes_of(World(node("a", cpu="8"), node("b", cpu="9")).admit(app)) == ["b"]


def test_counting_copies_changes_nothing():
    world = World(node("a", [8192, 5000]))
    request = AdmitApp("chat", manifests=[workload("llm", 2, 2048)])
    assert run_now(world.apps.count_copies(request)) == 3
    assert run_now(world.apps.count_copies(request, most=2)) == 2
    assert (world.slots(), world.stored()) == ([], [])
    assert run_now(world.apps.admit(AdmitApp("chat", manifests=request.manifests, reserve=True))).admitted
    assert run_now(world.apps.count_copies(request)) == 2


def test_a_daemon_set_keeps_its_pods_and_surges_on_every_node():
    world, agent = World(node("a", cpu="3"), node("b")), workload("agent", cpu="2", kind="DaemonSet")
    world.add(agent, pod("agent-a", cpu="2", labels={"app": "agent"}, nodeName="a"))
    assert nodes_of(world.admit(agent, reserve=True)) == ["a", "b"]
    assert world.slots() == ["b"]
    assert world.admit(new_image(agent))["admitted"]
    surge = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    assert "maxSurge to 0" in world.admit(new_image(agent, updateStrategy=surge))["message"]


def counted_node(name, mib, replicas=1, cards=1):
    labels = {"nvidia.com/gpu.count": str(cards), "nvidia.com/gpu.memory": str(mib)}
    if replicas > 1:
        labels |= {
            "nvidia.com/gpu.replicas": str(replicas),
            "nvidia.com/gpu.sharing-strategy": "time-slicing",
        }
    return node(name, labels=labels, allocatable={"nvidia.com/gpu": str(cards * replicas)})


@pytest.mark.parametrize("policy", ["binpack", "spread"])
@pytest.mark.parametrize("gpumem", [None, 8000])
def test_a_quota_is_spent_on_the_cards_that_cost_least(policy, gpumem):
    nodes = [counted_node("a", 40_000), *(counted_node(name, 16_000) for name in "mno")]
    world = World(*nodes, quota("gpu", {"limits.nvidia.com/gpumem": "48000"}), gpu={"nodePolicy": policy})
    assert nodes_of(world.admit(workload("w", 3, gpumem, gpus=1))) == ["m", "n", "o"]
    assert reasons(world.admit(workload("w", 4, gpumem, gpus=1))) == ["ResourceQuotaExceeded"]


@pytest.mark.parametrize("memories", [("300Gi", "1Gi"), ("1Gi", "300Gi")])
def test_time_slices_are_not_bounded_by_the_memory_that_their_pods_name(memories):
    nodes = [counted_node(name, 16_000, replicas=5) for name in "ab"]
    # Each node must get one pod of 3 slices and one of 2. In one of the two cases, greed pairs them wrongly.
    sizes = zip((3, 3, 2, 2), "4321", (*memories, "1Gi", "300Gi"), strict=True)
    wide = [workload(f"w{cpu}", 1, 12_000, gpus=n, cpu=cpu, memory=memory) for n, cpu, memory in sizes]
    assert nodes_of(World(*nodes).admit(*wide)) == ["a", "a", "b", "b"]


@pytest.mark.parametrize(
    "share", [{"limits": {"nvidia.com/gpumem-percentage": 30}}, {"gpumem": 100, "cores": 30}]
)
def test_one_pod_of_several_cards_too_many_is_refused_without_a_search(share):
    world = World(node("a", [24_000] * 8))
    assert len(nodes_of(world.admit(workload("w", 12, gpus=2, **share)))) == 12
    assert "SearchLimitReached" not in reasons(world.admit(workload("w", 13, gpus=2, **share)))

"""MIG instances that NVIDIA's own plugin advertises."""

from extender import Fastfit
from tests.apps.support import World, workload
from tests.e2e import builders
from tests.manifests import GPU, container, node, pod, quota, runtime_with
from tests.queue.gang_support import GangWorld, grouped, members, pod_group

SMALL, LARGE = "nvidia.com/mig-1g.5gb", "nvidia.com/mig-3g.20gb"
MODEL = "NVIDIA-A100-SXM4-40GB"


def described(resource, profile, memory, count):
    values = {"product": f"{MODEL}-MIG-{profile}", "memory": memory, "count": count, "replicas": 1}
    return {f"{resource}.{key}": str(value) for key, value in values.items()}


def cards(fit):
    keys = ("model", "memoryMiB", "usedMemoryMiB", "usedCores", "state")
    return [tuple(each[key] for key in keys) for each in fit.nodes()[0]["cards"]]


def test_under_single_each_instance_is_a_card():
    fit = Fastfit.load([node("n", labels=described(GPU, "3g.20gb", 19968, 2), allocatable={GPU: "2"})])
    assert fit.filter(pod("big", container(20000))).failed["n"].startswith("CardTooSmall")
    fit.bind(pod("p", container(gpu=1), annotations={"nvidia.com/vgpu-mode": "mig"}), "n")
    model = f"{MODEL}-MIG-3g.20gb"
    assert cards(fit) == [(model, 19968, 19968, 43, "ready"), (model, 19968, 0, 0, "ready")]
    assert fit.filter(pod("q", container(gpu=2))).failed == {"n": f"Insufficient {GPU}"}


def test_under_mixed_each_profile_is_counted_beside_the_whole_cards():
    labels = described(SMALL, "1g.5gb", 4864, 2) | described(LARGE, "3g.20gb", 19968, 1)
    labels |= {f"{GPU}.product": MODEL, "fastfit.dev/card-memory": "40Gi"}
    mixed = node("n", labels=labels, allocatable={GPU: "1", SMALL: "2", LARGE: "1"})
    fit = Fastfit.load([mixed])
    fit.bind(pod("p", container(**{SMALL: 1, LARGE: 1})), "n")
    assert cards(fit) == [
        (MODEL, 40960, 0, 0, "ready"),
        (f"{MODEL}-MIG-1g.5gb", 4864, 4864, 15, "ready"),
        (f"{MODEL}-MIG-1g.5gb", 4864, 0, 0, "ready"),
        (f"{MODEL}-MIG-3g.20gb", 19968, 19968, 43, "ready"),
    ]
    assert fit.place(pod("held", container(**{SMALL: 1}))) == "n"
    assert fit.filter(pod("q", container(**{SMALL: 1}))).failed == {"n": f"Insufficient {SMALL}"}


def test_instances_without_labels_and_their_time_slices_are_counted():
    labels = described(LARGE, "3g.20gb", 19968, 1) | {f"{LARGE}.replicas": "4"}
    fit = Fastfit.load([node("n", labels=labels, allocatable={f"{SMALL}.me": "1", f"{LARGE}.shared": "4"})])
    assert [(each["memoryMiB"], each["slots"]) for each in fit.nodes()[0]["cards"]] == [(0, 1), (19968, 4)]
    assert fit.filter(pod("p", container(**{f"{SMALL}.me": 1, f"{LARGE}.shared": 2}))).nodes == ["n"]


def three_instances(name="n"):
    return builders.node(name, labels=described(SMALL, "1g.5gb", 4864, 3), allocatable={SMALL: "3"})


def test_the_webhook_routes_a_pod_that_asks_for_a_profile():
    asking = builders.pod("p", limits={SMALL: 1}, schedulerName="default-scheduler")
    routed = runtime_with().webhook.mutated(asking, "default")
    assert routed["spec"] == asking["spec"] | {"schedulerName": "fastfit"}


def test_an_app_reserves_its_instances():
    world = World(three_instances())
    [failure] = world.admit(workload("many", 4, limits={SMALL: 1}))["failures"]
    assert failure["resource"] == "gpu" and "pod 4 of 4" in failure["message"]
    assert world.admit(workload("two", 2, limits={SMALL: 1}), reserve=True)["admitted"]
    assert world.schedule(builders.pod("stranger", limits={SMALL: 2})) is None


def test_a_gang_starts_whole_or_not_at_all():
    world = GangWorld(three_instances(), *members("g", 4, limits={SMALL: 1}))
    assert world.schedule() == {}
    world.put(three_instances("more"))
    assert len(world.round()) == len(world.schedule()) == 4


def test_instances_are_kept_for_members_that_do_not_exist_yet():
    group = pod_group("a", 1, minResources={SMALL: "5", "cpu": "2"})
    world = GangWorld(
        three_instances(), three_instances("more"), group, *grouped(group, 1, "driver", cpu="1")
    )
    assert list(world.schedule()) == ["a-driver0"]
    assert len(world.held()) == 5


def test_an_urgent_pod_preempts_for_an_instance():
    there = [builders.pod(f"p{n}", limits={SMALL: 1}, nodeName="n", priority=n) for n in range(3)]
    world = GangWorld(three_instances(), *there, preemption={"enabled": True})
    world.turn_away(builders.pod("urgent", limits={SMALL: 2}, priority=9))
    assert world.preempt() == ["p0", "p1"]


def test_a_quota_of_gpu_memory_counts_instances_of_every_profile():
    labels = described(SMALL, "1g.5gb", 4864, 3) | described(LARGE, "3g.20gb", 19968, 1)
    mixed = node("n", labels=labels, allocatable={SMALL: "3", LARGE: "1"})
    fit = Fastfit.load([mixed, node("shares", [16384]), quota("q", gpumem=19968 + 4864 + 100)])

    def refusal(on, *containers):
        return fit.filter(pod("probe", *containers)).failed.get(on, "").partition(":")[0]

    assert refusal("n", container(**{SMALL: 2, LARGE: 1})) == "ResourceQuotaNotFit"
    fit.bind(pod("p", container(**{SMALL: 1, LARGE: 1})), "n")
    assert refusal("n", container(**{SMALL: 1})) == refusal("shares", container(101)) == "ResourceQuotaNotFit"
    assert refusal("shares", container(100)) == ""


def test_a_requirement_is_held_to_the_size_of_its_profile():
    world = World(three_instances())
    assert world.need(gpuType=SMALL, gpu="4Gi")["admitted"]
    assert not world.need(gpuType=SMALL, gpu="5Gi")["admitted"]

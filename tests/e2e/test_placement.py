"""What users of HAMi do, and what they have reported, under a real kube-scheduler."""

import json

import pytest

from extender.settings import Settings
from tests.e2e.builders import (
    ALLOCATED,
    ASSIGNED_NODE,
    BIND_PHASE,
    BIND_TIME,
    GPU,
    GPU_CORES,
    GPU_MEMORY,
    REGISTER,
    TO_ALLOCATE,
    allocation,
    card,
    container,
    namespace,
    node,
    placed_pod,
    pod,
    quota,
    registration,
)
from tests.e2e.kubelet import Device
from tests.e2e.processes import wait_until
from tests.e2e.stack import Stack

CARD = "GPU-n1-0"


@pytest.fixture(scope="module")
def running(_shared_control_plane, tmp_path_factory):
    with Stack(_shared_control_plane, tmp_path_factory.mktemp("placement")) as stack:
        stack.start_scheduler()
        yield stack


@pytest.fixture
def stack(running, plugin):
    yield running
    plugin.close()
    running.clear()
    assert not plugin.failed


def run(stack, plugin, manifest: dict) -> dict:
    """Create a pod, and return it once it has started."""
    meta = stack.api.create(manifest)["metadata"]
    name = f"{meta['namespace']}/{meta['name']}"
    wait_until(lambda: name in plugin.started or name in plugin.failed, f"{name} to start")
    return stack.api.get("Pod", meta["name"], meta["namespace"])


def refused(stack, manifest: dict) -> str:
    meta = stack.api.create(manifest)["metadata"]
    return stack.until_refused(meta["name"], meta["namespace"])


def events(stack, reason: str) -> list[dict]:
    return stack.api.list("Event", fieldSelector=f"reason={reason}")


def register(stack, *cards: dict) -> None:
    stack.api.patch("Node", "n1", {"metadata": {"annotations": {REGISTER: registration(cards)}}})
    stack.catch_up()


def test_the_plugin_and_its_monitor_get_all_that_they_read(stack, plugin):
    stack.add(node("n1", [16384, 16384]))
    mixed = pod(
        "mixed",
        initContainers=[container("setup"), container("load", 8192)],
        containers=[container("log"), container("train", 2048, gpus=2, cores=25)],
    )
    meta = run(stack, plugin, mixed)["metadata"]
    (load,), train = plugin.given["default/mixed"]["load"], plugin.given["default/mixed"]["train"]
    assert (load.memory, sorted(train)) == (8192, [Device(f"GPU-n1-{i}", "NVIDIA", 2048, 25) for i in (0, 1)])
    written = meta["annotations"]
    both = "".join(f"{each.uuid},NVIDIA,2048,25:" for each in train)
    assert written[ALLOCATED] == f";{load.uuid},NVIDIA,8192,0:;;{both};"
    assert (written[TO_ALLOCATE], written[BIND_PHASE], written[ASSIGNED_NODE]) == (";;;;", "success", "n1")
    assert written[BIND_TIME].isdigit()
    assert (meta["labels"], stack.lock_owner("n1")) == ({ASSIGNED_NODE: "n1"}, "")


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(
            "GPU-a,10,8192,100,NVIDIA-Tesla T4,0,false:GPU-b,10,8192,100,NVIDIA-Tesla T4,0,true:", id="2.4"
        ),
        pytest.param(
            "GPU-a,10,8192,100,NVIDIA-Tesla T4,0,false,0,hami-core:"
            "GPU-b,10,8192,100,NVIDIA-Tesla T4,0,true,1,hami-core:",
            id="2.5-2.7",
        ),
        pytest.param(registration([card("GPU-a", 8192, health=False), card("GPU-b", 8192)]), id="2.8-2.10"),
    ],
)
def test_each_plugins_registration_is_served(stack, plugin, text):
    stack.add(node("n1", annotations={REGISTER: text}, allocatable={GPU: "20"}))
    run(stack, plugin, pod("half", gpus=1, limits={"nvidia.com/gpumem-percentage": 50}))
    assert plugin.given["default/half"]["main"] == [Device("GPU-b", "NVIDIA", 4096, 0)]


def test_a_node_name_too_long_for_a_label_is_served(stack, plugin):
    name = "n" * 40 + "." + "x" * 40
    stack.add(node(name, [card("GPU-a", 8192)], labels={"kubernetes.io/hostname": "long"}))
    assert run(stack, plugin, pod("p", 1024))["spec"]["nodeName"] == name


def test_forty_pods_start_on_one_node_with_no_failed_bind(stack, plugin):
    """HAMi 1367."""
    stack.add(node("n1", [16384] * 4))
    stack.api.create_all(pod(f"p{index}", 100 + index) for index in range(40))
    wait_until(lambda: len(plugin.given) + len(plugin.failed) == 40, "all forty to be served")
    assert {name: given["main"][0].memory for name, given in plugin.given.items()} == {
        f"default/p{index}": 100 + index for index in range(40)
    }
    wait_until(lambda: len(events(stack, "Scheduled")) >= 40, "kube-scheduler's events")
    assert not [each for each in events(stack, "FailedScheduling") if "locked" in each["message"]]
    assert "Error scheduling pod" not in stack.scheduler.log


def test_a_finished_init_container_does_not_hide_the_apps_share(stack, plugin):
    """HAMi 2899."""
    stack.add(node("n1", [16384]))
    run(stack, plugin, pod("first", 12288, initContainers=[container("setup")]))
    stack.catch_up()
    assert "CardInsufficientMemory" in refused(stack, pod("second", 12288))


def test_a_terminating_pod_keeps_its_card_across_a_restart(stack, plugin):
    """HAMi 2812."""
    plugin.finish_deletions = False
    stack.add(node("n1", [16384]))
    run(stack, plugin, pod("old", gpus=1))
    stack.api.delete("Pod", "old", grace=600)
    stack.fastfit.restart()
    assert "Card" in refused(stack, pod("new", 1024))
    assert stack.used() == {CARD: 16384}


def test_too_few_cards_is_said_in_cards(stack):
    """HAMi 1527: the node advertises 20."""
    stack.add(node("n1", [16384, 16384]))
    assert "needs 4 cards, has 2" in refused(stack, pod("wide", gpus=4))


@pytest.mark.parametrize("wanted", ["n1", "n2"])
def test_preferred_affinity_beats_packing(stack, plugin, wanted):
    """HAMi 3062."""
    other = "n2" if wanted == "n1" else "n1"
    stack.add(node("n1", [16384]), node("n2", [16384]), placed_pod("lure", other, f"GPU-{other}-0", 8192))
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [wanted]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}
    assert (
        run(stack, plugin, pod("p", 1024, affinity={"nodeAffinity": preferred}))["spec"]["nodeName"] == wanted
    )
    stack.catch_up()
    assert stack.used() == {f"GPU-{wanted}-0": 1024, f"GPU-{other}-0": 8192}


def test_the_one_node_that_fits_is_found_among_many(stack, plugin):
    """Kubernetes 122057: left to itself, kube-scheduler would offer only 100 of these."""
    sizes = [8192] * 150
    stack.api.create_all(node(f"n{index}", [size]) for index, size in enumerate(sizes))
    stack.add(node("large", [81920]))
    run(stack, plugin, pod("seen", nodeSelector={"kubernetes.io/hostname": "large"}))
    for index in range(6):
        run(stack, plugin, pod(f"p{index}", 10240))
    assert not [each for each in events(stack, "FailedScheduling") if "CardTooSmall" in each["message"]]


def test_a_pod_that_names_hamis_scheduler_is_served(stack, plugin):
    stack.add(node("n1", [16384]))
    run(stack, plugin, pod("p", 1024, schedulerName="hami-scheduler"))
    assert plugin.given["default/p"]["main"] == [Device(CARD, "NVIDIA", 1024, 0)]


def test_annotations_copied_to_a_new_pod_are_overwritten(stack, plugin):
    stack.add(node("n1", [16384, 16384]), placed_pod("tenant", "n1", CARD, 16384))
    forged = allocation("n1", f"{CARD},NVIDIA,16384,0:;") | {TO_ALLOCATE: f"{CARD},NVIDIA,16384,0:;"}
    run(stack, plugin, pod("copy", 1024, annotations=forged))
    assert plugin.given["default/copy"]["main"] == [Device("GPU-n1-1", "NVIDIA", 1024, 0)]


def test_the_tightest_gpu_quota_holds_in_a_burst(stack, plugin):
    stack.add(
        namespace("team"),
        quota("wide", {f"limits.{GPU_MEMORY}": "100000", f"limits.{GPU_CORES}": "50"}, "team"),
        quota("tight", {f"limits.{GPU_MEMORY}": "3072"}, "team"),
        node("n1", [16384, 16384]),
    )
    wait_until(lambda: stack.why_not(pod("probe", 4096, namespace="team"), "n1"), "the quotas to be seen")
    assert "ResourceQuotaNotFit" in refused(stack, pod("greedy", 1, cores=60, namespace="team"))
    stack.api.create_all(pod(f"p{index}", 1024, namespace="team") for index in range(6))
    wait_until(lambda: len(plugin.given) >= 3, "the pods that the quota allows")
    for index in range(6):
        if f"team/p{index}" not in plugin.given:
            assert "ResourceQuotaNotFit" in stack.until_refused(f"p{index}", "team")
    assert sum(stack.used().values()) == 3072


def test_an_unsupported_policy_gets_a_warning_and_the_default(stack, plugin):
    stack.add(node("n1", [16384]))
    run(stack, plugin, pod("p", 1024, annotations={"hami.io/gpu-scheduler-policy": "numa"}))
    (event,) = wait_until(lambda: events(stack, "UnsupportedPolicy"), "the warning")
    assert (event["type"], event["involvedObject"]["name"]) == ("Warning", "p")
    assert f"'numa' is not supported; using {Settings().gpu.card_policy}" in event["message"]


def test_time_sliced_cards_come_with_a_warning_and_no_annotations(stack, plugin):
    labels = {"nvidia.com/gpu.memory": "16384", "nvidia.com/gpu.replicas": "4"}
    stack.add(node("n1", labels=labels, allocatable={GPU: "4"}))
    assert ALLOCATED not in run(stack, plugin, pod("p", gpus=1))["metadata"].get("annotations", {})
    (event,) = wait_until(lambda: events(stack, "GPUMemoryNotEnforced"), "the warning")
    assert (event["type"], event["involvedObject"]["name"], stack.lock_owner("n1")) == ("Warning", "p", "")


def test_preemption_by_kube_scheduler_kills_nothing_in_vain(stack, plugin):
    """Kubernetes 94418: both nodes are short of CPU, and only the second has a card that is large enough."""
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}}
    stack.add(urgent | {"value": 1000}, node("small", [8192], cpu="4"), node("large", [16384], cpu="4"))
    # With one victim against two, kube-scheduler by itself would choose the small node.
    victims = [("only", "small", "4"), ("first", "large", "2"), ("second", "large", "2")]
    for name, where, cpu in victims:
        run(stack, plugin, pod(name, cpu=cpu, nodeSelector={"kubernetes.io/hostname": where}))
    assert "Insufficient cpu" in refused(stack, pod("hopeless", 40960, cpu="4", priorityClassName="urgent"))
    assert not any("deletionTimestamp" in stack.api.get("Pod", name)["metadata"] for name, *_ in victims)
    assert (
        run(stack, plugin, pod("p", 10240, cpu="4", priorityClassName="urgent"))["spec"]["nodeName"]
        == "large"
    )
    assert [name for name, *_ in victims if stack.api.get("Pod", name)] == ["only"]


def test_a_card_is_kept_for_the_pod_that_kube_scheduler_preempted_for(stack, plugin):
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}}
    stack.add(urgent | {"value": 1000}, node("n1", [16384], cpu="4"))
    run(stack, plugin, pod("victim", 4096, cpu="3"))
    plugin.finish_deletions = False
    stack.api.create(pod("p", 16384, cpu="2", priorityClassName="urgent"))
    wait_until(lambda: stack.held() == ["default/p"], "the nominated pod's hold")
    assert "CardInsufficientMemory" in refused(stack, pod("small", 1024))
    stack.api.delete("Pod", "victim")
    assert (stack.until_bound("p"), stack.node_of("small")) == ("n1", "")


def test_takeover_reads_every_layout_that_hami_has_written(stack, plugin):
    setup, log, app = container("setup"), container("log"), container("app", 2048, cores=10)
    share = "{0},NVIDIA,2048,10:"
    layouts = {
        "plain": (f"{share};", [], [app], 2048),
        "apps-only-to-2.8": (f";{share};", [setup], [log, app], 2048),
        "placeholders-in-2.5": (f",,0,0:;{share};,,0,0:;", [], [log, app, container("more")], 2048),
        "padded-in-2.9": (f";;{share};", [setup], [log, app], 2048),
        "unpadded-in-2.10": (f"{share};", [setup], [log, app], 2048),
        "two-containers": (f"{share};{share};", [], [app, app | {"name": "twin"}], 4096),
        "finished-init": (f"{{0}},NVIDIA,8192,0:;{share};", [container("load", 8192)], [app], 2048),
        "sidecar": (f"{share};{share};", [app | {"name": "side", "restartPolicy": "Always"}], [app], 4096),
    }
    stack.add(node("n1", [card(f"GPU-{name}", 16384) for name in (*layouts, "idle")]))
    for name, (devices, inits, apps, _) in layouts.items():
        written = allocation("n1", devices.format(f"GPU-{name}"))
        spec = {"initContainers": inits, "containers": apps, "schedulerName": "hami-scheduler"}
        run(stack, plugin, pod(name, annotations=written, nodeName="n1", **spec))
    # HAMi had chosen a card for this one, and never bound it.
    abandoned = allocation("n1", "GPU-idle,NVIDIA,2048,0:;")
    stack.add(pod("abandoned", 2048, annotations=abandoned, schedulerName="gone"))
    assert stack.used() == {f"GPU-{name}": layout[3] for name, layout in layouts.items()}


def test_a_pod_bound_by_another_scheduler_is_charged_on_every_card_it_may_use(stack, plugin):
    plugin.pause()
    stack.add(node("n1", [16384, 16384]), pod("foreign", 10240, schedulerName="other"))
    stack.api.post("Pod", "foreign", "binding", {"metadata": {"name": "foreign"}, "target": {"name": "n1"}})
    stack.catch_up()
    assert "CardInsufficientMemory" in refused(stack, pod("ours", 10240))
    stack.api.delete("Pod", "foreign")
    assert stack.until_bound("ours") == "n1"
    assert list(stack.used().values()) == [10240]


def test_cards_change_under_a_running_pod(stack, plugin):
    stack.add(node("n1", [16384]))
    run(stack, plugin, pod("tenant", 10240))
    probe = pod("probe", 4096)
    register(stack, card(CARD, 16384, health=False))
    assert ("CardNotHealth" in stack.why_not(probe, "n1"), stack.used()) == (True, {CARD: 10240})
    register(stack, card(CARD, 8192))
    assert "CardInsufficientMemory" in stack.why_not(pod("tiny", 1), "n1")
    register(stack, card("GPU-new", 4096))
    assert (stack.why_not(probe, "n1"), stack.used()) == ("", {})
    # The card is back, under another index, and its tenant never left.
    register(stack, card("GPU-new", 4096), card(CARD, 16384))
    assert "CardInsufficientMemory" in refused(stack, pod("late", 10240))
    register(stack, card("GPU-new", 4096), card(CARD, 20480))
    stack.until_bound("late")
    assert stack.used() == {CARD: 20480}


def test_a_corrupt_registration_stops_only_its_own_node(stack, plugin):
    broken = node("n1", [81920], annotations={REGISTER: json.dumps([card(CARD, 81920)])[:-9]})
    stack.add(broken, node("n2", [8192]))
    assert run(stack, plugin, pod("small", 1024))["spec"]["nodeName"] == "n2"
    assert REGISTER in refused(stack, pod("large", 40960))


def test_a_node_that_comes_back_still_carries_its_pods(stack, plugin):
    stack.add(node("n1", [16384]))
    run(stack, plugin, pod("stays", 10240))
    run(stack, plugin, pod("goes", 2048))
    stack.api.delete("Node", "n1")
    stack.api.delete("Pod", "goes")
    stack.catch_up()
    assert stack.nodes() == {}
    stack.add(node("n1", [16384]))
    assert stack.used() == {CARD: 10240}
    run(stack, plugin, pod("fits", 6144))
    assert "CardInsufficientMemory" in refused(stack, pod("extra", 1))

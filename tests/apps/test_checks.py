import pytest

from tests.apps.support import INSTANCE, World, node_metrics, nodes_of, reasons, thing, warned, workload
from tests.e2e.builders import namespace, node, placed_pod, pod, quota


def small(name="n1", cards=(), disk="100Gi", **more):
    return node(name, cards, cpu="10", memory="100Gi", allocatable={"ephemeral-storage": disk}, **more)


@pytest.mark.parametrize(
    ("resource", "most", "over", "reason"),
    [
        ("cpu", "5", "5001m", "SystemCPUPressure"),
        ("memory", "50Gi", str(50 * 2**30 + 1), "SystemMemoryPressure"),
        ("disk", "90Gi", str(90 * 2**30 + 1), "DiskPressure"),
        ("gpu", "16Gi", "16385Mi", "SystemGPUPressure"),
    ],
)
def test_equality_passes_and_one_more_does_not(resource, most, over, reason):
    world = World(small(cards=[16384]), node_metrics("n1", "4", "40Gi"))
    assert world.need(**{resource: most})["usageSource"] == "metrics-server"
    assert nodes_of(world.need(**{resource: most})) == ["n1"]
    refused = world.need(**{resource: over})
    assert (refused["code"], refused["resource"], reasons(refused)) == (400, resource, [reason])


@pytest.mark.parametrize("op", ["install", "resume"])
def test_every_failure_is_listed_in_order(op):
    world = World(
        small(cards=[1024]),
        namespace("default", {"fastfit.dev/owner": "ann"}),
        apps={"owners": {"ann": {"cpu": 1, "memory": "1Gi"}}},
    )
    refused = world.admit(op=op, requirement={"cpu": 11, "memory": "1Ti", "disk": "1Ti", "gpu": "2Gi"})
    assert reasons(refused) == [
        *("DiskPressure", "SystemMemoryPressure", "SystemCPUPressure", "SystemGPUPressure"),
        *("K8sRequestCPUPressure", "K8sRequestMemoryPressure", "UserMemoryPressure", "UserCPUPressure"),
    ]
    assert refused["failures"][0].items() <= refused.items()
    assert all(f"Cannot {op} default/chat" in each["message"] for each in refused["failures"])
    assert "(2 short)" in refused["failures"][2]["message"]
    assert not world.stored()


def test_the_disk_floor_holds_when_no_disk_is_asked_and_both_figures_are_settings():
    assert reasons(World(small(disk="5Gi")).need(cpu=1)) == ["DiskPressure"]
    assert World(small(disk="5Gi"), apps={"headroomPercent": 100}).need(cpu=10)["admitted"]
    assert World(small(disk="5Gi"), apps={"diskFloor": "1Gi"}).need(cpu=1)["admitted"]


def test_a_missing_figure_is_neither_a_full_disk_nor_an_idle_node():
    busy = pod("busy", cpu="8", nodeName="n2")
    world = World(small(disk="0"), small("n2", disk="0"), busy)
    answer = world.need(cpu=1, disk="1Ti")
    assert (answer["admitted"], answer["usageSource"]) == (True, "requests")
    assert warned(answer, "disk was not checked")
    world.add(node_metrics("n1", "9", "1Gi"))
    assert warned(world.need(cpu=1), "1 of 2 nodes are not measured")
    assert reasons(world.need(cpu="1001m")) == ["SystemCPUPressure"]


def test_requests_are_checked_on_a_cluster_of_several_idle_nodes():
    world = World(*(small(name) for name in "ab"), small("off", unschedulable=True))
    for name in "ab":
        world.add(pod(name, cpu="9", nodeName=name), node_metrics(name, "0", "0"))
    assert reasons(world.need(cpu=3)) == ["K8sRequestCPUPressure"]
    assert reasons(world.need(cpu=2)) == ["Unschedulable"]


def test_a_gpu_of_a_kind_that_no_node_has():
    labels = {"amd.com/gpu.vram": "16G"}
    world = World(node("amd", allocatable={"amd.com/gpu": "1"}, labels=labels))
    assert reasons(world.need(gpu="1Gi")) == ["SystemGPUNotAvailable"]
    assert reasons(world.admit(workload("llm", 1, 1024))) == ["SystemGPUNotAvailable"]
    assert reasons(world.need(gpu="1Gi", gpuType="example.com/gpu")) == ["SystemGPUNotAvailable"]
    assert nodes_of(world.need(gpu="16Gi", gpuType="amd.com/gpu")) == ["amd"]
    assert reasons(world.need(gpu="17Gi", gpuType="amd.com/gpu")) == ["SystemGPUPressure"]


def test_an_owner_is_charged_over_all_of_its_namespaces_by_measured_usage():
    owned = [namespace(name, {"fastfit.dev/owner": "ann"}) for name in ("default", "ann-2")]
    pods = [pod("web", cpu="1", nodeName="n1", namespace=name) for name in ("ann-2", "bob")]
    world = World(small(), *owned, *pods, apps={"owners": {"ann": {"cpu": "5"}}})
    assert world.need(cpu="3500m")["admitted"]
    used = [{"usage": {"cpu": "2", "memory": "1Gi"}}]
    world.add(node_metrics("n1", "3", "1Gi"))
    world.add(thing("PodMetrics", "web", "metrics.k8s.io/v1beta1", "ann-2", containers=used))
    refused = world.need(cpu="3500m")
    assert reasons(refused) == ["UserCPUPressure"]
    assert "Stopping ann-2/web would" in refused["message"]


def test_a_reservation_counts_although_nothing_measures_it():
    world = World(small(), node_metrics("n1", "0", "0"))
    assert world.admit(name="first", reserve=True, requirement={"cpu": 5, "disk": "50Gi"})["admitted"]
    assert reasons(world.need(cpu="4500m", disk="41Gi")) == ["DiskPressure", "SystemCPUPressure"]
    assert "default/first" in world.need(cpu="4500m")["message"]


def test_a_nearly_full_card_refuses_a_small_app():
    """Olares pull request 2683: 22 of 24 GiB are allocated, and an app of 4 GiB installs and hangs."""
    llm = placed_pod("llm-0", "n1", "GPU-n1-0", 22 * 1024, labels={INSTANCE: "llm"})
    tiny = placed_pod("tiny-0", "n1", "GPU-n1-1", 1024, labels={INSTANCE: "tiny"})
    refused = World(node("n1", [24576, 3072]), llm, tiny).need(gpu="4Gi")
    assert reasons(refused) == ["SystemGPUPressure"]
    assert refused["message"].endswith("2Gi is free (2Gi short). Stopping default/llm would make room.")


def test_the_shared_server_of_a_stopped_app_is_charged_and_named():
    """Olares pull request 2565: stopping an app leaves its server running."""
    world = World(small())
    client = workload("client", memory="1Gi")
    world.admit(client, sharedServer={"namespace": "shared", "name": "ollama"})
    pods = world.run(client)
    world.run(workload("server", memory="80Gi", labels={INSTANCE: "ollama"}), "shared")
    stopped = world.act("stop")
    assert "shared server in namespace shared" in stopped["notStopped"][0]
    assert stopped["complete"] is True
    world.delete(*pods)
    refused = world.admit(name="next", requirement={"memory": "16Gi"})
    assert refused["reason"] == "SystemMemoryPressure"
    assert "Stopping shared/ollama would" in refused["message"]


def test_eight_cards_on_two_nodes_do_not_admit_a_pod_of_eight():
    """Kueue issue 4329."""
    world = World(*(node(name, allocatable={"nvidia.com/gpu": "4"}) for name in "ab"))
    refused = world.admit(workload("train", gpus=8, kind="Job"))
    assert (refused["resource"], reasons(refused)) == ("gpu", ["Unschedulable"])
    assert nodes_of(world.admit(workload("train", 2, gpus=4, kind="Job"))) == ["a", "b"]


def test_the_quota_of_the_namespace_is_checked():
    """Kueue issue 1403: admitted, and then the ResourceQuota rejects its pods."""
    world = World(small(), quota("q", {"requests.cpu": "4"}), pod("old", cpu="1", nodeName="n1"))
    assert world.admit(workload("web", 3, cpu="1"))["admitted"]
    refused = world.admit(workload("web", 4, cpu="1"))
    assert reasons(refused) == ["ResourceQuotaExceeded"]
    assert "ResourceQuota q has 3 left (1 short)" in refused["message"]
    assert "every container must set it" in world.admit(workload("web"))["message"]


def test_several_apps_are_named_when_no_single_one_is_enough():
    pods = [pod(name, cpu=cpu, nodeName="n1") for name, cpu in (("a", "4"), ("b", "3"), ("c", "1"))]
    assert World(small(), *pods).need(cpu=8)["message"].endswith("default/a and default/b would make room.")
    assert "Stopping" not in World(small(), *pods).need(cpu=10)["message"]

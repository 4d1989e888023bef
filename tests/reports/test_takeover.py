import msgspec
import pytest

from extender.reports.takeover import KINDS, check_takeover
from extender.settings import Settings
from tests.e2e.builders import GPU, GPU_MEMORY, REGISTER, card, container, node, placed_pod, pod

NODE = node("n1", [16384])


def check(*objects):
    ordered = [
        (kind, msgspec.json.encode(each)) for kind in KINDS for each in objects if each["kind"] == kind.name
    ]
    return [(each.subject, each.reason, each.blocking) for each in check_takeover(ordered, Settings())]


def workload(kind, template, **fields):
    spec = {"template": {"metadata": {}, "spec": template["spec"]}}
    spec = {"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec
    return {"kind": kind, "metadata": {"name": "w", "namespace": "team"}, "spec": spec} | fields


def test_a_plain_hami_cluster_has_nothing_to_report():
    running = placed_pod("p", "n1", "GPU-n1-0", 16384, schedulerName="hami-scheduler")
    others = [pod("amd", limits={"amd.com/gpu": 1}), pod("web", cpu="1", schedulerName="volcano")]
    assert check(NODE, running, *others, workload("Deployment", pod("t", 1024))) == []


@pytest.mark.parametrize(
    ("options", "reason", "blocking"),
    [
        ({"limits": {"nvidia.com/mig-1g.10gb": 1}}, "MIG", True),
        ({"gpus": 1, "annotations": {"nvidia.com/vgpu-mode": "mig"}}, "MIG", True),
        ({"resourceClaims": [{"name": "gpu"}]}, "DRA", True),
        ({"limits": {"huawei.com/Ascend910B": 1}}, "OtherVendor", True),
        ({"limits": {"amd.com/gpu": 1, "amd.com/gpumem": 1024}}, "OtherVendor", True),
        ({"initContainers": [container("load", limits={"cambricon.com/vmlu": 1})]}, "OtherVendor", True),
        ({"limits": {GPU: 1, GPU_MEMORY: "16Gi"}}, "InvalidRequest", True),
        ({"cpu": "lots"}, "Unreadable", True),
        ({"gpus": 1, "annotations": {"hami.io/gpu-scheduler-policy": "mutex"}}, "UnsupportedPolicy", False),
        ({"gpus": 1, "schedulerName": "volcano"}, "OtherScheduler", False),
    ],
)
def test_a_pod_is_reported_until_it_has_finished(options, reason, blocking):
    odd = pod("p", **options)
    assert check(NODE, odd, pod("sound", 1)) == [("Pod default/p", reason, blocking)]
    assert check(NODE, odd | {"status": {"phase": "Succeeded"}}) == []


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"])
def test_a_workload_with_no_pods_is_judged_by_its_template(kind):
    assert check(workload(kind, pod("t", 1024, nodeName="n1"))) == [(f"{kind} team/w", "NodeName", True)]


def test_a_finished_job_is_left_out():
    done = {"conditions": [{"type": "Complete", "status": "True"}]}
    assert check(workload("Job", pod("t", resourceClaims=[{"name": "gpu"}]), status=done)) == []


def test_replicas_are_reported_once_under_their_deployment():
    options = {
        "namespace": "team",
        "labels": {"pod-template-hash": "abc"},
        "resourceClaims": [{"name": "gpu"}],
    }
    replicas = [pod(name, **options) for name in "ab"]
    for each in replicas:
        each["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "w-abc", "controller": True}]
    assert check(*replicas, workload("Deployment", replicas[0])) == [("Deployment team/w", "DRA", True)]


def test_nodes_and_the_pods_on_them_are_reported_with_blockers_first():
    assert check(
        node("mig", [card("GPU-m", 81920, mode="mig"), card("GPU-plain", 81920)]),
        node("broken", [1], annotations={REGISTER: "[{"}),
        node("hygon", annotations={"hami.io/node-dcu-register": ""}),
        NODE,
        placed_pod("sliced", "mig", "GPU-m[1g.10gb-0]", 10240),
        placed_pod("beside", "mig", "GPU-plain", 10240),
        placed_pod("first", "n1", "GPU-n1-0", 12288),
        pod("unknown", 12288, nodeName="n1"),
    ) == [
        ("Node broken", "CardsUnreadable", True),
        ("Node hygon", "OtherVendor", True),
        ("Node mig", "MIG", True),
        ("Pod default/sliced", "MIG", True),
        ("Node n1", "CardOverbooked", False),
        ("Pod default/unknown", "CardUnknown", False),
    ]

from pathlib import Path

import msgspec
import pytest

from extender.reports.takeover import KINDS, check_takeover
from extender.settings import Settings
from tests.cli.support import fastfit, write
from tests.e2e.builders import GPU, GPU_MEMORY, REGISTER, card, container, node, placed_pod, pod

NODE = node("n1", [16384])
SNAPSHOTS = Path(__file__).parents[1] / "data/takeover"
EIGHT_CARDS = {"nvidia.com/gpu.count": "8"}
BY_CLAIM = {"phase": "Running", "extendedResourceClaimStatus": {"requestMappings": [{"resourceName": GPU}]}}


def check(*objects, settings=None):
    ordered = [
        (kind, msgspec.json.encode(each)) for kind in KINDS for each in objects if each["kind"] == kind.name
    ]
    return [
        (each.subject, each.reason, each.blocking) for each in check_takeover(ordered, settings or Settings())
    ]


def workload(kind, template, **fields):
    spec = {"template": {"metadata": {}, "spec": template["spec"]}}
    spec = {"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec
    return {"kind": kind, "metadata": {"name": "w", "namespace": "team"}, "spec": spec} | fields


def test_a_plain_hami_cluster_has_nothing_to_report():
    running = placed_pod("p", "n1", "GPU-n1-0", 16384, schedulerName="hami-scheduler")
    others = [pod("amd", limits={"amd.com/gpu": 1}), pod("web", cpu="1", schedulerName="volcano")]
    amd = node("amd", allocatable={"amd.com/gpu": "1"})
    assert check(NODE, amd, running, *others, workload("Deployment", pod("t", 1024))) == []


@pytest.mark.parametrize(
    ("options", "reason", "blocking"),
    [
        ({"limits": {"nvidia.com/mig-1g.10gb": 1}}, "NeverFits", True),
        ({"gpus": 1, "annotations": {"nvidia.com/vgpu-mode": "mig"}}, "NeverFits", True),
        ({"resourceClaims": [{"name": "gpu"}]}, "DRA", True),
        ({"limits": {"huawei.com/Ascend910B": 1}}, "OtherVendor", True),
        ({"limits": {"amd.com/gpu": 1, "amd.com/gpumem": 1024}}, "NeverFits", True),
        ({"initContainers": [container("load", limits={"aliyun.com/gpu-mem": 1})]}, "OtherVendor", True),
        ({"limits": {GPU: 1, GPU_MEMORY: "16Gi"}}, "InvalidRequest", True),
        ({"cpu": "lots"}, "Unreadable", True),
        ({"gpus": 1, "annotations": {"hami.io/gpu-scheduler-policy": "numa"}}, "UnsupportedPolicy", False),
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
        node("acme", annotations={"hami.io/node-acme-register": ""}),
        NODE,
        placed_pod("sliced", "mig", "GPU-m[1g.10gb-0]", 10240),
        placed_pod("beside", "mig", "GPU-plain", 10240),
        placed_pod("first", "n1", "GPU-n1-0", 12288),
        pod("unknown", 12288, nodeName="n1"),
    ) == [
        ("Node acme", "OtherVendor", True),
        ("Node broken", "CardsUnreadable", True),
        ("Node mig", "MIG", True),
        ("Pod default/sliced", "MIG", True),
        ("Node n1", "CardOverbooked", False),
        ("Pod default/unknown", "CardUnknown", False),
    ]


@pytest.mark.parametrize(
    ("name", "code", "reasons"),
    [
        ("stock-node-with-handshake", 0, []),
        ("node-that-left-hami", 0, ["StaleRegistration"]),
        ("privileged-init", 1, ["Privileged"]),
        ("kube-system-workload", 1, ["NotRouted"]),
        ("served-by-dra", 0, ["CardsFromDRA"]),
    ],
)
def test_real_clusters_are_checked_alike_before_and_after_saving(name, code, reasons, tmp_path):
    given, saved = SNAPSHOTS / f"{name}.yaml", tmp_path / "saved.json"
    assert fastfit("snapshot", "--snapshot", given, saved).code == 0
    for path in (given, saved):
        ran = fastfit("check", "--snapshot", path, "-o", "json")
        assert (ran.code, [each["reason"] for each in ran.data["findings"]]) == (code, reasons)


@pytest.mark.parametrize("name", ["stock-node-with-handshake", "served-by-dra"])
def test_the_pod_fits(name):
    ran = fastfit("explain", "default/p", "--snapshot", SNAPSHOTS / f"{name}.yaml", "-o", "json")
    assert (ran.code, ran.data["verdict"], ran.data["causes"]) == (0, "Fits", [])


def test_a_node_that_left_hami_has_one_whole_card():
    shown = fastfit("top", "--snapshot", SNAPSHOTS / "node-that-left-hami.yaml").out
    assert "1 whole card" in shown and "GPU-a" not in shown


def team(**metadata):
    return {"kind": "Namespace", "metadata": {"name": "team"} | metadata}


def quota(mib):
    hard = {f"limits.{GPU_MEMORY}": str(mib)}
    return {"kind": "ResourceQuota", "metadata": {"name": "q", "namespace": "team"}, "spec": {"hard": hard}}


@pytest.mark.parametrize(
    ("options", "context", "reason"),
    [
        (
            {"gpus": 1, "initContainers": [container("x", securityContext={"privileged": True})]},
            [],
            "Privileged",
        ),
        ({"gpus": 1}, [team(annotations={"fastfit.dev/default-gpu-memory": "lots"})], "InvalidRequest"),
        ({"limits": {GPU_MEMORY: 2000}}, [quota(1000)], "OverQuota"),
        ({"gpus": 1}, [quota(1000)], "NeverFits"),
        ({"gpus": 1}, [team(annotations={"fastfit.dev/default-gpu-memory": "20Gi"})], "NeverFits"),
        ({"gpus": 2}, [], "NeverFits"),
        ({"gpus": 1, "schedulerName": ""}, [team(labels={"fastfit.dev/webhook": "ignore"})], "NotRouted"),
        ({"limits": {GPU_MEMORY: 2000}}, [team(labels={"hami.io/webhook": "ignore"})], "NotRouted"),
    ],
)
def test_what_the_webhook_or_the_scheduler_would_refuse(options, context, reason):
    odd = pod("p", namespace="team", **options)
    assert check(NODE, *context, workload("Job", odd)) == [("Job team/w", reason, True)]
    assert check(NODE, *context, odd) == [("Pod team/p", reason, True)]


def test_a_skipped_namespace_is_served_by_name_or_on_whole_cards():
    named, plain = (pod("p", gpus=1, namespace="kube-system", schedulerName=s) for s in ("fastfit", ""))
    assert check(NODE, named) == check(node("stock", allocatable={GPU: "1"}), plain) == []


def test_a_daemon_set_may_suit_no_node():
    assert check(NODE, workload("DaemonSet", pod("t", gpus=2))) == []


def test_cards_are_taken_to_come_from_dra_only_where_a_pod_or_a_label_says_so():
    silent, waiting = node("silent", labels=EIGHT_CARDS), pod("p", gpus=8)
    labelled = node("dra", labels=EIGHT_CARDS | {"fastfit.dev/dra": "true"})
    assert check(silent, waiting) == [("Pod default/p", "NeverFits", True)]
    assert check(labelled, waiting) == []
    running = pod("running", gpus=1, nodeName="dra") | {"status": BY_CLAIM}
    assert check(labelled, silent, running) == [("Node silent", "DRA", True)]
    assert ("Node dra", "DRA", True) in check(node("dra"), running)


@pytest.mark.parametrize("gpus", [None, 1])
def test_a_gang_that_the_webhook_would_refuse_is_listed(gpus):
    bare = pod("p", gpus=gpus, annotations={"fastfit.dev/gang-size": "2"})
    assert check(NODE, bare) == [("Pod default/p", "InvalidRequest", True)]
    job = workload("Job", bare)
    job["spec"]["template"]["metadata"] = {"annotations": {"fastfit.dev/gang-size": "2"}}
    assert check(NODE, job) == []
    job["spec"]["template"]["metadata"] = {"annotations": {"fastfit.dev/gang-size": "two"}}
    assert check(NODE, job) == [("Job team/w", "InvalidRequest", True)]


def test_a_toleration_that_the_api_server_adds_is_counted(tmp_path, monkeypatch):
    tainted = node("n1", [16384], taints=[{"key": GPU, "effect": "NoSchedule"}])
    deployment = workload("Deployment", pod("t", 1024), apiVersion="apps/v1")
    snapshot = write(tmp_path / "cluster.yaml", tainted, deployment)
    assert "NeverFits" in fastfit("check", "--snapshot", snapshot).out
    monkeypatch.setenv("FASTFIT_SCHEDULING_EXTENDED_RESOURCE_TOLERATION", "true")
    assert "Cannot be served: 0" in fastfit("check", "--snapshot", snapshot).out

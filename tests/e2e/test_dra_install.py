"""The manual's page on DRA, followed on an installed chart: its webhooks, policies, account and profiles."""

import json
import math
import re

import pytest
import yaml

from tests.cli.support import fastfit
from tests.dra.objects import HAMI, NVIDIA, device_class, gpu_node, pod, request, template
from tests.e2e import builders
from tests.e2e.control_plane import DRA_GATES, has_dra
from tests.e2e.processes import ROOT, wait_until
from tests.e2e.stack import refusal
from tests.e2e.test_dra import cards, create, node_of
from tests.e2e.test_install import HOME, PLAIN, Release, accepted

MEMORY = "limits.nvidia.com/gpumem"


def is_untouched(api):
    [made] = api.list("ResourceClaim")
    return not (made["status"] or made["metadata"].get("finalizers"))


@pytest.mark.slow
def test_the_manuals_example_with_fastfit_as_the_allocator(control_plane, api, start, tmp_path):
    if not has_dra():
        pytest.skip("this Kubernetes has no resource.k8s.io/v1")
    create(api, builders.namespace(HOME), device_class(HAMI, builders.GPU), device_class(NVIDIA))
    create(api, *gpu_node("a", HAMI, 24576), *gpu_node("b", NVIDIA, 16384))
    settings, gates = {"dra": {"allocate": True}}, {"extraArgs": [DRA_GATES]}
    release = Release(control_plane, start, tmp_path, settings, kubeScheduler=gates)
    start.controller_manager(
        "resourceclaim-controller", "garbagecollector", "resourcequota", "deployment", "replicaset"
    )
    server = release.start_fastfit()
    release.start_scheduler(server)
    wait_until(lambda: accepted(api, builders.pod("p", 1024, **PLAIN)), "the certificate to be trusted")

    check_a_failed_bind_is_undone(api, release, server)
    check_reports(api, server, tmp_path)
    check_a_reservation(api, server)
    check_a_pool(api, server)
    check_plain_requests(api, server)

    where = [f"device.attributes['{NVIDIA}'].missing == 1"]
    create(api, template("odd", request(NVIDIA, where=where)), pod("odd", template="odd", **PLAIN))
    wait_until(lambda: "SelectorNotSupported" in refusal(api.get("Pod", "odd")), "the selector's refusal")
    assert 403 not in release.replies
    assert not [line for line in server.log.splitlines() if json.loads(line)["level"] == "error"]


def check_a_failed_bind_is_undone(api, release, server):
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/dra.md").read_text(), re.DOTALL)[1]
    third, chat = yaml.safe_load_all(example)
    # The first fault that matches acts, so the one that collects every reply must come after this one.
    release.proxy.heal()
    refused = release.proxy.fail("POST .*/pods/chat/binding", 422, times=math.inf)
    release.replies = release.proxy.delay("", 0, times=math.inf).replies
    api.create(third)
    assert api.create(chat)["spec"]["schedulerName"] == "fastfit-dra"
    wait_until(lambda: release.proxy.count("/pods/chat/binding"), "the first Binding")
    wait_until(lambda: is_untouched(api) and cards(server)["a-0"] == (0, []), "the allocation's undoing")
    refused.release()
    assert node_of(api, "chat") == "a"
    wait_until(lambda: cards(server)["a-0"] == (8192, ["default/chat"]), "the claim to be charged")


def check_reports(api, server, folder):
    create(api, template("most", request(mib=20000, cores=0)), pod("large", template="most", **PLAIN))
    wait_until(lambda: "CardInsufficientMemory" in refusal(api.get("Pod", "large")), "the refusal")
    snapshot = folder / "snapshot.json"
    snapshot.write_text(server.http.get("/v1/snapshot").raise_for_status().text)
    for source in (("--kubeconfig", api.kubeconfig), ("--snapshot", snapshot), ("--server", server.url)):
        assert "chat" in fastfit("top", *source).out, source
        told = json.loads(fastfit("explain", "large", "-n", "default", "-o", "json", *source).out)
        assert re.search("needs 20000 MiB.* 16384", told["message"]), (source, told)
    assert "default/chat" in server.http.get("/").text

    def counted():
        rows = server.http.get("/v1/usage").raise_for_status().json()["namespaces"]
        return [row for row in rows if row["gpuHours"]]

    assert "default" in str(wait_until(counted, "the claim's GPU-hours"))
    api.delete("Pod", "large")


def check_a_reservation(api, server):
    labels = {"app": "train"}
    inner = {"metadata": {"labels": labels}, "spec": pod("p", template="whole", **PLAIN)["spec"]}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": inner}
    train = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "train"}, "spec": spec}
    asked = {"name": "train", "reserve": True, "manifests": [train, template("whole", request(NVIDIA))]}
    answer = server.http.post("/v1/apps/admit", json=asked)
    assert answer.status_code == 200, answer.text
    create(api, template("whole", request(NVIDIA)), pod("stranger", template="whole", **PLAIN))
    wait_until(lambda: "Card" in refusal(api.get("Pod", "stranger")), "the stranger's refusal")
    api.create(train)
    [made] = wait_until(lambda: api.list("Pod", "default", labelSelector="app=train"), "the app's pod")
    assert node_of(api, made["metadata"]["name"]) == "b"
    api.delete("Pod", "stranger")


def check_a_pool(api, server):
    spec = {"selectors": [{"matchLabels": {"pool": "cards"}}], "quota": {"hard": {MEMORY: "16384"}}}
    wanted = {"pool": "cards", "claim": {MEMORY: "4096"}}
    version = {"apiVersion": "fastfit.dev/v1alpha1"}
    create(
        api,
        builders.namespace("team", {"pool": "cards"}),
        version | {"kind": "ResourcePool", "metadata": {"name": "cards"}, "spec": spec},
        version
        | {"kind": "ResourcePoolClaim", "metadata": {"name": "c", "namespace": "team"}, "spec": wanted},
        template("t", request(mib=3000, cores=0), namespace="team"),
    )
    wait_until(lambda: "4096" in str(api.list("ResourceQuota", "team")), "the team's quota")
    api.create(pod("first", template="t", namespace="team", **PLAIN))
    wait_until(lambda: "team/first" in cards(server)["a-0"][1], "the first pod")
    api.create(pod("second", template="t", namespace="team", **PLAIN))
    wait_until(lambda: "ResourceQuotaNotFit" in refusal(api.get("Pod", "second", "team")), "the quota to act")


def check_plain_requests(api, server):
    create(api, *gpu_node("c", HAMI, 16384, 16384), builders.node("plugin", [16384]))
    api.create(builders.pod("plain", gpus=2, **PLAIN))
    assert node_of(api, "plain") == "c"
    named = api.get("Pod", "plain")["status"]["extendedResourceClaimStatus"]
    results = api.get("ResourceClaim", named["resourceClaimName"])["status"]["allocation"]["devices"][
        "results"
    ]
    assert [each["request"] for each in results] == [named["requestMappings"][0]["requestName"]] * 2
    wait_until(
        lambda: cards(server)["c-0"] == cards(server)["c-1"] == (16384, ["default/plain"]), "its charge"
    )
    # kube-scheduler's own allocator refuses such a pod on every node while the class exists.
    api.create(builders.pod("share", 1024, **PLAIN))
    assert node_of(api, "share") == "plugin"
    api.patch("Pod", "plain", {"status": {"phase": "Succeeded"}}, subresource="status")
    wait_until(lambda: cards(server)["c-0"] == (0, []), "the finished pod's claim to be freed")
    api.create(builders.pod("next", gpus=2, **PLAIN))
    assert node_of(api, "next") == "c"
    api.delete("Pod", "next")
    wait_until(lambda: cards(server)["c-0"] == (0, []), "Kubernetes to free the claim")

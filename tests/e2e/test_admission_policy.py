"""The shipped admission policy on a real API server. The administrator plays the tenant."""

import copy
from contextlib import closing

import pytest
import yaml

from extender.devices.hami import allocation as written_by_fastfit
from tests.e2e.api import Api, ApiFailure
from tests.e2e.builders import ALLOCATED, ASSIGNED_NODE, GPU, GPU_MEMORY, container, namespace, node, pod
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.processes import ROOT, wait_until

KEYS = (*written_by_fastfit.KEYS, "hami.io/vgpu-mig-allocations")
PODS = "/api/v1/namespaces/default/pods"


def verdict(api, method: str, path: str, body: dict) -> str:
    """The policy's refusal, or "". Nothing is stored."""
    try:
        api.request(method, path, body, dryRun="All")
    except ApiFailure as failure:
        assert (failure.status, "ValidatingAdmissionPolicy" in str(failure)) == (403, True), failure
        return str(failure)
    return ""


@pytest.fixture
def guarded(api):
    probes = [pod("probe", annotations={ALLOCATED: ""}), pod("probe", 1, nodeName="n1")]
    objects = list(yaml.safe_load_all((ROOT / "manifests/admission-policy.yaml").read_text()))
    api.create_all(objects)
    wait_until(lambda: all(verdict(api, "POST", PODS, each) for each in probes), "the policy to act")
    yield
    # The API server reloads policies once a second, so the next test could still meet this one.
    for each in objects:
        api.delete(each["kind"], each["metadata"]["name"])
    wait_until(lambda: not any(verdict(api, "POST", PODS, each) for each in probes), "the policy to end")


def account(control_plane, name: str, space: str, pods_only: bool = False) -> str:
    """The token of a service account that RBAC allows everything, or everything on pods."""
    token = control_plane.token_for(name, space)
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    if pods_only:
        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["*"]}]
        control_plane.api.create({"kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
        role["name"] = name
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": space}]
    control_plane.api.create(
        {"kind": "ClusterRoleBinding", "metadata": {"name": name}, "roleRef": role, "subjects": subjects}
    )
    with closing(Api(control_plane.url, control_plane.certificate, token, None)) as client:
        wait_until(lambda: client.answers(PODS), f"the rights of {name}")
    return token


def test_a_tenant_can_neither_create_nor_bind_a_pod_with_an_allocation(api, guarded):
    api.create(pod("pending", 1024))
    for key in KEYS:
        assert key in verdict(api, "POST", PODS, pod("p", 1024, annotations={key: "x"}))
        assert key in verdict(api, "PATCH", f"{PODS}/pending", {"metadata": {"annotations": {key: "x"}}})
    assert "label" in verdict(api, "POST", PODS, pod("p", labels={ASSIGNED_NODE: "n1"}))
    for path in (f"{PODS}/pending/binding", "/api/v1/namespaces/default/bindings"):
        binding = {"metadata": {"name": "pending"}, "target": {"name": "n1"}}
        assert verdict(api, "POST", path, binding) == ""
        binding["metadata"]["annotations"] = {ALLOCATED: "GPU-a,NVIDIA,1,0:;"}
        assert ALLOCATED in verdict(api, "POST", path, binding)

    for asking in ({"gpus": 1}, {"limits": {GPU_MEMORY: 16000}}, {"initContainers": [container("load", 1)]}):
        assert "nodeSelector" in verdict(api, "POST", PODS, pod("p", nodeName="n1", **asking))
    for harmless in ({}, {"cpu": "1"}, {"limits": {GPU: 0}}):
        assert verdict(api, "POST", PODS, pod("p", nodeName="n1", **harmless)) == ""
    assert (
        verdict(api, "POST", PODS, pod("p", 1024, annotations={"hami.io/gpu-scheduler-policy": "spread"}))
        == ""
    )


def test_another_vendors_allocation_is_written_only_by_an_account_that_may_write_nodes(
    api, control_plane, request
):
    allocated, template = "hami.io/Ascend910B3-devices-allocated", "huawei.com/Ascend910B3"
    api.create(pod("p", annotations={allocated: "N0,Ascend910B3,16384,0:;", template: "[]"}))
    request.getfixturevalue("guarded")
    assert allocated in verdict(api, "POST", PODS, pod("q", annotations={allocated: ""}))
    assert "nodeSelector" in verdict(
        api, "POST", PODS, pod("q", nodeName="n1", limits={"hygon.com/dcunum": 1})
    )
    assert verdict(api, "POST", PODS, pod("q", nodeName="n1", limits={"amd.com/gpu": 1})) == ""
    tokens = [
        account(control_plane, "plugin", "default"),
        account(control_plane, "ci", "default", pods_only=True),
    ]
    plugin, tenant = (Api(control_plane.url, control_plane.certificate, token, None) for token in tokens)
    with closing(plugin), closing(tenant):
        for key in (allocated, template):
            patch = {"metadata": {"annotations": {key: "x"}}}
            assert key in verdict(tenant, "PATCH", f"{PODS}/p", patch)
            assert verdict(plugin, "PATCH", f"{PODS}/p", patch) == ""


def test_only_fastfit_and_the_plugin_write_a_running_pods_allocation(
    api, control_plane, start, guarded, tmp_path
):
    api.create_all([namespace("fastfit"), node("n1", [16384])])
    made = api.create(pod("p", 1024))
    ours = {"token": account(control_plane, "fastfit", "fastfit")}
    server = start.fastfit(kubeconfig=control_plane.write_kubeconfig(tmp_path / "ours", ours))
    as_plugin = copy.copy(control_plane)
    as_plugin.token = account(control_plane, "hami-device-plugin", "kube-system")
    request = {"PodName": "p", "PodNamespace": "default", "PodUID": made["metadata"]["uid"], "Node": "n1"}
    with DevicePlugin(as_plugin) as plugin:
        assert server.http.post("/bind", json=request).json() == {"Error": ""}
        wait_until(lambda: plugin.started or plugin.failed, "the pod to start")
    assert plugin.given["default/p"]["main"][0].memory == 1024

    for path in (f"{PODS}/p", f"{PODS}/p/status"):
        for value in ("other", None):
            for key in written_by_fastfit.KEYS:
                assert key in verdict(api, "PATCH", path, {"metadata": {"annotations": {key: value}}})
            assert "label" in verdict(api, "PATCH", path, {"metadata": {"labels": {ASSIGNED_NODE: value}}})
        assert verdict(api, "PATCH", path, {"metadata": {"annotations": None}})
        assert (
            verdict(api, "PATCH", path, {"metadata": {"annotations": {"a": "b"}, "labels": {"c": "d"}}}) == ""
        )
    assert verdict(api, "PUT", f"{PODS}/p", api.get("Pod", "p")) == ""
    api.delete("Pod", "p")

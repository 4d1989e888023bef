"""What admission says about creating a pod, against a dry run on the real API server."""

import copy

import pytest
import yaml

from extender.apps.admission.security import LEVEL_LABEL, VERSION_LABEL, violations
from tests.apps.support import reasons, warned, workload
from tests.apps.test_creation import asking, priority_class, runtime_class
from tests.chart.helm import webhooks
from tests.e2e.api import ApiFailure
from tests.e2e.builders import GPU, namespace, node, quota
from tests.e2e.processes import ROOT, wait_until

TIGHT = {
    "allowPrivilegeEscalation": False,
    "runAsNonRoot": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
# Each changes a pod that `restricted` allows. None removes a field.
CONTEXTS = [
    {},
    *({key: None} for key in TIGHT),
    {"privileged": True, "allowPrivilegeEscalation": None},
    {"runAsNonRoot": False},
    *({"runAsUser": user} for user in (0, 1000)),
    *(
        {"capabilities": {"drop": ["ALL"], "add": [name]}}
        for name in ("NET_BIND_SERVICE", "CHOWN", "SYS_ADMIN")
    ),
    {"capabilities": {"drop": ["all"]}},
    {"seccompProfile": {"type": "Unconfined"}},
    {"seccompProfile": {"type": "Localhost", "localhostProfile": "p"}},
    *({"appArmorProfile": {"type": name}} for name in ("Unconfined", "RuntimeDefault")),
    *({"seLinuxOptions": {"type": name}} for name in ("container_t", "container_engine_t", "spc_t")),
    *({"seLinuxOptions": {key: "s0"}} for key in ("user", "role", "level")),
]
CONTAINERS = [
    {"ports": [{"containerPort": 80, "hostPort": 80}]},
    {"ports": [{"containerPort": 80}]},
    {"livenessProbe": {"tcpSocket": {"host": "example.com", "port": 80}}},
    {"lifecycle": {"preStop": {"httpGet": {"host": "example.com", "port": 80}}}},
]
SYSCTLS = ("kernel.msgmax", "net.ipv4.tcp_syncookies", "net.ipv4.tcp_keepalive_time", "net.ipv4.tcp_rmem")
SOURCES = [{"hostPath": {"path": "/"}}, {"nfs": {"server": "s", "path": "/"}}, {"emptyDir": {}}, {}]
SPECS = [
    *({key: True} for key in ("hostNetwork", "hostPID", "hostIPC")),
    *({"volumes": [{"name": "v"} | source]} for source in SOURCES),
    *({"securityContext": {"sysctls": [{"name": name, "value": "1"}]}} for name in SYSCTLS),
    {"securityContext": {"runAsUser": 0}},
    {"securityContext": {"runAsNonRoot": False}},
    {"securityContext": {"seccompProfile": {"type": "Unconfined"}}},
    {"initContainers": [{"name": "init", "image": "x"}]},
    {
        "os": {"name": "windows"},
        "containers": [{"name": "main", "image": "x", "securityContext": {"runAsNonRoot": True}}],
    },
]
ANNOTATIONS = [
    {"container.apparmor.security.beta.kubernetes.io/main": "unconfined"},
    {"container.apparmor.security.beta.kubernetes.io/main": "runtime/default"},
]


def tight_pod(context=None, container=None, spec=None, annotations=None):
    security = {key: value for key, value in (TIGHT | (context or {})).items() if value is not None}
    main = {"name": "main", "image": "x", "securityContext": security} | (container or {})
    return {
        "metadata": {"name": "p", "annotations": annotations or {}},
        "spec": {"containers": [main]} | (spec or {}),
    }


PODS = [
    *(tight_pod(context=each) for each in CONTEXTS),
    *(tight_pod(container=each) for each in CONTAINERS),
    *(tight_pod(spec=each) for each in SPECS),
    *(tight_pod(annotations=each) for each in ANNOTATIONS),
    tight_pod(
        {"runAsNonRoot": None, "seccompProfile": None},
        spec={"securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}},
    ),
]


def dry_run(api, template, where="default") -> int:
    """The API server's status."""
    body = copy.deepcopy(template) | {"apiVersion": "v1", "kind": "Pod"}
    body["metadata"]["name"] = "p"
    try:
        api.request("POST", f"/api/v1/namespaces/{where}/pods", body, dryRun="All")
    except ApiFailure as failure:
        return failure.status
    return 201


@pytest.mark.parametrize("level", ["baseline", "restricted"])
def test_pod_security_agrees_with_the_api_server(api, level):
    own = int(api.request("GET", "/version")["minor"].rstrip("+"))
    for version in ("v1.0", "v1.8", "v1.19", "v1.22", "v1.23", "v1.25", "v1.29", f"v1.{own}", "latest"):
        labels, name = {LEVEL_LABEL: level, VERSION_LABEL: version}, f"{level}-{version.replace('.', '-')}"
        api.create(namespace(name, labels))
        for each in PODS:
            ours, status = violations(each, labels), dry_run(api, each, name)
            if version != "latest" or ours.certain or not ours.found:
                assert status == (403 if ours.found else 201), (version, each, ours)


@pytest.fixture
def fastfit(api, start):
    api.create(yaml.safe_load((ROOT / "manifests/crds/apps.yaml").read_text()))
    api.create(node("a", [16000] * 4))
    server = start.fastfit(tls=True)
    wait_until(lambda: server.http.get("/v1/nodes").json()["nodes"], "the node")
    return server


def reserve(fastfit, *manifests, **fields):
    body = {"name": "chat", "manifests": manifests, "reserve": True} | fields
    return fastfit.http.post("/v1/apps/admit", json=body).json()


def test_what_the_api_server_refuses_is_not_reserved(api, fastfit):
    api.create(namespace("strict", {LEVEL_LABEL: "restricted"}))
    api.create(runtime_class("zoned", scheduling={"nodeSelector": {"kubernetes.io/hostname": "b"}}))
    elsewhere = {"runtimeClassName": "zoned", "nodeSelector": {"kubernetes.io/hostname": "a"}}
    for reason, manifest, where in (
        ("PriorityClassNotFound", workload("w", pod={"priorityClassName": "urgent"}), "default"),
        ("PriorityMismatch", workload("w", pod={"priority": 9}), "default"),
        ("PriorityMismatch", workload("w", pod={"preemptionPolicy": "Never"}), "default"),
        ("RuntimeClassNotFound", workload("w", pod={"runtimeClassName": "vm"}), "default"),
        ("RuntimeClassConflict", workload("w", pod=elsewhere), "default"),
        ("PodSecurityViolated", workload("w"), "strict"),
        ("LimitViolated", asking(requests={GPU: 2}, limits={GPU: 4}), "default"),
        ("LimitViolated", asking(requests={GPU: 1}), "default"),
    ):
        assert reasons(reserve(fastfit, manifest, namespace=where)) == [reason]
        assert dry_run(api, manifest["spec"]["template"], where) in (403, 422), reason
    assert api.list("App") == []


def test_a_slot_gets_the_priority_that_the_api_server_gives_its_pod(api, fastfit):
    api.create(priority_class("usual", 5, globalDefault=True))
    app = workload("w", pod={"schedulerName": "fastfit"})
    assert reserve(fastfit, app, priority_class("usual", 99, globalDefault=True))["admitted"]
    slot = api.get("App", "chat")["spec"]["reservation"]["groups"][0]["template"]["spec"]
    assert (slot["priority"], slot["priorityClassName"]) == (5, "usual")


def test_a_tenant_cannot_bring_a_larger_quota(api, fastfit):
    api.create(quota("q", {f"requests.{GPU}": "1", "requests.storage": "1Gi"}))
    larger = quota("q", {f"requests.{GPU}": "16"})
    assert reasons(reserve(fastfit, larger, workload("w", 4, gpus=1))) == ["ResourceQuotaExceeded"]
    assert "ResourceQuotaExceeded" in reasons(reserve(fastfit, workload("w"), requirement={"disk": "2Gi"}))


def test_another_projects_webhook_does_not_pass_for_fastfits(fastfit, start):
    other = webhooks("/webhooks/pods")[0] | {"name": "pods.example.com"}
    start.webhooks(fastfit, "Mutating", [other])
    assert warned(reserve(fastfit, workload("w")), "pod webhook was not found")
    start.webhooks(fastfit, "Mutating", webhooks("/webhooks/pods"))
    assert reserve(fastfit, workload("w"))["guaranteed"]

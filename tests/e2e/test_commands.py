"""The commands on a real API server: directly, from a saved snapshot, and through a running fastfit."""

import json
import os
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from tests.cli.support import deployment, fastfit, refusal, write
from tests.e2e.builders import namespace, node, placed_pod, pod, quota, running_status
from tests.e2e.processes import ROOT, TIMEOUT, tool, wait_until

PRIVATE = "hunter2"
CHAT = {"app.kubernetes.io/instance": "chat"}


def with_private_parts(obj: dict) -> dict:
    spec = obj["spec"].get("template", obj)["spec"]
    probe = {"exec": {"command": [PRIVATE]}}
    spec["containers"][0] |= {
        "command": [PRIVATE],
        "args": [PRIVATE],
        "livenessProbe": probe,
        "image": PRIVATE,
    }
    spec["containers"][0]["env"] = [{"name": "PASSWORD", "value": PRIVATE}]
    spec["volumes"] = [{"name": "v", "secret": {"secretName": PRIVATE}}]
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(obj), "note": PRIVATE}
    obj["metadata"]["annotations"] = obj["metadata"].get("annotations", {}) | applied
    return obj


def install_crds(api) -> None:
    for path in sorted((ROOT / "manifests/crds").iterdir()):
        api.create(yaml.safe_load(path.read_text()))


def grant(control_plane, account: str, resources: list[str], only_in: str = "") -> str:
    """Return the token of an account that may get and list these core resources, and not watch them."""
    token, kind = control_plane.token_for(account), "Role" if only_in else "ClusterRole"
    metadata = {"name": account} | ({"namespace": only_in} if only_in else {})
    rules = [{"apiGroups": [""], "resources": resources, "verbs": ["get", "list"]}]
    control_plane.api.create({"kind": kind, "metadata": metadata, "rules": rules})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": account}
    subjects = [{"kind": "ServiceAccount", "name": account, "namespace": "default"}]
    control_plane.api.create(
        {"kind": f"{kind}Binding", "metadata": metadata, "roleRef": role, "subjects": subjects}
    )
    review = {"user": f"system:serviceaccount:default:{account}"}
    review["resourceAttributes"] = {"verb": "list", "resource": resources[0], "namespace": only_in}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_until(lambda: control_plane.api.request("POST", path, {"spec": review})["status"]["allowed"], "RBAC")
    return token


@pytest.fixture
def populated(api):
    """6,000 and 16,000 MiB are free. Namespace web may have 21,000, and has a pod that waits."""
    api.create_all([namespace("web"), namespace("research"), node("n1", [24000, 16000])])
    limits = {"limits": [{"type": "Container", "default": {"memory": "200Gi"}}]}
    api.create_all(
        [
            with_private_parts(placed_pod("train", "n1", "GPU-n1-0", 18000, namespace="research")),
            with_private_parts(pod("waiter", 20000, namespace="web", memory="1Gi", labels=CHAT)),
            with_private_parts(deployment("chat", 20000, namespace="web")),
            quota("gpu", {"limits.nvidia.com/gpumem": "21000"}, "web"),
            {"kind": "LimitRange", "metadata": {"name": "big"}, "spec": limits},
            {"kind": "Secret", "metadata": {"name": "s"}, "stringData": {"password": PRIVATE}},
            {"kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"password": PRIVATE}},
        ]
    )
    ended = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False", "message": PRIVATE}]}
    api.patch("Pod", "train", {"status": ended}, "research", "status")


def answers(folder: Path, *source) -> dict:
    apps = {
        "fits": deployment("a", 5000, 2),
        "over quota": deployment("b", 5500, 4, "web"),
        "too large by its LimitRange": deployment("c", 100, 3, memory=None),
    }
    questions = {name: ["admit", "-f", write(folder / f"{name}.yaml", app)] for name, app in apps.items()}
    for question in ("top", "explain", "explain research/train", "app status web/chat", "claims", "check"):
        questions[question] = question.split()
    found = {name: fastfit(*question, *source, "-o", "json") for name, question in questions.items()}
    # Only the warning that says why there is no measured usage depends on the source.
    return {name: (ran.code, ran.data | {"warnings": None}) for name, ran in found.items()}


def test_without_fastfit_a_cluster_is_only_read_and_its_snapshot_answers_alike(populated, start, tmp_path):
    proxy, saved = start.proxy(), tmp_path / "saved.json"
    live = answers(tmp_path, "--kubeconfig", proxy.kubeconfig)
    assert [code for code, _ in live.values()] == [0, 1, 1, 0, 1, 0, 1, 0, 0]
    assert "the most free is 16000" in live["explain"][1]["items"][0]["message"]
    assert fastfit("snapshot", saved, "--kubeconfig", proxy.kubeconfig)[::2] == (0, "")
    assert answers(tmp_path, "--snapshot", saved) == live
    for word in (PRIVATE, "PASSWORD", "last-applied", "Secret", "managedFields"):
        assert word not in saved.read_text()
    assert "no App resource" in refusal("app", "stop", "web/chat", "--kubeconfig", proxy.kubeconfig)
    assert [line for line in proxy.requests if not line.startswith("GET ") or "secrets" in line] == []


def test_an_account_is_told_what_it_may_not_list(populated, control_plane, tmp_path):
    def kubeconfig(token: str) -> tuple:
        return "--kubeconfig", control_plane.write_kubeconfig(tmp_path / "config", {"token": token})

    enough = kubeconfig(grant(control_plane, "enough", ["pods", "nodes"]))
    code, out, err = fastfit("explain", "web/waiter", *enough)
    assert (code, "does not fit now" in out) == (1, True)
    assert "may not list resourcequotas, so GPU quotas are not counted" in err
    refused = refusal("claims", *enough)
    for resource in ("resourcepools.fastfit.dev", "resourcepoolclaims.fastfit.dev", "namespaces"):
        assert resource in refused.partition("; grant it get and list")[0]
    ran = fastfit("snapshot", *enough)
    assert ("deployments.apps" in ran.data["omitted"], "deployments.apps were left out" in ran.err) == (
        True,
        True,
    )
    no_nodes = kubeconfig(grant(control_plane, "no-nodes", ["pods"]))
    assert "grant this account get, list and watch on nodes" in refusal("top", *no_nodes)
    assert "nodes is forbidden" in refusal("snapshot", *no_nodes)
    assert "log in again" in refusal("top", *kubeconfig("expired"))


def test_kubectl_runs_the_plugin_in_the_contexts_namespace(populated, control_plane, tmp_path):
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    module, function = scripts["kubectl-fastfit"].split(":")
    plugin = tmp_path / "kubectl-fastfit"
    plugin.write_text(f"#!{sys.executable}\nfrom {module} import {function}\n{function}()\n")
    plugin.chmod(0o755)
    config = json.loads(control_plane.kubeconfig.read_text())
    config["contexts"].append(
        {"name": "web", "context": config["contexts"][0]["context"] | {"namespace": "web"}}
    )
    env = {"KUBECONFIG": str(write(tmp_path / "config", config)), "PATH": str(tmp_path)}
    command = [tool("kubectl"), "fastfit", "explain", "waiter", "--context", "web"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env, timeout=TIMEOUT)
    assert (done.returncode, done.stdout.startswith("web/waiter does not fit now")) == (1, True), done.stderr


def test_a_server_answers_alike_and_alone_reserves(populated, api, control_plane, start, tmp_path):
    install_crds(api)
    for name in ("pool", "pool-claims"):
        for each in yaml.safe_load_all((ROOT / f"manifests/examples/{name}.yaml").read_text()):
            api.create(each)
    server, live = start.fastfit(tls=True), ("--kubeconfig", control_plane.kubeconfig)
    secure = "--server", server.tls_url, "--certificate-authority", server.cert_dir / "ca.crt"
    wait_until(
        lambda: api.get("ResourcePool", "research").get("status", {}).get("waitingCount") == 1, "the pool"
    )
    app = "admit", "-f", write(tmp_path / "app.yaml", deployment("held", 2000)), "-o", "json"
    assert "needs --server" in refusal(*app, "--reserve", *live)
    assert fastfit(*app, "--server", server.url).data["reservedUntil"] is None
    assert api.list("App") == []
    assert fastfit(*app, "--reserve-for", "30m", "--server", server.url).data["reservedUntil"]

    expected, saved = answers(tmp_path, *live), tmp_path / "saved.yaml"
    assert expected["top"][1]["summary"]["heldGpuMemoryMiB"] == 2000
    assert [each["allocated"] for each in expected["claims"][1]["pools"][0]["claims"]] == [True, False]
    assert answers(tmp_path, *secure, "--token", control_plane.token) == expected
    assert fastfit("snapshot", saved, "--server", server.url).code == 0
    assert PRIVATE not in saved.read_text()
    assert answers(tmp_path, "--snapshot", saved) == expected

    tenant = (*secure, "--token", grant(control_plane, "tenant", ["pods"], only_in="web"))
    for command in ("top", "explain"):
        code, out, _ = fastfit(command, *tenant)
        assert (code != 2, "n1" in out, "research" in out) == (True, True, False)
    assert "may not list nodes" in refusal("snapshot", *tenant)
    assert "may not list pods" in refusal("explain", "research/train", *tenant)
    assert "--token" in refusal("top", *secure)
    assert "--certificate-authority" in refusal("top", "--server", server.tls_url)
    assert "cannot trust" in refusal("top", *tenant, "--tls-server-name", "other.test")
    server.kill()
    assert "no reply from" in refusal("top", "--server", server.url)


def test_stop_and_resume_without_a_server_scale_and_hold_nothing(api, start):
    install_crds(api)
    proxy = start.proxy()
    live = "--kubeconfig", proxy.kubeconfig
    replica = placed_pod("chat-1", "n1", "GPU-n1-0", 9000, labels=CHAT)
    api.create_all([node("n1", [16000]), deployment("chat", 9000), replica])

    def replicas() -> int:
        return api.get("Deployment", "chat")["spec"]["replicas"]

    def waiting_for(change, *command):
        with ThreadPoolExecutor(1) as pool:
            controller = pool.submit(change)
            ran = fastfit("app", *command, "chat", "--wait", "--timeout", "1m", *live, "-o", "json")
            controller.result()
        return ran.code, ran.data["status"]["state"], len(ran.data["status"]["pods"])

    def end_pod():
        wait_until(lambda: replicas() == 0, "the scale down")
        api.delete("Pod", "chat-1")

    def start_pod():
        wait_until(lambda: replicas() == 1, "the scale up")
        api.create(replica)
        api.patch("Pod", "chat-1", {"status": running_status(replica)}, subresource="status")

    code, _, err = fastfit("app", "status", "chat", "--wait", "--timeout", "0s", *live)
    assert (code, "gave up waiting" in err) == (1, True)
    assert waiting_for(end_pod, "stop") == (0, "Stopped", 0)
    api.create(placed_pod("intruder", "n1", "GPU-n1-0", 9000))
    assert (fastfit("app", "resume", "chat", "--wait", *live).code, replicas()) == (1, 0)
    api.delete("Pod", "intruder")
    assert waiting_for(start_pod, "resume") == (0, "Running", 1)
    assert "reservation" not in api.get("App", "chat")["spec"]
    writes = [line for line in proxy.requests if not line.startswith("GET ")]
    assert all("/deployments/" in line or "/default/apps" in line for line in writes)

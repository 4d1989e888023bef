"""`helm install`, then what its pod would run, with the chart's own arguments, files and account.

There is no kubelet. Only paths, ports and the way to the API server differ from a real pod's.
"""

import base64
import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import yaml

from tests.chart.helm import CHART, helm
from tests.e2e.api import ApiFailure
from tests.e2e.builders import ALLOCATED, container, namespace, node, pod
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.processes import TIMEOUT, free_port, tool, wait_until
from tests.e2e.replicas import bind, leads

HOME = "gpu-system"
PLAIN = {"schedulerName": "default-scheduler"}


class Release:
    def __init__(self, control_plane, start, folder, settings: dict | None = None, **values) -> None:
        self.api, self._plane, self._start, self._folder = control_plane.api, control_plane, start, folder
        self.port = free_port()
        self.values = {
            "webhooks": {"url": f"https://127.0.0.1:{self.port}"},
            "settings": settings or {"preemption": {"enabled": True}},
        } | values
        self.helm("install", "fastfit", CHART, values=self.values)
        self.proxy = start.proxy()
        # Matches every call of the chart's account, to collect the replies.
        self.replies = self.proxy.delay("", 0, times=math.inf).replies
        user = {"token": control_plane.token_for(self.spec()["serviceAccountName"], HOME)}
        self.token = user["token"]
        self.kubeconfig = control_plane.write_kubeconfig(folder / "account", user, self.proxy.url)
        self.files = self.api.get("ConfigMap", "fastfit", HOME)["data"]

    def helm(self, *arguments, values=None) -> None:
        done = helm(*arguments, "-n", HOME, values=values, kubeconfig=self._plane.kubeconfig)
        assert done.returncode == 0, done.stderr

    def spec(self) -> dict:
        return self.api.get("Deployment", "fastfit", HOME)["spec"]["template"]["spec"]

    def start_fastfit(self):
        (self._folder / "settings.yaml").write_text(self.files["settings.yaml"])
        main = self.spec()["containers"][0]
        command, *arguments = self._local(main["args"])
        assert command == "serve"
        server = self._start.fastfit(
            kubeconfig=self.kubeconfig,
            arguments=[*arguments, "--tls-listen", f"127.0.0.1:{self.port}"],
            env={each["name"]: "127.0.0.1" for each in main["env"]},
        )
        server.tls_url, server.cert_dir = f"https://127.0.0.1:{self.port}", self._folder
        (self._folder / "ca.crt").write_bytes(base64.b64decode(self.secret()["ca.crt"]))
        wait_until(lambda: leads(server), "fastfit to lead")
        return server

    def start_scheduler(self, server):
        config = yaml.safe_load(self.files["scheduler.yaml"].replace("http://127.0.0.1:8888", server.url))
        config["clientConnection"]["kubeconfig"] = str(self.kubeconfig)
        (self._folder / "scheduler.yaml").write_text(json.dumps(config))
        sidecar = self.spec()["containers"][1]
        command = [tool(*sidecar["command"]), *self._local(sidecar["args"]), "--secure-port=0"]
        return self._start.run("kube-scheduler", command)

    def secret(self) -> dict:
        return self.api.get("Secret", "fastfit-tls", HOME)["data"]

    def uninstall(self) -> None:
        """Plays the Job controller and the kubelet for the hook."""
        with ThreadPoolExecutor(1) as pool:
            leaving = pool.submit(self.helm, "uninstall", "fastfit", "--timeout=100s")
            job = wait_until(lambda: self.api.get("Job", "fastfit-uninstall", HOME), "the hook")
            spec = job["spec"]["template"]["spec"]
            assert spec["serviceAccountName"] == "fastfit"
            command = [sys.executable, "-m", "extender", *spec["containers"][0]["args"]]
            subprocess.run([*command, "--kubeconfig", self.kubeconfig], check=True, timeout=TIMEOUT)
            now = job["metadata"]["creationTimestamp"]
            conditions = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
            # Before 1.31 the first is only for a Job with a success policy.
            if self.api.request("GET", "/version")["minor"] == "30":
                del conditions[0]
            status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
            self.api.patch("Job", "fastfit-uninstall", {"status": status}, HOME, "status")
            leaving.result()

    def _local(self, arguments: list[str]) -> list[str]:
        return [each.replace("/etc/fastfit", str(self._folder)) for each in arguments]


def accepted(api, manifest: dict) -> bool:
    path = f"/api/v1/namespaces/{manifest['metadata']['namespace']}/pods"
    try:
        return bool(api.request("POST", path, manifest, dryRun="All"))
    except ApiFailure:
        return False


def grant(api, role: str, account: str, home: str, kind: str = "RoleBinding") -> None:
    subjects = [{"kind": "ServiceAccount", "name": account, "namespace": home}]
    metadata = {"name": account} | ({"namespace": home} if kind == "RoleBinding" else {})
    reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role}
    api.create({"kind": kind, "metadata": metadata, "roleRef": reference, "subjects": subjects})


@pytest.fixture
def trusted_plugin(control_plane, api):
    """Under the account that the admission policy lets write allocations."""
    token = control_plane.token_for("hami-device-plugin", "kube-system")
    grant(api, "cluster-admin", "hami-device-plugin", "kube-system", "ClusterRoleBinding")
    plane = SimpleNamespace(url=control_plane.url, certificate=control_plane.certificate, token=token)
    with DevicePlugin(plane) as plugin:
        yield plugin


def test_install_use_upgrade_and_uninstall(control_plane, api, start, trusted_plugin, tmp_path):
    api.create(namespace(HOME, {"pod-security.kubernetes.io/enforce": "restricted"}))
    api.create(node("n", [16384]))
    release = Release(control_plane, start, tmp_path)
    assert api.get("Deployment", "fastfit", HOME)["spec"]["replicas"] == 1

    # While fastfit is down, only others' GPU pods wait for it.
    wait_until(lambda: not accepted(api, pod("p", 1024, **PLAIN)), "the webhook to be registered")
    assert accepted(api, pod("p", **PLAIN)) and accepted(
        api, pod("p", 1024, namespace="kube-system", **PLAIN)
    )
    start.controller_manager("deployment", "replicaset", "clusterrole-aggregation")
    wait_until(lambda: api.list("Pod", HOME), "fastfit's own pod, under the restricted standard")

    server = release.start_fastfit()
    with server.https() as kubelet:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert kubelet.get(release.spec()["containers"][0][probe]["httpGet"]["path"]).status_code == 200
    scheduler = release.start_scheduler(server)
    wait_until(lambda: accepted(api, pod("p", 1024, **PLAIN)), "the API server to trust the certificate")
    check_scheduling(api, trusted_plugin)
    scheduler.stop()

    # Without kube-scheduler's roles, which would hide a gap in fastfit's own.
    secret = release.secret()
    release.helm("upgrade", "fastfit", CHART, values=release.values | {"kubeScheduler": {"enabled": False}})
    assert release.secret() == secret and api.get("ClusterRoleBinding", "fastfit-kube-scheduler") is None
    assert bind(server, api.create(pod("direct", 1024, **PLAIN)), "n") == ""
    check_pools(api)
    check_apps(api, server, start)
    for path in ("/v1/snapshot", "/v1/summary"):
        assert server.http.get(path).status_code == 200

    api.patch("Secret", "fastfit-tls", {"data": {"tls.crt": None}}, HOME)
    wait_until(lambda: server.log.count("serving a certificate") == 3, "the certificate to be renewed")
    assert release.secret()["ca.crt"] == secret["ca.crt"] and accepted(api, pod("p", 1024, **PLAIN))

    assert 403 not in release.replies, [line for line in server.log.splitlines() if "forbidden" in line]
    entries = [json.loads(line) for line in server.log.splitlines()]
    assert not [each for each in entries if each["level"] == "error" or "permission" in each["message"]]
    assert release.token not in server.log

    release.uninstall()
    server.stop()
    api.delete("ResourcePool", "research")
    assert api.get("ResourcePool", "research") is None
    free = pod("p", 1024, annotations={ALLOCATED: "x"}, **PLAIN)
    wait_until(lambda: accepted(api, free), "the webhooks and the policy to go")


def check_scheduling(api, plugin) -> None:
    assert api.create(pod("low", 10000, **PLAIN))["spec"]["schedulerName"] == "fastfit"
    wait_until(lambda: "default/low" in plugin.started, "the pod to run")
    with pytest.raises(ApiFailure, match="only fastfit and the device plugin"):
        api.patch("Pod", "low", {"metadata": {"annotations": {ALLOCATED: "x"}}})
    api.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000})
    api.create(pod("high", 10000, priorityClassName="high", **PLAIN))
    wait_until(lambda: "default/high" in plugin.started, "the first pod to give way")


def check_pools(api) -> None:
    for name in ("pool.yaml", "pool-claims.yaml"):
        for manifest in yaml.safe_load_all((CHART / "examples" / name).read_text()):
            api.create(manifest)

    def granted():
        return [each["spec"]["hard"].get("requests.cpu") for each in api.list("ResourceQuota", "speech")]

    wait_until(lambda: granted() == ["8500m"], "the claim's quota, on top of the default")
    api.patch("Namespace", "speech", {"metadata": {"labels": None}})
    wait_until(lambda: not granted(), "the quota to go")
    assert api.get("ResourcePool", "research")["metadata"]["finalizers"]


def check_apps(api, server, start) -> None:
    """As a tenant who has only Kubernetes' `edit` role."""
    token = start.token_for("tenant")
    grant(api, "edit", "tenant", "default")
    wait_until(lambda: "apps/operations" in str(api.get("ClusterRole", "edit")), "the roles to be merged")
    # No Deployment controller runs here, so fastfit's own pod is made from its template.
    (own,) = api.list("Deployment", labelSelector="app.kubernetes.io/name=fastfit")
    made = {"apiVersion": "v1", "kind": "Pod"} | own["spec"]["template"]
    made["metadata"] |= {"name": "fastfit-0", "namespace": own["metadata"]["namespace"]}
    api.create(made)
    path = f"/v1/pods/{own['metadata']['namespace']}/fastfit-0/explain"
    wait_until(lambda: server.http.get(path).is_success, "its own pod")
    labels = {"app": "chat"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container(gpumem=1024)]}}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    chat = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "chat"}, "spec": spec}
    with server.https(token) as tenant:
        answer = tenant.post("/v1/apps/admit", json={"name": "chat", "reserve": True, "manifests": [chat]})
        assert answer.json()["guaranteed"], answer.text
        api.create(chat)
        for action, replicas in (("stop", 0), ("resume", 1)):
            answer = tenant.post(f"/v1/apps/default/chat/{action}")
            assert answer.status_code == 200, answer.text
            assert api.get("Deployment", "chat")["spec"]["replicas"] == replicas
        wait_until(lambda: api.get("App", "chat").get("status"), "the app's status")
        assert tenant.delete("/v1/apps/default/chat").status_code == 200


def test_the_plain_yaml_is_accepted(api):
    command = [tool("kubectl"), "--kubeconfig", api.kubeconfig, "apply", "-f", CHART / "fastfit.yaml"]
    # A dry run, since its webhooks name a Service, which must never be dialled here.
    api.create(namespace("fastfit"))
    done = subprocess.run([*command, "--dry-run=server"], capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 0, done.stderr
    assert "deployment.apps/fastfit created" in done.stdout and "apps.fastfit.dev" in done.stdout


def test_a_missing_permission_is_reported_with_its_fix(control_plane, api, start, tmp_path):
    account = control_plane.write_kubeconfig(tmp_path / "account", {"token": start.token_for("reader")})
    own = {"tlsListen": "127.0.0.1:0", "certSecret": "tls", "certNames": ["a.test"], "namespace": "default"}
    settings = json.dumps({"server": own, "leadership": {"lease": "fastfit"}})
    server = start.fastfit(settings, kubeconfig=account, wait=False)
    wait_until(lambda: "grant this account get, create and update on that Secret" in server.log, "the Secret")
    wait_until(lambda: "grant this account get, list and watch on" in server.log, "the complaint")
    answer = server.http.get("/readyz")
    assert answer.status_code == 503 and "grant this account" in answer.text
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]
    rules.append({"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]})
    api.create({"kind": "ClusterRole", "metadata": {"name": "reader"}, "rules": rules})
    grant(api, "reader", "reader", "default", "ClusterRoleBinding")
    wait_until(lambda: "grant this account create on pods/binding" in server.log, "the next complaint")
    wait_until(lambda: "grant this account get, create and update on leases" in server.log, "the Lease")

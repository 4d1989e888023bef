"""What the chart renders. tests/e2e/test_install.py installs it."""

import json
import re
import subprocess

import msgspec
import pytest
import yaml

from extender.apps.admission.webhook import MODE_LABEL
from extender.apps.manifests.workloads import WORKLOAD_KINDS
from extender.devices.sources import device_sources
from extender.scheduling.mutation import OPT_OUT, OPT_OUT_LABELS, routed_schedulers
from extender.scheduling.profile import own_config
from extender.server.app import make_app
from extender.settings import Settings
from tests.chart.helm import CHART, helm, objects, plain_yaml, template, webhooks
from tests.e2e.processes import tool
from tests.manifests import runtime_with

RENAMED = {
    "schedulerName": "gpus",
    "gpu": {"resources": {"count": "example.com/card", "memory": "example.com/mib"}},
    "scheduling": {"bindTimeoutSeconds": 45},
    "webhook": {"otherSchedulers": ["batch"]},
    "apps": {"maxReservationSeconds": 2_000_000},
}
GKE = ["--api-versions", "networking.gke.io/v1"]
ON_THE_HOST = {"kubeScheduler": {"enabled": False}, "hostNetwork": True}
EVERYTHING = {
    "certManager": {"enabled": True},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "prometheusRule": {"enabled": True},
}


def pod_spec(rendered: dict) -> dict:
    return rendered["Deployment", "fastfit"]["spec"]["template"]["spec"]


@pytest.mark.parametrize("values", [{}, EVERYTHING])
def test_two_runs_give_the_same_output(values):
    assert template(values) == template(values)


def test_the_plain_yaml_is_current():
    assert (CHART / "fastfit.yaml").read_text() == plain_yaml(), "run `make manifests`"


@pytest.mark.parametrize("version", ["v1.31.4", "v1.31.4+k3s1", "v1.31.4-eks-2d5f260", "v1.31.4-gke.1183000"])
def test_the_scheduler_image_follows_the_cluster(version):
    assert pod_spec(objects(version=version))["containers"][1]["image"].endswith("/kube-scheduler:v1.31.4")


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        ("v1.30.100", "v1.30.14"),
        ("v1.32.101-akslts", "v1.32.13"),
        ("v1.40.100", "v1.40.0"),
        ("v1.31.4+rke2r1", "v1.31.4"),
        ("v1.31.4-rc1+k3s1", "v1.31.4"),
        ("v1.31.4+0f3a1c2", "v1.31.4"),
        ("v1.36.0-rc.1", "v1.36.0-rc.1"),
        ("v1.36.0-alpha.2.57+0f3a1c2", "v1.36.0-alpha.2"),
    ],
)
def test_the_scheduler_image_is_one_that_upstream_has(version, tag):
    assert pod_spec(objects(version=version))["containers"][1]["image"].endswith(f"/kube-scheduler:{tag}")


@pytest.mark.parametrize(
    ("values", "cluster", "port"),
    [
        ({}, ["--kube-version", "v1.34.3-eks-2d5f260"], 8443),
        ({}, ["--kube-version", "v1.34.3-gke.1183000"], 10250),
        ({}, GKE, 10250),
        ({"port": 8443}, GKE, 8443),
        ({"webhooks": {"url": "https://127.0.0.1:8443"}}, GKE, 8443),
        (ON_THE_HOST, GKE, 8443),
    ],
)
def test_the_port_is_one_that_the_control_plane_reaches(values, cluster, port):
    text = template(values, *cluster)
    assert f"containerPort: {port}}}" in text and f"tlsListen: :{port}\n" in text


def test_a_version_with_no_patch_still_names_an_image():
    assert pod_spec(objects(version="1.31"))["containers"][1]["image"].endswith("/kube-scheduler:v1.31.0")


@pytest.mark.parametrize(
    ("version", "values", "long"),
    [
        ("v1.35.1+k3s1", {}, True),
        ("v1.33.4-eks-2d5f260", {}, False),
        ("v1.34.3", {"image": {"tag": "v1.33.0"}}, False),
        ("v1.34.3", {"image": {"tag": "patched"}}, True),
        ("v1.34.3", {"longBackoff": False}, False),
    ],
)
def test_the_backoff_suits_the_scheduler_that_runs(version, values, long):
    rendered = template({"kubeScheduler": values | {"sampleNodes": False}}, version=version)
    assert ("podInitialBackoffSeconds" in rendered) == long
    assert "sample=true" not in rendered and "percentageOfNodesToScore: 100" in rendered


def test_the_schema_takes_every_block_of_the_settings():
    blocks = json.loads((CHART / "values.schema.json").read_text())["properties"]["settings"]["properties"]
    assert set(blocks) == set(Settings.__struct_encode_fields__)


@pytest.mark.parametrize("given", [{}, RENAMED])
def test_the_templates_agree_with_the_code(given):
    rendered = objects({"settings": given}, namespace="gpu")
    files = {name: yaml.safe_load(text) for name, text in rendered["ConfigMap", "fastfit"]["data"].items()}
    settings = msgspec.convert(files["settings.yaml"], Settings)
    assert settings.gpu == msgspec.convert(given, Settings).gpu

    expected = json.loads(
        json.dumps(own_config(f"http://{settings.server.listen}", settings, minor=34, sample=True))
    )
    expected["leaderElection"]["resourceNamespace"] = "gpu"
    assert files["scheduler.yaml"] == expected


@pytest.mark.parametrize("given", [{}, RENAMED])
def test_the_webhooks_agree_with_the_code(given):
    settings, shipped = msgspec.convert(given, Settings), webhooks(settings=given)
    routes = {each.path for each in make_app(runtime_with()).routes if each.path.startswith("/webhooks/")}
    assert {each["path"] for each in shipped} == routes
    assert [each["name"] for each in shipped if each["failurePolicy"] != "Ignore"] == ["gpu-pods.fastfit.dev"]

    gpu, other, *_, workloads = shipped
    sources, condition = device_sources(settings.gpu), gpu["matchConditions"][0]["expression"]
    resources = {*sources.count_resources, *sources.share_resources} - {settings.gpu.resources.priority}
    assert json.dumps(routed_schedulers(settings)) in condition
    assert set(re.findall(r'"([^"]+/[^"]+)"', condition)) == resources
    assert other["matchConditions"][0]["expression"] == f"!({condition})"

    opted_out = [{"key": key, "operator": "NotIn", "values": [OPT_OUT]} for key in OPT_OUT_LABELS]
    opted_in = {"key": MODE_LABEL, "operator": "In", "values": ["enforce", "warn"]}
    exempt = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", "fastfit"]}
    for each in (gpu, other):
        assert each["objectSelector"]["matchExpressions"] == opted_out
        assert each["namespaceSelector"]["matchExpressions"] == [*opted_out, exempt]
    assert workloads["namespaceSelector"]["matchExpressions"] == [opted_in, exempt]
    kinds = [(*rule["apiGroups"], *rule["resources"]) for rule in workloads["rules"]]
    assert kinds == [(kind.group, kind.plural) for kind in WORKLOAD_KINDS.values()]


def test_the_admission_policy_takes_the_release_s_names():
    values = {
        "settings": RENAMED,
        "admissionPolicy": {"devicePluginAccount": "system:serviceaccount:h:plugin"},
    }
    text = template(values, "--show-only", "templates/admission-policy.yaml", namespace="gpu")
    for name in ("system:serviceaccount:gpu:fastfit", "system:serviceaccount:h:plugin", "example.com/mib"):
        assert f"'{name}'" in text
    assert "'nvidia.com/gpu'" not in text


def test_with_cert_manager_fastfit_reads_files_and_cannot_write_secrets_or_webhooks():
    rendered = objects(EVERYTHING)
    server = yaml.safe_load(rendered["ConfigMap", "fastfit"]["data"]["settings.yaml"])["server"]
    spec, certificate = pod_spec(rendered), rendered["Certificate", "fastfit"]["spec"]
    (mount,) = (
        each for each in spec["containers"][0]["volumeMounts"] if each["mountPath"] == server["certDir"]
    )
    assert {"name": mount["name"], "secret": {"secretName": certificate["secretName"]}} in spec["volumes"]
    assert "certSecret" not in server and ("Secret", "fastfit-tls") not in rendered
    assert certificate["dnsNames"] == ["fastfit.fastfit.svc"] and "client auth" in certificate["usages"]
    for kind in ("Mutating", "Validating"):
        annotations = rendered[f"{kind}WebhookConfiguration", "fastfit"]["metadata"]["annotations"]
        assert annotations == {"cert-manager.io/inject-ca-from": "fastfit/fastfit"}
    rules = json.dumps([rendered[kind, "fastfit"]["rules"] for kind in ("Role", "ClusterRole")])
    assert "secrets" not in rules and "validatingwebhookconfigurations" not in rules
    assert rendered["ServiceMonitor", "fastfit"]["metadata"]["labels"]["release"] == "prometheus"
    assert rendered["PrometheusRule", "fastfit"]["spec"] == yaml.safe_load(
        (CHART / "alerts.yaml").read_text()
    )


def test_for_an_existing_scheduler_it_runs_alone_on_the_host():
    rendered = objects({"kubeScheduler": {"enabled": False}, "hostNetwork": True, "replicas": 1})
    spec = pod_spec(rendered)
    assert ([each["name"] for each in spec["containers"]], spec["hostNetwork"]) == (["fastfit"], True)
    assert [name for kind, name in rendered if kind == "ClusterRoleBinding"] == ["fastfit"]


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 2}, "replica"),
        ({"settings": {"gpus": {}}}, "gpus"),
        ({"webhooks": {"url": "http://plain"}}, "url"),
        ({"port": 8888}, "loopback port"),
        (ON_THE_HOST | {"port": 10250}, "the kubelet's"),
        ({"hostNetwork": True}, "kubeScheduler.enabled=false"),
    ],
)
def test_a_wrong_value_is_named(values, named):
    done = helm("template", "fastfit", CHART, "--kube-version", "v1.34.3", values=values)
    assert done.returncode != 0 and named in done.stderr


def test_each_alert_fires_when_it_should_and_only_then():
    cases = CHART.parent / "tests/chart/alerts_test.yaml"
    for arguments in (("check", "rules", CHART / "alerts.yaml"), ("test", "rules", cases)):
        done = subprocess.run([tool("promtool"), *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    for rule in yaml.safe_load((CHART / "alerts.yaml").read_text())["groups"][0]["rules"]:
        assert f'alertname="{rule["alert"]}"' in cases.read_text()


@pytest.mark.parametrize(("patience", "watches"), [(None, False), (0, True), (86400, True)])
def test_jobs_are_watched_only_for_the_queue(patience, watches):
    made = objects({"settings": {"queue": {"patienceSeconds": patience}}})
    rules = [rule for each in made.values() if each["kind"] == "ClusterRole" for rule in each["rules"]]
    assert any("jobs" in rule.get("resources", ()) and "watch" in rule["verbs"] for rule in rules) == watches


@pytest.mark.parametrize("enabled", [False, True])
def test_pods_are_created_only_for_autoscaling_and_only_at_home(enabled):
    def verbs(kind):
        rules = rendered[kind, "fastfit"]["rules"]
        return {verb for rule in rules if "pods" in rule["resources"] for verb in rule["verbs"]}

    rendered = objects({"settings": {"autoscaling": {"enabled": enabled}}})
    assert verbs("Role") == ({"create", "delete"} if enabled else set())
    assert verbs("ClusterRole").isdisjoint({"create", "delete"})
    variables = [each["name"] for each in pod_spec(rendered)["containers"][0]["env"]]
    assert ("FASTFIT_AUTOSCALING_OWN_POD" in variables) == enabled


def test_it_renders_without_the_values_that_an_older_chart_lacked():
    """As `helm upgrade --reuse-values` renders it. A null takes a default away."""
    older = {"sharing": None, "allowMoves": None, "kubeScheduler": {"sampleNodes": None}}
    assert objects(older) == objects()

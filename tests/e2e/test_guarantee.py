"""A reserved yes is placed, whatever happens next, with real controllers and a real kube-scheduler."""

import pytest
import yaml

from tests.apps.support import apart, workload
from tests.chart.helm import webhooks
from tests.e2e import builders
from tests.e2e.api import ApiFailure
from tests.e2e.builders import REGISTER, card, node, pod, quota, registration
from tests.e2e.processes import ROOT, wait_until
from tests.e2e.stack import refusal, scheduler_config

CARD = 16_000
LLM = workload("llm", 1, gpus=1)


class Site:
    def __init__(self, api, fastfit):
        self.api, self.http = api, fastfit.http

    def add_nodes(self, *names):
        self.api.create_all([node(name, [CARD]) for name in names])
        wait_until(lambda: set(names) <= self.holders().keys(), "the nodes")

    def holders(self):
        nodes = self.http.get("/v1/nodes").json()["nodes"]
        return {each["name"]: [p for card in each["cards"] for p in card["heldBy"]] for each in nodes}

    def admit(self, *manifests, **fields):
        body = {"name": "chat", "manifests": manifests, "reserve": True} | fields
        return self.http.post("/v1/apps/admit", json=body).json()

    def reserve(self, *manifests):
        """On node a, with node b empty beside it."""
        self.add_nodes("a")
        answer = self.admit(*manifests)
        assert answer["guaranteed"], answer
        self.add_nodes("b")

    def until_refused(self, made):
        name, namespace = self.api.create(made)["metadata"]["name"], made["metadata"]["namespace"]
        return wait_until(lambda: refusal(self.api.get("Pod", name, namespace)), f"{name} to be refused")

    def until_bound(self, prefix):
        def bound():
            pods = [each for each in self.api.list("Pod") if each["metadata"]["name"].startswith(prefix)]
            return next(filter(None, (each["spec"].get("nodeName") for each in pods)), None)

        return wait_until(bound, f"a pod of {prefix} to be bound")

    def until_state(self, reason):
        wait_until(lambda: self.api.get("App", "chat").get("status", {}).get("reason") == reason, reason)


@pytest.fixture
def site(api, start, control_plane, plugin):
    api.create(yaml.safe_load((ROOT / "manifests/crds/apps.yaml").read_text()))
    fastfit = start.fastfit("preemption: {enabled: true}", tls=True)
    start.webhooks(fastfit, "Mutating", webhooks("/webhooks/pods"))
    start.scheduler(scheduler_config(fastfit.url, control_plane.kubeconfig))
    start.controller_manager("deployment", "replicaset", "job", "resourcequota")
    api.create(builders.namespace("other"))
    return Site(api, fastfit)


ILL = {"metadata": {"annotations": {REGISTER: registration([card("GPU-a-0", CARD, health=False)])}}}
HIGH = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "high"},
    "value": 9,
}
CORDONED = {"spec": {"unschedulable": True}}


@pytest.mark.parametrize("fault", [CORDONED, ILL], ids=["cordon", "failed card"])
def test_a_slot_moves_at_once_under_a_quota_of_exactly_its_size(site, api, fault):
    api.create(quota("gpu", {"limits.nvidia.com/gpumem": str(CARD)}))
    site.reserve(LLM)
    api.patch("Node", "a", fault)
    wait_until(lambda: site.holders() == {"a": [], "b": ["default/chat"]}, "the slot to move")
    site.until_refused(pod("later", gpus=1, namespace="other"))

    api.patch("Node", "b", CORDONED)
    site.until_state("ReservationLost")
    site.add_nodes("c")
    site.until_state("PodsMissing")
    api.create(LLM)
    assert site.until_bound("llm") == "c"


def test_a_slot_is_taken_by_its_own_pod_and_by_no_other(site, api):
    job = workload("train", 1, 8000, kind="Job")
    job["metadata"] = {"generateName": "train-"}
    del job["spec"]["template"]["metadata"]
    server = workload("llm", 1, 8000)
    site.add_nodes("a")
    assert site.admit(server, job)["guaranteed"]
    api.create(workload("backup", kind="Job", cpu="100m", labels={"app": "llm"}))
    site.until_bound("backup")
    site.until_refused(pod("later", 8000, namespace="other"))
    api.create_all([server, job])
    assert (site.until_bound("llm"), site.until_bound("train-")) == ("a", "a")


def test_a_later_pod_cannot_take_the_cpu_quota_that_the_yes_counted_on(site, api):
    api.create(quota("cpu", {"requests.cpu": "4"}))
    wait_until(lambda: api.get("ResourceQuota", "cpu")["status"].get("used"), "the quota to be counted")
    app = workload("llm", 1, gpus=1, cpu="3")
    site.reserve(app)
    with pytest.raises(ApiFailure, match="is reserved for an app"):
        api.create(pod("later", cpu="2"))
    api.create(pod("small", cpu="1"))
    api.create(app)
    assert site.until_bound("llm") == "a"


def test_anti_affinity_is_kept_in_both_directions(site, api):
    app = workload("llm", 1, 8000, pod=apart("noisy"))
    site.add_nodes("a")
    api.create(pod("shy", 100, **apart("llm")))
    site.until_bound("shy")
    wait_until(lambda: not site.holders()["a"], "the ledger to show it bound")
    assert site.admit(app)["reason"] == "Unschedulable"
    site.add_nodes("b")
    assert site.admit(app)["guaranteed"]
    api.patch("Node", "a", CORDONED)
    assert "reserved for a pod" in site.until_refused(pod("noisy", 100, labels={"app": "noisy"}))
    api.create(app)
    assert site.until_bound("llm") == "b"


@pytest.mark.slow
def test_a_pod_of_higher_priority_is_not_locked_out_by_a_request_that_is_edited(site, api):
    api.create(HIGH)
    site.add_nodes("a")
    assert site.admit(LLM)["guaranteed"]
    site.until_refused(pod("urgent", gpus=1, priorityClassName="high", namespace="other"))
    edits = iter(range(1, 100_000))

    def placed():
        site.admit(workload("llm", 1, gpus=1, cpu=f"{next(edits)}m"))
        return api.get("Pod", "urgent", "other")["spec"].get("nodeName")

    wait_until(placed, "the urgent pod to be bound", 90)
    site.until_state("ReservationLost")


@pytest.mark.slow
def test_a_preemptor_does_not_wait_for_a_pod_that_is_stuck_in_terminating(site, api, plugin):
    api.create(HIGH)
    site.add_nodes("a", "b")
    stuck = pod("stuck", CARD, nodeSelector={"kubernetes.io/hostname": "a"})
    stuck["metadata"]["finalizers"] = ["example.com/never"]
    api.create_all([stuck, pod("victim", CARD, nodeSelector={"kubernetes.io/hostname": "b"})])
    wait_until(lambda: len(plugin.started) == 2, "both pods to start")
    api.delete("Pod", "stuck", grace=1)
    api.create(pod("urgent", 8000, priorityClassName="high"))
    wait_until(lambda: api.get("Pod", "urgent")["spec"].get("nodeName") == "b", "the next node", 90)

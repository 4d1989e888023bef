"""Retries, preemption and explain, under a real kube-scheduler that would otherwise wait five minutes."""

import pytest

from extender.scheduling.steering import RETRIED
from tests.e2e.api import ApiFailure
from tests.e2e.builders import GPU, node, placed_pod, pod, running_status
from tests.e2e.processes import wait_until
from tests.e2e.stack import Stack

CARD, OTHER_CARD = "GPU-n1-0", "GPU-n1-1"
URGENT = {"priorityClassName": "urgent"}
EVICTIONS = r"POST .*/eviction"


@pytest.fixture(scope="module")
def running(_shared_control_plane, tmp_path_factory):
    folder = tmp_path_factory.mktemp("waiting")
    with Stack(_shared_control_plane, folder, "preemption: {enabled: true}", proxied=True) as stack:
        stack.start_scheduler()
        yield stack


@pytest.fixture
def stack(running, api):
    api.create({"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000})
    api.create({"kind": "PriorityClass", "metadata": {"name": "middling"}, "value": 10})
    wait_until(lambda: accepts(api, pod("probe", priorityClassName="middling")), "the priority classes")
    yield running
    running.proxy.heal()


def accepts(api, manifest):
    try:
        return api.request("POST", "/api/v1/namespaces/default/pods", manifest, dryRun="All")
    except ApiFailure:
        return False


def run(stack, *objects):
    """Create them, and mark the pods among them as running."""
    for each in stack.add(*objects):
        if each["kind"] == "Pod":
            stack.api.patch(
                "Pod", each["metadata"]["name"], {"status": running_status(each)}, subresource="status"
            )
    stack.catch_up()


def until_tried(stack):
    """Wait until kube-scheduler has made every retry that was due. The first witness may jump the queue.

    No waiting pod may ask for a share, or a node that came lately would have them all tried again later.
    """
    for name in ("witness-1", "witness-2"):
        stack.api.create(pod(name, gpus=100))
        stack.until_refused(name)


def terminating(api):
    return sorted(
        each["metadata"]["name"] for each in api.list("Pod") if "deletionTimestamp" in each["metadata"]
    )


def events(api, reason):
    found = api.list("Event", fieldSelector=f"reason={reason},source=fastfit")
    return sorted(each["involvedObject"]["name"] for each in found)


def test_a_retry_that_beats_the_release_is_followed_by_another(stack, api):
    """kube-scheduler sees a terminating pod go, and tries again, while fastfit's watch is behind."""
    run(stack, node("n1", [16000]), placed_pod("a", "n1", CARD, 16000))
    api.delete("Pod", "a", grace=600)
    api.create(pod("b", gpus=1))
    assert "CardInsufficientMemory" in stack.until_refused("b")
    stack.catch_up()
    stack.proxy.hang_watches("/pods", times=0)
    api.delete("Pod", "a")
    until_tried(stack)
    assert stack.node_of("b") == ""
    stack.proxy.cut_connections()
    assert stack.until_bound("b") == "n1"
    assert RETRIED in api.get("Pod", "b")["metadata"]["annotations"]


def test_a_card_that_appears_ends_the_wait(stack, api):
    run(stack, node("n1", [16000]), placed_pod("a", "n1", CARD, 16000))
    api.create(pod("b", 16000))
    stack.until_refused("b")
    api.patch("Node", "n1", {"metadata": node("n1", [16000, 16000])["metadata"]})
    assert stack.until_bound("b") == "n1"


def test_a_hold_that_ends_unseen_by_kube_scheduler_wakes_a_pod(stack, api):
    _, elsewhere = stack.add(node("n1", [16000]), pod("elsewhere", 16000, schedulerName="nobody"))
    assert stack.ask("place", elsewhere, "n1")["NodeNames"] == ["n1"]
    api.create(pod("b", gpus=1))
    stack.until_refused("b")
    until_tried(stack)
    assert stack.ask("place", elsewhere, "no-such-node")["NodeNames"] == []
    assert stack.until_bound("b") == "n1"
    assert RETRIED in api.get("Pod", "b")["metadata"]["annotations"]


def test_the_fewest_pods_on_one_card_are_evicted_and_their_room_is_kept_across_a_restart(stack, api):
    crowd = [placed_pod(f"small{n}", "n1", CARD, 4000) for n in range(4)]
    pair = placed_pod("large", "n1", OTHER_CARD, 12000), placed_pod("tiny", "n1", OTHER_CARD, 4000)
    run(stack, node("n1", [16000, 16000]), *crowd, *pair)
    before = stack.proxy.count(EVICTIONS)
    api.create(pod("urgent", 10000, **URGENT))
    wait_until(lambda: events(api, "Preempting") == ["urgent"], "the preemption")
    assert terminating(api) == events(api, "Preempted") == ["large"]
    api.create(pod("replacement", 12000))
    stack.until_refused("replacement")

    stack.fastfit.restart()
    wait_until(lambda: stack.held() == ["default/urgent"], "the room to be held again")
    api.delete("Pod", "large")
    assert stack.until_bound("urgent") == "n1"
    assert stack.used()[OTHER_CARD] == 14000
    assert (stack.node_of("replacement"), terminating(api)) == ("", [])
    # One dry run and one eviction.
    assert stack.proxy.count(EVICTIONS) - before == 2


def test_a_budget_and_a_node_that_only_kube_scheduler_refuses_send_preemption_elsewhere(stack, api, plugin):
    guarded = {"selector": {"matchLabels": {"app": "db"}}, "minAvailable": 1}
    api.create({"kind": "PodDisruptionBudget", "metadata": {"name": "db"}, "spec": guarded})
    shunned = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "urgent"}}}
    hermit = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [shunned]}}
    run(
        stack,
        *(node(name, [16000]) for name in ("n1", "n2", "n3")),
        placed_pod("db", "n1", CARD, 16000, labels={"app": "db"}),
        placed_pod("cheap", "n2", "GPU-n2-0", 16000),
        pod("hermit", nodeName="n2", affinity=hermit, **URGENT),
        placed_pod("dear", "n3", "GPU-n3-0", 16000, priorityClassName="middling"),
    )
    api.create(pod("urgent", 8000, labels={"app": "urgent"}, **URGENT))
    wait_until(lambda: "default/urgent" in plugin.started, "the preemptor to start")
    assert stack.node_of("urgent") == "n3"
    assert [bool(api.get("Pod", name)) for name in ("db", "cheap", "dear")] == [True, True, False]


def test_a_victim_that_cannot_be_evicted_spares_the_others(stack, api):
    halves = [placed_pod(name, "n1", CARD, 8000) for name in ("a", "b")]
    whole = placed_pod("dear", "n1", OTHER_CARD, 16000, priorityClassName="middling")
    run(stack, node("n1", [16000, 16000]), *halves, whole)
    stack.proxy.fail(r"POST .*/pods/b/eviction", 403, times=100)
    api.create(pod("urgent", 16000, **URGENT))
    wait_until(lambda: events(api, "Preempting") == ["urgent"], "the preemption")
    assert terminating(api) == ["dear"]


def test_a_node_that_is_short_of_both_cpu_and_gpu_memory_is_cleared_of_both(stack, api, plugin):
    residents = (
        pod("cpu", cpu="4", nodeName="n1"),
        placed_pod("gpu", "n1", CARD, 16000),
        pod("idle", nodeName="n1"),
    )
    run(stack, node("n1", [16000], cpu="4"), *residents)
    api.create(pod("urgent", 8000, cpu="2", **URGENT))
    wait_until(lambda: "default/urgent" in plugin.started, "the preemptor to start")
    assert [bool(api.get("Pod", name)) for name in ("cpu", "gpu", "idle")] == [False, False, True]


def test_a_node_that_is_proposed_with_no_victims_is_declined_and_then_cleared_by_fastfit(stack, api):
    """A newer kube-scheduler asks so when only the extender refused the node."""
    run(stack, node("n1", [16000]), placed_pod("a", "n1", CARD, 16000))
    api.create(pod("urgent", 8000, schedulerName="newer", **URGENT))
    refused = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    urgent = api.patch("Pod", "urgent", {"status": refused}, subresource="status")
    proposal = {"Pod": urgent, "NodeNameToMetaVictims": {"n1": {"Pods": [], "NumPDBViolations": 0}}}
    assert stack.fastfit.http.post("/preempt", json=proposal).json() == {"NodeNameToMetaVictims": {}}
    wait_until(lambda: terminating(api) == ["a"], "the eviction")


def test_explain_reads_a_pod_as_the_api_server_stores_it(stack, api):
    run(stack, node("n1", [16000]), placed_pod("a", "n1", CARD, 10000))
    api.create(pod("b", 8000))
    stack.until_refused("b")
    answer = stack.fastfit.http.post("/v1/pods/explain", json={"pod": api.get("Pod", "b")}).json()
    assert answer["message"].endswith(f"the most free is 6000 on n1/{CARD}, held by default/a")
    assert answer["smallestChange"]["message"] == f"set {GPU}mem to 6000"
    api.create(pod("c", 6000))
    assert stack.until_bound("c") == "n1"

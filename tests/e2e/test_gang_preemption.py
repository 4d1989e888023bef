"""Gangs as preemptors and as victims, under a real kube-scheduler with the shipped configuration."""

import pytest

from tests.e2e.api import ApiFailure
from tests.e2e.builders import GPU, node, placed_pod, pod
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.processes import wait_until
from tests.e2e.stack import refusal
from tests.e2e.test_gangs import bound, held
from tests.queue.gang_support import CARD, members, nodes

URGENT = {"priorityClassName": "urgent"}


@pytest.fixture
def fastfit(api, start):
    def has_the_class():
        try:
            return api.request("POST", "/api/v1/namespaces/default/pods", pod("x", **URGENT), dryRun="All")
        except ApiFailure:
            return None

    api.create({"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000})
    wait_until(has_the_class, "the priority class")
    server = start.fastfit("preemption: {enabled: true, evictGangs: true}")
    start.scheduler(start.scheduler_config(server.url))
    return server


def terminating(api):
    return sorted(
        each["metadata"]["name"] for each in api.list("Pod") if "deletionTimestamp" in each["metadata"]
    )


def until_refused(api, names):
    wait_until(lambda: all(refusal(api.get("Pod", name)) for name in names), "the pods to be refused")


def test_on_counted_nodes_victims_go_only_for_a_gang_that_then_fits(api, fastfit):
    """As in Volcano's issue 4925, where victims died for a job that could not start."""
    api.create_all(node(f"n{at}", allocatable={GPU: "8"}) for at in range(3))
    api.create_all([*members("old", 2, gpus=8), pod("lone", gpus=8)])
    wait_until(lambda: len(bound(api)) == 3, "the cluster to fill")
    api.create_all(members("huge", 4, gpus=8, **URGENT))
    until_refused(api, [f"huge-{index}" for index in range(4)])
    # The gang that comes later is served later, so its evictions show that the first had none.
    api.create_all(members("new", 2, gpus=8, **URGENT))
    wait_until(lambda: len(terminating(api)) >= 2, "the evictions")
    assert terminating(api) == ["old-0", "old-1"]
    api.create(pod("stranger", gpus=8))
    for name in ("old-0", "old-1"):
        api.delete("Pod", name)
    wait_until(lambda: bound(api) == ["lone", "new-0", "new-1"], "the gang to start")
    assert terminating(api) == []


def test_a_node_that_only_kube_scheduler_refuses_is_spared_and_a_restart_evicts_no_more(
    api, control_plane, fastfit
):
    shunned = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "cache"}}}
    beside = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [shunned]}}
    caches = [pod(f"cache-{at}", nodeName=f"n{at}", labels={"app": "cache"}) for at in (2, 3)]
    residents = [placed_pod(f"on-{at}", f"n{at}", f"GPU-n{at}-0", CARD) for at in range(4)]
    api.create_all([*nodes(4), *caches, *residents])
    api.create_all(members("g", 2, gpus=1, affinity=beside, **URGENT))
    wait_until(lambda: len(terminating(api)) >= 2, "the evictions")
    assert terminating(api) == ["on-2", "on-3"]
    fastfit.restart()
    wait_until(lambda: held(fastfit) == ["default/g"] * 2, "the room to be held again")
    for name in ("on-2", "on-3"):
        api.delete("Pod", name)
    with DevicePlugin(control_plane):
        wait_until(lambda: {"g-0", "g-1"} <= set(bound(api)), "the gang to start")
    assert terminating(api) == []


def test_members_that_kube_scheduler_refused_before_a_restart_are_tried_again(api, fastfit):
    api.create_all(node(f"n{at}", allocatable={GPU: "8"}) for at in range(2))
    api.create_all(pod(f"on-{at}", gpus=8, nodeName=f"n{at}") for at in range(2))
    guard = {"selector": {}, "minAvailable": 2}
    api.create({"kind": "PodDisruptionBudget", "metadata": {"name": "all"}, "spec": guard})
    fastfit.restart()
    api.create_all(members("g", 2, gpus=8, **URGENT))
    until_refused(api, ["g-0", "g-1"])
    fastfit.kill()
    assert terminating(api) == []
    api.delete("PodDisruptionBudget", "all")
    fastfit.restart()
    wait_until(lambda: terminating(api) == ["on-0", "on-1"], "the evictions")

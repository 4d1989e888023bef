"""Gangs on a real control plane, with the shipped configuration of kube-scheduler."""

import pytest

from extender.model.membership import SIZE
from tests.apps.support import workload
from tests.e2e import builders
from tests.e2e.processes import wait_until
from tests.e2e.stack import refusal
from tests.queue.gang_support import CARD, members, nodes


@pytest.fixture
def fastfit(start, control_plane, plugin):
    server = start.fastfit()
    start.scheduler(start.scheduler_config(server.url))
    return server


def job(name, size):
    made = workload(name, size, kind="Job", gpus=1, pod={"schedulerName": "fastfit"})
    made["spec"]["template"]["metadata"]["annotations"] = {SIZE: str(size)}
    return made


def bound(api):
    return sorted(pod["metadata"]["name"] for pod in api.list("Pod") if pod["spec"].get("nodeName"))


def held(fastfit):
    views = fastfit.http.get("/v1/nodes").json()["nodes"]
    return [pod for node in views for card in node["cards"] for pod in card["heldBy"]]


def test_of_two_jobs_one_runs_and_the_other_waits_whole(api, start, fastfit):
    start.controller_manager("job")
    api.create_all([*nodes(11), job("a", 8), job("b", 8)])

    def settled():
        refused = [pod for pod in api.list("Pod") if "GangDoesNotFit" in refusal(pod)]
        return len(bound(api)) == 8 and refused

    (waiting,) = {pod["metadata"]["name"][0] for pod in wait_until(settled, "one Job to run")}
    assert waiting not in {name[0] for name in bound(api)}
    api.create_all(nodes(5, prefix="more"))
    wait_until(lambda: len(bound(api)) == 16, "the other Job to run")


def test_a_member_that_kube_scheduler_refuses_leaves_no_half_gang(api, fastfit):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]
    api.create_all(nodes(3))
    api.create_all([*members("a", 2, size=3), *members("a", 1, size=3, first=2, gpus=1, volumes=volumes)])
    wait_until(lambda: len(held(fastfit)) == 3, "room to be reserved")
    api.create_all([builders.pod(f"stranger-{index}", CARD) for index in range(3)])
    wait_until(lambda: len(bound(api)) == 3, "the room to be given up")
    assert bound(api) == ["stranger-0", "stranger-1", "stranger-2"]


def test_a_replaced_member_gets_its_place_back(api, fastfit):
    api.create_all([*nodes(2), *members("a", 2)])
    wait_until(lambda: bound(api) == ["a-0", "a-1"], "the gang to start")
    api.create(builders.pod("stranger", CARD))
    wait_until(lambda: refusal(api.get("Pod", "stranger")), "the stranger to be refused")
    api.delete("Pod", "a-1")
    wait_until(lambda: held(fastfit) == ["default/a"], "its place to be kept")
    api.create_all(members("a", 1, size=2, first=2))
    wait_until(lambda: bound(api) == ["a-0", "a-2"], "the replacement to be bound")

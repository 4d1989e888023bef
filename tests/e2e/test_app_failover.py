"""Reservations when the Lease changes hands."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.apps.support import nodes_of, workload
from tests.e2e.builders import node, pod
from tests.e2e.processes import ROOT, wait_until
from tests.e2e.replicas import Replicas, bind, leads, metric, place

CARD = 16_000


@pytest.fixture(autouse=True)
def crd(api):
    api.create(yaml.safe_load((ROOT / "manifests/crds/apps.yaml").read_text()))


def reserve(server, name, replicas=1):
    body = {"name": name, "reserve": True, "manifests": [workload(name, replicas, CARD)]}
    return server.http.post("/v1/apps/admit", json=body).json()


def slots(server):
    return metric(server, "fastfit_holds", kind="reserved")


def test_a_new_leader_that_saw_none_of_it_holds_exactly_the_open_slots(api, start, plugin):
    api.create_all([node(name, [CARD]) for name in "ab"])
    first, second = (api.create(pod(name, CARD, labels={"app": "llm"})) for name in ("llm-1", "llm-2"))
    rival = api.create(pod("rival", 1000))
    leader, follower = Replicas(api, start, lease_seconds=600).roles()
    follower.proxy.hang_watches("/apps")
    answer = reserve(follower, "llm", 2)
    assert nodes_of(answer) == ["a", "b"]
    assert bind(follower, first, "a") == ""
    wait_until(lambda: plugin.started, "the first pod to start")
    assert (slots(leader), slots(follower)) == (1, 0)

    leader.send_signal(signal.SIGTERM)
    assert leader.wait() == 0
    wait_until(lambda: leads(follower), "the follower to lead")
    assert slots(follower) == 1
    assert not place(follower, rival, "a", "b")["NodeNames"]
    assert reserve(follower, "other")["code"] == 400
    again = reserve(follower, "llm", 2)
    assert (nodes_of(again), again["reservedUntil"]) == (["a", "b"], answer["reservedUntil"])
    assert place(follower, second, "a", "b")["NodeNames"] == ["b"]
    assert bind(follower, second, "b") == ""
    wait_until(lambda: "reservation" not in api.get("App", "llm")["spec"], "the reservation to be spent")
    assert slots(follower) == 0


def test_the_late_write_of_a_paused_leader_does_not_promise_a_card_twice(api, start):
    api.create(node("a", [CARD]))
    arrival = api.create(pod("winner-1", CARD, labels={"app": "winner"}))
    leader, follower = Replicas(api, start, lease_seconds=4).roles()
    late = leader.proxy.hold("POST .*/apps")
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(reserve, leader, "late")
        wait_until(lambda: late.hits, "the App to be on its way")
        leader.send_signal(signal.SIGSTOP)
        try:
            wait_until(lambda: leads(follower), "the follower to lead")
            assert reserve(follower, "winner")["admitted"]
            late.release()
            assert wait_until(lambda: late.replies, "the late App to arrive") == [201]
        finally:
            leader.send_signal(signal.SIGCONT)
        assert in_flight.result()["code"] == 503
    wait_until(
        lambda: "reservation" not in api.get("App", "late")["spec"], "the late reservation to be ended"
    )
    wait_until(lambda: slots(leader) == slots(follower) == 1, "both replicas to hold one slot")
    assert reserve(follower, "late")["code"] == 400
    assert bind(follower, arrival, "a") == ""

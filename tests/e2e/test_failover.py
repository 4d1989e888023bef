"""Two replicas, one Lease."""

import signal
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.chart.helm import CHART
from tests.e2e.builders import LOCK, node, pod
from tests.e2e.processes import wait_until
from tests.e2e.replicas import LEASE, Replicas, bind, leads, metric, place

BINDING = "POST .*/binding"


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as threads:
        yield threads


def test_a_follower_forwards_and_takes_over_from_a_leader_that_drains(api, start, plugin, pool):
    api.create(node("n", [16384]))
    first, second, third = (api.create(pod(name, 7000)) for name in "abc")
    # No lease runs out in this test, so only a handover can make the follower lead.
    leader, follower = Replicas(api, start, lease_seconds=600).roles()

    assert place(follower, first, "n")["NodeNames"] == ["n"]
    assert [metric(each, "fastfit_holds", kind="provisional") for each in (leader, follower)] == [1, 0]
    assert bind(follower, first, "n") == ""
    assert (leader.proxy.count(BINDING), follower.proxy.count(BINDING)) == (1, 0)
    assert "fastfit_card_" not in follower.http.get("/metrics").text

    with follower.https() as stranger:
        assert stranger.get("/v1/nodes").status_code == 401
    with follower.https(start.token_for("tenant")) as tenant:
        (card,) = tenant.get("/v1/nodes").json()["nodes"][0]["cards"]
    assert (card["usedMemoryMiB"], card["pods"]) == (7000, [])
    assert follower.http.get("/v1/nodes").json()["nodes"][0]["cards"][0]["pods"] == ["default/a"]

    held = leader.proxy.hold(BINDING)
    in_flight = pool.submit(bind, follower, second, "n")
    wait_until(lambda: held.hits, "the Binding to be on its way")
    leader.send_signal(signal.SIGTERM)
    wait_until(lambda: not leader.ready(), "the leader to drain")
    held.release()
    assert (in_flight.result(), leader.wait()) == ("", 0)
    wait_until(lambda: leads(follower), "the follower to lead")
    assert "does not fit" in bind(follower, third, "n")


def test_a_paused_leader_is_replaced_and_its_late_binding_is_shut_out(api, start, pool):
    api.create(node("n", [16384]))
    first, second = (api.create(pod(name, 10000)) for name in "ab")
    waiting = api.create(pod("c", 1000))
    replicas = Replicas(api, start, lease_seconds=4)
    leader, follower = replicas.roles()
    assert place(leader, waiting, "n")["NodeNames"] == ["n"]
    late = leader.proxy.hold(BINDING)
    in_flight = pool.submit(bind, leader, first, "n")
    wait_until(lambda: late.hits, "the Binding to be on its way")
    assert api.get("Node", "n")["metadata"]["annotations"][LOCK].endswith(",default,a")

    leader.send_signal(signal.SIGSTOP)
    try:
        # This call goes to the paused leader, and must not wait for it for ever.
        assert "leader" in place(follower, second, "n")["Error"]
        wait_until(lambda: leads(follower), "the follower to lead")
        assert bind(follower, second, "n") == ""
        late.release()
        assert wait_until(lambda: late.replies, "the late Binding to arrive") == [409]
    finally:
        leader.send_signal(signal.SIGCONT)
    assert in_flight.result() != ""
    assert replicas.roles() == (follower, leader)
    assert metric(leader, "fastfit_holds", kind="provisional") == 0
    assert [each["metadata"]["name"] for each in api.list("Pod", fieldSelector="spec.nodeName=n")] == ["b"]


def test_a_new_leader_with_a_hung_watch_catches_up_before_it_grants(api, start, plugin):
    api.create(node("n", [16384]))
    first, second = (api.create(pod(name, 10000)) for name in "ab")
    leader, follower = Replicas(api, start, lease_seconds=600).roles()
    follower.proxy.hang_watches("/pods|/nodes")
    assert bind(leader, first, "n") == ""
    wait_until(lambda: plugin.started, "the lock to be given back")
    assert leader.stop() == 0
    wait_until(lambda: leads(follower), "the follower to lead")
    assert "does not fit" in bind(follower, second, "n")
    assert metric(follower, "fastfit_drift_total", kind="Pod") == 1


@pytest.mark.slow
def test_a_replica_that_starts_as_the_lease_is_deleted_waits_for_the_old_leader(api, start):
    api.create(node("n", [16384]))
    waiting = api.create(pod("a", 1000))
    # The leader's next renewal is over a minute away, so it goes on granting.
    leader, follower = Replicas(api, start, lease_seconds=600).roles()
    follower.kill()
    api.delete("Lease", LEASE)
    looks = follower.proxy.count("GET .*/leases/")
    follower.restart()
    wait_until(lambda: leads(follower) or follower.proxy.count("GET .*/leases/") > looks + 2, "three looks")
    assert (leads(leader), leads(follower)) == (True, False)
    assert "not the leader" in place(follower, waiting, "n")["Error"]


def test_a_follower_asks_the_leader_about_a_new_pod_but_does_not_depend_on_it(api, start):
    api.create(yaml.safe_load((CHART / "crds/apps.yaml").read_text()))
    api.create(node("n", [16384]))
    leader, follower = Replicas(api, start, lease_seconds=600).roles()
    plain = pod("web", cpu="1", schedulerName="default-scheduler")
    plain["metadata"]["labels"] = {"app.kubernetes.io/instance": "web"}

    def routed(ours=plain):
        review = {"uid": "1", "namespace": "default", "kind": {"kind": "Pod"}, "object": ours}
        with follower.https() as api_server:
            answer = api_server.post("/webhooks/pods", json={"request": review}).raise_for_status()
        return b"schedulerName" in b64decode(answer.json()["response"].get("patch", ""))

    assert not routed()
    follower.proxy.hang_watches("/apps")
    app = {"name": "web", "reserve": True, "requirement": {"cpu": "1"}}
    leader.http.post("/v1/apps/admit", json=app).raise_for_status()
    assert routed()

    gpu = pod("gpu", 1000, schedulerName="default-scheduler")
    leader.send_signal(signal.SIGSTOP)
    assert routed(gpu)
    leader.send_signal(signal.SIGKILL)
    leader.wait()
    assert routed(gpu)


@pytest.mark.slow
def test_a_leader_whose_ledger_is_stale_turns_red_and_makes_way(api, start):
    api.create(node("n", [16384]))
    waiting = api.create(pod("a", 1000))
    replicas = Replicas(api, start, lease_seconds=6)
    leader, follower = replicas.roles()
    leader.proxy.hang_watches("/pods")
    wait_until(lambda: not leader.ready(), "the ledger to count as stale")
    assert "cannot follow pods" in leader.http.get("/readyz").text and not leads(leader)
    wait_until(lambda: leads(follower), "the follower to lead")
    leader.proxy.heal()
    wait_until(leader.ready, "the watch to recover")
    assert replicas.roles() == (follower, leader)
    assert bind(leader, waiting, "n") == ""

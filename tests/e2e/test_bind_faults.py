"""Binds against an API server that fails: nothing leaks, nothing is promised twice, no success is false."""

import math

import pytest

from extender.scheduling.bind.fence import FENCE
from tests.e2e.builders import ALLOCATED, BIND_PHASE, LOCK, namespace, node, placed_pod, pod, quota
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.processes import wait_until
from tests.e2e.stack import Stack

BINDING = "POST .*/binding"
CARD = "GPU-n1-0"


@pytest.fixture(scope="module")
def running(_shared_control_plane, tmp_path_factory):
    with Stack(_shared_control_plane, tmp_path_factory.mktemp("faults"), proxied=True) as stack:
        yield stack


@pytest.fixture
def stack(running, control_plane):
    running.proxy.requests.clear()
    yield running
    running.proxy.heal()
    running.clear()


@pytest.fixture
def deaf(stack):
    """For a test that silences watches, which stay silent until they are cut."""
    yield
    stack.proxy.heal()
    stack.proxy.cut_connections()


@pytest.fixture
def rivals(stack):
    """Two pods, and a card with room for one of them."""
    return stack.add(node("n1", [16384]), pod("a", 10240), pod("b", 10240))[1:]


def assert_nothing_is_left(stack):
    assert (stack.used(), stack.lock_owner("n1")) == ({}, "")


def test_a_bind_costs_three_writes_and_a_pod_without_cards_one(stack, rivals):
    (plain,) = stack.add(pod("plain", cpu="1"))
    for each in (rivals[0], plain):
        assert stack.ask("place", each, "n1")["NodeNames"] == ["n1"]
        assert stack.bind(each, "n1") == ""
    calls = [line for line in stack.proxy.requests if "/pods/" in line or "/nodes/" in line]
    assert calls == [
        "PATCH /api/v1/namespaces/default/pods/a",
        "PATCH /api/v1/nodes/n1",
        "POST /api/v1/namespaces/default/pods/a/binding",
        "POST /api/v1/namespaces/default/pods/plain/binding",
    ]


def test_a_binding_whose_reply_is_lost_is_a_success_and_keeps_its_card(stack, rivals):
    a, b = rivals
    lost = stack.proxy.drop_reply(BINDING)
    assert stack.bind(a, "n1") == ""
    assert (lost.hits, stack.node_of("a"), stack.lock_owner("n1")) == (1, "n1", "a")
    assert "CardInsufficientMemory" in stack.bind(b, "n1")
    assert stack.used() == {CARD: 10240}


@pytest.mark.parametrize("status", [403, 404, 409, 422, 500, 503])
@pytest.mark.parametrize("call", [BINDING, "PATCH .*/pods/a"])
def test_a_refused_write_frees_the_card_and_the_lock(stack, rivals, call, status):
    a, b = rivals
    stack.proxy.fail(call, status)
    assert "injected fault" in stack.bind(a, "n1")
    assert stack.node_of("a") == ""
    assert_nothing_is_left(stack)
    assert stack.bind(b, "n1") == ""


def test_a_rejected_binding_frees_its_quota(stack):
    """HAMi 2308."""
    pods = [pod(name, 4096, namespace="team") for name in "ab"]
    limit = quota("gpu", {"limits.nvidia.com/gpumem": "4096"}, "team")
    *_, a, b = stack.add(node("n1", [16384]), namespace("team"), limit, *pods)
    stack.ask("place", a, "n1")
    wait_until(lambda: "ResourceQuotaNotFit" in stack.why_not(b, "n1"), "the hold to use up the quota")
    stack.proxy.fail(BINDING, 403)
    assert stack.bind(a, "n1")
    assert stack.bind(b, "n1") == ""


@pytest.mark.parametrize("fault", ["fail", "drop_reply"])
def test_a_lock_that_may_or_may_not_be_written_is_not_left_behind(stack, rivals, fault):
    getattr(stack.proxy, fault)("PATCH .*/nodes/n1", *([500] if fault == "fail" else []))
    assert stack.bind(rivals[0], "n1")
    assert_nothing_is_left(stack)


def test_an_unknown_outcome_keeps_the_card_until_it_is_known(stack, rivals):
    a, b = rivals
    stack.proxy.fail(BINDING, 504)
    fencing = stack.proxy.hold("GET .*/pods/a$", times=math.inf)
    stack.ask("filter", a, "n1")
    binding = stack.start_bind(a, "n1")
    wait_until(lambda: fencing.hits, "the read that follows the Binding")
    refused = stack.proxy.fail("PATCH .*/pods/a", 500, times=math.inf)
    fencing.release()
    assert binding.result()
    assert "CardInsufficientMemory" in stack.bind(b, "n1")
    refused.release()
    wait_until(lambda: not stack.used() and not stack.lock_owner("n1"), "the bind to be settled")
    assert stack.bind(b, "n1") == ""


def test_a_binding_that_outlives_its_process_cannot_land_on_a_card_given_away(stack, rivals):
    a, b = rivals
    late = stack.proxy.hold(BINDING)
    cut_off = stack.start_bind(a, "n1")
    wait_until(lambda: late.hits, "the Binding to be on its way")
    stack.fastfit.restart()
    assert cut_off.exception()
    wait_until(lambda: not stack.bind(b, "n1"), "the new process to give the card away")
    late.release()
    wait_until(lambda: late.replies, "the late Binding to reach the API server")
    assert (late.replies, stack.node_of("a"), stack.used()) == ([409], "", {CARD: 10240})


def test_a_binding_that_lands_while_its_successor_starts_is_counted(stack, rivals, deaf):
    a, b = rivals
    late = stack.proxy.hold(BINDING)
    stack.start_bind(a, "n1")
    wait_until(lambda: late.hits, "the Binding to be on its way")
    stack.fastfit.kill()
    stack.proxy.hang_watches("/pods")
    fencing = stack.proxy.hold("GET .*/pods/a$")
    stack.fastfit.restart(wait=False)
    wait_until(lambda: fencing.hits, "the new process to have listed the pod as unbound")
    assert "not ready" in stack.bind(b, "n1")
    late.release()
    stack.until_bound("a")
    fencing.release()
    wait_until(lambda: "not ready" not in stack.bind(b, "n1"), "the new process to grant")
    assert (stack.node_of("b"), stack.used()) == ("", {CARD: 10240})


def test_a_pod_that_is_written_to_during_its_bind_is_still_bound(stack, rivals):
    slow = stack.proxy.hold(BINDING)
    binding = stack.start_bind(rivals[0], "n1")
    wait_until(lambda: slow.hits, "the Binding to be on its way")
    stack.api.patch("Pod", "a", {"metadata": {"labels": {"edited": "yes"}}})
    slow.release()
    assert (binding.result(), stack.node_of("a"), stack.proxy.count(BINDING)) == ("", "n1", 2)


def test_a_binding_that_another_replica_shut_out_is_not_sent_again(stack, rivals):
    slow = stack.proxy.hold(BINDING)
    binding = stack.start_bind(rivals[0], "n1")
    wait_until(lambda: slow.hits, "the Binding to be on its way")
    stack.api.patch("Pod", "a", {"metadata": {"annotations": {FENCE: "1"}}})
    slow.release()
    assert binding.result()
    assert stack.node_of("a") == ""
    assert_nothing_is_left(stack)


@pytest.mark.parametrize("replaced", [False, True])
def test_a_pod_that_goes_during_its_bind_is_no_success(stack, rivals, replaced):
    slow = stack.proxy.hold(BINDING)
    binding = stack.start_bind(rivals[0], "n1")
    wait_until(lambda: slow.hits, "the Binding to be on its way")
    stack.api.delete("Pod", "a")
    if replaced:
        stack.api.create(pod("a", 16384))
    slow.release()
    assert binding.result()
    assert not replaced or stack.node_of("a") == ""
    assert_nothing_is_left(stack)


def test_a_pod_that_another_binds_first_is_charged_where_it_went(stack, rivals):
    stack.add(node("n2", [16384]))
    slow = stack.proxy.hold(BINDING)
    binding = stack.start_bind(rivals[0], "n1")
    wait_until(lambda: slow.hits, "the Binding to be on its way")
    stack.api.post("Pod", "a", "binding", {"metadata": {"name": "a"}, "target": {"name": "n2"}})
    slow.release()
    assert "already bound to node n2" in binding.result()
    stack.catch_up()
    assert (stack.used(), stack.lock_owner("n1")) == ({"GPU-n2-0": 10240}, "")


def test_repeated_and_concurrent_binds_of_one_pod_bind_it_once(stack, rivals, control_plane):
    """Kubernetes 96579."""
    stack.add(node("n2", [16384]))
    a, targets = rivals[0], ["n1", "n2"] * 4
    errors = list(stack.pool.map(lambda target: stack.bind(a, target), targets))
    winner = stack.node_of("a")
    assert [not error for error in errors] == [target == winner for target in targets]
    with DevicePlugin(control_plane) as plugin:
        wait_until(lambda: plugin.started.count("default/a"), "the pod to start")
    assert stack.bind(a, winner) == ""
    assert (stack.proxy.count(BINDING), stack.used()) == (1, {f"GPU-{winner}-0": 10240})
    assert (stack.lock_owner("n1"), stack.lock_owner("n2")) == ("", "")
    assert stack.api.get("Pod", "a")["metadata"]["annotations"][BIND_PHASE] == "success"


def test_binds_that_outrun_the_watch_do_not_share_a_card(stack, rivals, deaf):
    """Kubernetes 82359."""
    for each in rivals:
        assert stack.why_not(each, "n1") == ""
    stack.proxy.hang_watches("/pods")
    errors = sorted(stack.pool.map(lambda each: stack.bind(each, "n1"), rivals))
    assert errors[0] == ""
    assert "CardInsufficientMemory" in errors[1]
    assert sum(ALLOCATED in each["metadata"].get("annotations", {}) for each in stack.api.list("Pod")) == 1


def test_a_lock_is_not_taken_from_a_new_pod_because_its_namesake_ran(stack, control_plane, deaf):
    with DevicePlugin(control_plane) as plugin:
        stack.add(node("n1", [16384]), placed_pod("a", "n1", CARD, 1024))
        wait_until(lambda: "default/a" in plugin.started, "the first pod of that name to run")
    stack.catch_up()
    stack.proxy.hang_watches("/pods")
    stack.api.delete("Pod", "a")
    a, b = (stack.api.create(pod(name, 1024)) for name in "ab")
    assert stack.bind(a, "n1") == ""
    reads = stack.proxy.count("GET .*/nodes/n1")
    second = stack.start_bind(b, "n1")
    # A waiter reads the node for itself only after it has judged the lock and waited in vain.
    wait_until(
        lambda: stack.proxy.count("GET .*/nodes/n1") > reads or second.done(), "a second look at the lock"
    )
    assert stack.lock_owner("n1") == "a"
    stack.api.patch("Node", "n1", {"metadata": {"annotations": {LOCK: None}}})
    assert second.result() == ""


def test_a_pod_deleted_while_the_watch_is_down_frees_its_cards(stack):
    """HAMi 2923."""
    stack.add(node("n1", [16384]), placed_pod("old", "n1", CARD, 16384))
    stack.proxy.hang_watches("/pods")
    stack.api.delete("Pod", "old")
    assert stack.used() == {CARD: 16384}
    stack.proxy.heal()
    expired = stack.proxy.fail(r"/pods\?.*watch=", 410)
    stack.proxy.cut_connections()
    wait_until(lambda: not stack.used(), "the relist to free the card")
    assert expired.hits

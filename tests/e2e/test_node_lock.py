"""Binds to one node queue behind HAMi's lock, and take over a lock that nobody will release."""

import time

import httpx
import pytest

from extender.devices.lock import write_lock
from tests.e2e.builders import LOCK, container, node, placed_pod, pod, running_status
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.processes import wait_until
from tests.e2e.stack import Stack

CARD = "GPU-n1-0"


@pytest.fixture(scope="module")
def running(_shared_control_plane, tmp_path_factory):
    with Stack(_shared_control_plane, tmp_path_factory.mktemp("lock")) as stack:
        yield stack


@pytest.fixture
def stack(running, control_plane):
    yield running
    running.clear()


def locked_node(owner: str = "owner", age: float = 0) -> dict:
    return node("n1", [16384], annotations={LOCK: write_lock(time.time() - age, "default", owner)})


def waiter_behind_a_live_owner(stack) -> dict:
    return stack.add(placed_pod("owner", "n1", CARD, 1000), locked_node(), pod("waiter", 200))[2]


def test_binds_wait_in_order_and_wake_as_the_plugin_unlocks(stack, control_plane):
    """HAMi 1832: members of a gang bind to one node together."""
    gang = {"scheduling.x-k8s.io/pod-group": "job"}
    _, *pods = stack.add(node("n1", [16384]), *(pod(f"p{size}", size, labels=gang) for size in (1, 2, 3)))
    assert stack.bind(pods[0], "n1") == ""
    waiting = []
    for each in pods[1:]:
        waiting.append(stack.start_bind(each, "n1"))
    assert (stack.lock_owner("n1"), stack.node_of("p2"), stack.node_of("p3")) == ("p1", "", "")
    with DevicePlugin(control_plane) as plugin:
        assert [each.result() for each in waiting] == ["", ""]
        wait_until(lambda: len(plugin.given) == 3 and not stack.lock_owner("n1"), "all three to be served")
    assert {name: given["main"][0].memory for name, given in plugin.given.items()} == {
        f"default/p{size}": size for size in (1, 2, 3)
    }


def test_a_wait_ends_when_the_caller_hangs_up(stack):
    waiter = waiter_behind_a_live_owner(stack)
    with pytest.raises(httpx.ReadTimeout):
        stack.bind(waiter, "n1", timeout=0.3)
    labelled = lambda: stack.api.get("Pod", "waiter")["metadata"].get("labels")  # noqa: E731
    # The bind's own timeout would free the card only after 114 s.
    wait_until(lambda: labelled() and not stack.held(), "the hold to end", timeout=60)
    assert (stack.used(), stack.lock_owner("n1"), stack.node_of("waiter")) == ({CARD: 1000}, "owner", "")


def test_a_wait_ends_when_its_pod_is_deleted(stack):
    binding = stack.start_bind(waiter_behind_a_live_owner(stack), "n1")
    wait_until(lambda: stack.api.get("Pod", "waiter")["metadata"].get("labels"), "the bind to reach the lock")
    stack.api.delete("Pod", "waiter")
    assert "was deleted" in binding.result(timeout=60)
    assert (stack.used(), stack.lock_owner("n1")) == ({CARD: 1000}, "owner")


def test_a_wait_ends_when_its_node_is_deleted(stack):
    binding = stack.start_bind(waiter_behind_a_live_owner(stack), "n1")
    stack.api.delete("Node", "n1")
    assert "not found" in binding.result(timeout=60)
    stack.add(node("n1", [16384]))
    assert (stack.used(), stack.node_of("waiter")) == ({CARD: 1000}, "")


def test_a_card_that_falls_ill_during_the_wait_is_not_given(stack):
    binding = stack.start_bind(waiter_behind_a_live_owner(stack), "n1")
    stack.api.patch("Node", "n1", {"metadata": {"annotations": {"hami.io/device-cordon": CARD, LOCK: None}}})
    assert "CardCordoned" in binding.result()
    assert (stack.used(), stack.lock_owner("n1"), stack.node_of("waiter")) == ({CARD: 1000}, "", "")


def test_room_that_an_outsider_takes_during_the_wait_is_not_given(stack):
    binding = stack.start_bind(waiter_behind_a_live_owner(stack), "n1")
    stack.add(placed_pod("outsider", "n1", CARD, 15300))
    stack.api.patch("Node", "n1", {"metadata": {"annotations": {LOCK: None}}})
    assert "CardInsufficientMemory" in binding.result()
    assert (stack.used(), stack.lock_owner("n1")) == ({CARD: 16300}, "")


@pytest.mark.parametrize("end", ["deleted", "Failed", "Succeeded", "Running"])
def test_a_lock_is_reclaimed_once_its_owner_no_longer_needs_it(stack, end):
    """HAMi 1130: the kubelet rejects the owner before the plugin is ever called."""
    binding = stack.start_bind(waiter_behind_a_live_owner(stack), "n1")
    if end == "deleted":
        stack.api.delete("Pod", "owner")
    else:
        status = running_status(stack.api.get("Pod", "owner")) if end == "Running" else {"phase": end}
        stack.api.patch("Pod", "owner", {"status": status}, subresource="status")
    assert (binding.result(), stack.lock_owner("n1")) == ("", "waiter")


@pytest.mark.parametrize(
    ("lock", "owner"),
    [
        pytest.param(lambda: locked_node(age=301), placed_pod("owner", "n1", CARD, 1), id="expired"),
        pytest.param(locked_node, pod("owner", 1), id="never-bound"),
        pytest.param(locked_node, placed_pod("owner", "n2", "GPU-n2-0", 1), id="bound-elsewhere"),
        pytest.param(lambda: locked_node("nobody"), pod("other"), id="gone"),
        pytest.param(lambda: locked_node("a/b"), pod("other"), id="no-pod's-name"),
        pytest.param(lambda: locked_node("one,too-many"), pod("other"), id="malformed"),
    ],
)
def test_a_stale_lock_is_taken_over(stack, lock, owner):
    *_, waiter = stack.add(lock(), owner, pod("waiter", 200))
    assert (stack.bind(waiter, "n1"), stack.lock_owner("n1")) == ("", "waiter")


def test_a_pod_with_cards_only_in_an_init_container_takes_the_lock(stack):
    _, warm = stack.add(node("n1", [16384]), pod("warm", initContainers=[container("load", 1024)]))
    assert (stack.bind(warm, "n1"), stack.lock_owner("n1")) == ("", "warm")


def test_a_pod_without_cards_does_not_wait(stack):
    waiter_behind_a_live_owner(stack)
    (plain,) = stack.add(pod("plain", cpu="1"))
    assert (stack.bind(plain, "n1"), stack.lock_owner("n1")) == ("", "owner")


@pytest.mark.parametrize(("locked", "free"), [("n1", "n2"), ("n2", "n1")])
def test_among_equal_nodes_an_unlocked_one_is_chosen(stack, locked, free):
    lock = {LOCK: write_lock(time.time(), "default", "owner")}
    stack.add(pod("owner", nodeName=locked), pod("twin", nodeName=free))
    *_, new = stack.add(node(locked, [16384], annotations=lock), node(free, [16384]), pod("new", 1024))
    assert stack.ask("place", new, "n1", "n2")["NodeNames"] == [free]


def test_a_node_whose_lock_is_stuck_is_passed_over_while_another_fits(stack):
    """The fuller node would win, and the pod's own preference would lead there too."""
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1"]}]}
    wish = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
    *_, small, fond, large, plain = stack.add(
        placed_pod("owner", "n1", CARD, 1000),
        locked_node(age=31),
        node("n2", [8192]),
        pod("small", 200, annotations={"hami.io/node-scheduler-policy": "binpack"}),
        pod("fond", 200, affinity={"nodeAffinity": wish}),
        pod("large", 10000),
        pod("plain", cpu="1"),
    )
    placed = [stack.ask("place", each, "n1", "n2")["NodeNames"] for each in (small, fond, large, plain)]
    assert placed == [["n2"], ["n2"], ["n1"], ["n1", "n2"]]
    stack.api.patch("Node", "n1", {"metadata": {"annotations": {LOCK: None}}})
    stack.catch_up()
    assert stack.ask("place", small, "n1", "n2")["NodeNames"] == ["n1"]


def test_as_a_lock_becomes_stuck_only_the_pods_that_fit_elsewhere_stop_waiting(stack):
    *_, small, large = stack.add(
        placed_pod("owner", "n1", CARD, 1000),
        locked_node(),
        node("n2", [8192]),
        pod("small", 200),
        pod("large", 10000),
    )
    leaving, staying = stack.start_bind(small, "n1"), stack.start_bind(large, "n1")
    wait_until(lambda: stack.api.get("Pod", "small")["metadata"].get("labels"), "the bind to reach the lock")
    stack.api.patch("Node", "n1", {"metadata": locked_node(age=29)["metadata"]})
    assert "stayed locked" in leaving.result(timeout=60)
    status = running_status(stack.api.get("Pod", "owner"))
    stack.api.patch("Pod", "owner", {"status": status}, subresource="status")
    assert staying.result() == ""


def test_a_queue_that_moves_but_outlasts_the_timeout_does_not_blame_the_plugin(control_plane, tmp_path):
    with Stack(control_plane, tmp_path, "scheduling: {bindTimeoutSeconds: 8}") as stack:
        _, first, second, third = stack.add(node("n1", [16384]), *(pod(name, 200) for name in "abc"))
        assert stack.bind(first, "n1") == ""
        binds = [stack.start_bind(each, "n1") for each in (second, third)]
        wait_until(lambda: stack.api.get("Pod", "c")["metadata"].get("labels"), "the binds to reach the lock")
        stack.api.patch("Pod", "a", {"status": running_status(first)}, subresource="status")
        served, error = sorted(each.result() for each in binds)
        assert (served, "one at a time" in error) == ("", True)
        assert 'fastfit_binds_total{reason="NodeBusy"} 1.0' in stack.fastfit.http.get("/metrics").text


def test_a_wait_ends_with_a_reason_before_the_schedulers_timeout(control_plane, tmp_path):
    with Stack(control_plane, tmp_path, "scheduling: {bindTimeoutSeconds: 2}") as stack:
        assert "is its device plugin running?" in stack.bind(waiter_behind_a_live_owner(stack), "n1")
        assert (stack.used(), stack.lock_owner("n1"), stack.node_of("waiter")) == ({CARD: 1000}, "owner", "")

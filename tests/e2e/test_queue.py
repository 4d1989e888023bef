"""The queue on a real control plane, with the shipped configuration of kube-scheduler."""

import pytest

from tests.e2e.processes import wait_until
from tests.e2e.stack import Stack, refusal
from tests.queue.gang_support import nodes
from tests.queue.line_support import VOLUMES, job


@pytest.fixture
def stack(control_plane, tmp_path, plugin):
    with Stack(control_plane, tmp_path, "queue: {patienceSeconds: 1}") as stack:
        stack.start_scheduler()
        yield stack


def reasons(stack):
    return {each["name"]: each["reason"] for each in stack.fastfit.http.get("/v1/queue").json()["waiting"]}


@pytest.mark.parametrize("runtime", ["1h", None])
def test_later_small_jobs_stop_passing_a_large_one(api, stack, runtime):
    """Volcano's issue 3095."""
    stack.add(*nodes(1, 2), job("s0", 1, runtime), job("s1", 1, runtime))
    for name in ("s0", "s1"):
        stack.until_bound(name)
    stack.add(job("large", 2))
    stack.until_refused("large")
    api.delete("Pod", "s0")
    wait_until(lambda: reasons(stack) == {"large": "RoomKept"}, "room to be kept")
    stack.add(job("later", 1, runtime))
    wait_until(
        lambda: "RoomKeptForOther" in refusal(api.get("Pod", "later")), "the small pod to be held back"
    )
    api.delete("Pod", "s1")
    stack.until_bound("large")
    assert not stack.node_of("later")
    api.delete("Pod", "large")
    stack.until_bound("later")


def test_a_pod_without_its_volume_does_not_block_the_line(api, stack):
    stack.add(*nodes(1, 2), job("running", 1, "1h"))
    stack.until_bound("running")
    stack.add(job("stuck", 2, volumes=VOLUMES))
    wait_until(lambda: reasons(stack) == {"stuck": "RefusedByScheduler"}, "the pod to be passed over")
    stack.add(job("small"))
    stack.until_bound("small")

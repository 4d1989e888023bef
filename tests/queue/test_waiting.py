from extender.cluster.interface import ApiError
from extender.scheduling.scheduler import PROVISIONAL_SECONDS
from tests.e2e.builders import node, placed_pod, pod, quota
from tests.queue.support import TURNED_AWAY, World


def full(name="n1"):
    return node(name, [16000]), placed_pod(f"on-{name}", name, f"GPU-{name}-0", 16000)


def started(*objects):
    world = World(*objects)
    assert world.retry() == []
    return world


def test_a_pod_is_woken_once_room_appears_and_not_before():
    world = started(*full())
    world.turn_away(pod("p", 8000))
    assert world.retry(60) == []
    world.drop("on-n1")
    assert world.retry() == ["p"]
    assert world.place("p") == ["n1"]
    assert world.core.registry.get_sample_value("fastfit_waiting_pods") == 0
    assert world.core.registry.get_sample_value("fastfit_retries_total") == 1


def test_a_hold_that_merely_expires_wakes_a_pod():
    world = started(node("n1", [16000]), pod("first", 16000))
    assert world.place("first") == ["n1"]
    world.turn_away(pod("p", 8000))
    assert world.retry(PROVISIONAL_SECONDS - 1) == []
    assert world.retry(2) == ["p"]


def test_room_that_is_too_small_wakes_nobody():
    world = started(node("n1", [16000]), *(placed_pod(n, "n1", "GPU-n1-0", 8000) for n in "ab"))
    world.turn_away(pod("p", 12000))
    world.drop("a")
    assert world.retry() == []
    world.drop("b")
    assert world.retry() == ["p"]


def test_a_new_node_and_a_raised_quota_each_wake_a_pod():
    world = started(*full(), quota("q", {"limits.nvidia.com/gpumem": "1"}, "capped"))
    world.turn_away(pod("p", 8000), pod("capped", 8000, namespace="capped"))
    world.put(node("n2", [16000]))
    assert world.retry() == ["p"]
    world.put(quota("q", {"limits.nvidia.com/gpumem": "8000"}, "capped"))
    assert world.retry() == ["capped"]


def test_quota_that_is_freed_on_one_node_wakes_a_pod_for_another():
    world = started(*full(), node("n2", [16000]), quota("q", {"limits.nvidia.com/gpumem": "16000"}))
    world.turn_away(pod("p", 8000, nodeSelector={"kubernetes.io/hostname": "n2"}))
    world.drop("on-n1")
    assert world.retry() == ["p"]


def test_of_a_thousand_pods_only_those_that_fit_are_written_to():
    world = World(*full(), *(pod(f"p{n}", 8000, priority=n) | {"status": TURNED_AWAY} for n in range(1000)))
    assert world.retry() == []
    world.drop("on-n1")
    assert sorted(world.retry()) == ["p998", "p999"]
    assert world.retry() == []
    assert world.place("p999") == world.place("p998") == ["n1"]
    assert [world.retry(2) for _ in range(5)] == [[]] * 5


def test_writes_are_spread_out_when_much_room_comes_at_once():
    world = started(*full())
    world.turn_away(*(pod(f"p{n}", 100) for n in range(25)))
    world.put(node("n2", [16000], slots=100))
    assert [len(world.retry()) for _ in range(4)] == [10, 10, 5, 0]


def test_a_pod_that_kube_scheduler_keeps_from_the_room_is_not_woken_for_it_again():
    world = started(*full("n1"), *full("n2"))
    world.turn_away(pod("p", 8000))
    world.drop("on-n2")
    assert world.retry() == ["p"]
    assert world.place("p", ["n1"]) == []
    assert [world.retry(30) for _ in range(10)] == [[]] * 10
    world.drop("on-n1")
    assert world.retry() == ["p"]


def test_wakes_that_do_not_help_become_rare_however_often_room_comes():
    world = started(*full("n1"), node("n2", [16000]))
    world.turn_away(pod("p", 8000), nodes=["n1"])
    writes = 0
    for _ in range(300):
        world.put(placed_pod("brief", "n2", "GPU-n2-0", 100))
        world.drop("brief")
        writes += len(world.retry(1))
    assert 2 <= writes <= 9


def test_pods_that_cannot_use_the_room_do_not_keep_it_from_one_that_can():
    world = started(*full())
    world.turn_away(*(pod(f"stuck{n}", 16000, priority=10) for n in range(30)), pod("p", 16000))
    world.drop("on-n1")
    woken = [name for _ in range(30) for name in world.retry()]
    assert len(woken) == len(set(woken)) == 31


def test_pods_that_waited_before_a_restart_are_woken_unless_they_are_not_ours_to_wake():
    waiting = [
        pod("ours", 1000),
        pod("too-big", 20000),
        pod("theirs", 1000, schedulerName="volcano"),
        pod("gated", 1000, schedulingGates=[{"name": "queue"}]),
    ]
    world = World(
        node("n1", [16000]), pod("new", 1000), *(each | {"status": TURNED_AWAY} for each in waiting)
    )
    assert world.retry() == ["ours"]


def test_a_follower_writes_nothing_and_catches_up_when_it_leads():
    world = started(*full())
    world.turn_away(pod("p", 8000))
    world.core.gate.granting_when.append(lambda: "not the leader")
    world.drop("on-n1")
    assert world.retry() == []
    world.core.gate.granting_when.pop()
    assert world.retry() == ["p"]


def test_a_write_that_fails_is_made_again(monkeypatch):
    async def refuse(*_):
        raise ApiError(503, "down")

    world = started(*full())
    world.turn_away(pod("p", 8000))
    world.drop("on-n1")
    with monkeypatch.context() as patch:
        patch.setattr(world.cluster, "patch", refuse)
        assert world.retry() == []
    assert [name for _ in range(20) for name in world.retry()] == ["p"]


def test_a_deleted_pod_is_forgotten():
    world = started(*full())
    world.turn_away(pod("p", 8000))
    assert world.core.registry.get_sample_value("fastfit_waiting_pods") == 1
    world.drop("p")
    world.retry()
    assert world.core.registry.get_sample_value("fastfit_waiting_pods") == 0

"""What the route, the command, explain, events, metrics and the page say of the queue."""

import asyncio
import json

import pytest

from extender.cli.client import in_process
from extender.cluster.export import export
from extender.cluster.pacing import run_now
from extender.model.standing import NO_ROOM_FOR_POD
from extender.model.wording import timestamp
from extender.server.app import make_app
from tests.cli.support import fastfit, write
from tests.queue.gang_support import RACK, members, nodes
from tests.queue.line_support import PATIENCE, LineWorld, job


@pytest.fixture
def world():
    world = LineWorld(*nodes(1, 4))
    world.submit(job("running", 3, "1h"))
    world.start = timestamp(world.now + 3600)
    world.put(job("secret", 4, namespace="other"))
    world.wait(PATIENCE)
    world.submit(job("small", 1, "2h"), *members("gang", 2))
    return world


def get(world, path):
    status, body = asyncio.run(in_process(make_app(world.runtime))._exchange("GET", path, b""))
    assert status == 200
    return body.decode()


def test_the_route_gives_a_gang_as_one_entry(world):
    fields = "namespace", "name", "pods", "position", "reason", "expectedStart", "ahead"
    assert [[each[field] for field in fields] for each in json.loads(get(world, "/v1/queue"))["waiting"]] == [
        ["other", "secret", 1, 1, "RoomKept", world.start, []],
        ["default", "small", 1, 2, "RoomKeptForOther", None, ["other/secret"]],
        ["default", "gang", 2, 3, "GangDoesNotFit", None, ["other/secret", "default/small"]],
    ]
    assert len(json.loads(get(world, "/v1/queue?namespace=other"))["waiting"]) == 1


def test_a_free_card_outside_its_gang_s_rack_is_no_room_for_a_member():
    world = LineWorld(*nodes(1, prefix="a", rack="a"), *nodes(1, prefix="b", rack="b"))
    first, second = members("gang", 2, size=1, notes={"fastfit.dev/required-topology": RACK})
    assert (world.submit(first), world.submit(second)) == (["gang-0"], [])
    assert world.reasons() == [("gang-1", NO_ROOM_FOR_POD)]


def test_a_tenant_learns_positions_and_no_other_s_names(world):
    seen = world.standings("default".__eq__)
    assert [each.position for each in seen.values()] == [2, 3]
    assert "secret" not in repr(seen)
    assert "behind default/small and 1 more" in seen["gang"].summary


def test_explain_says_that_kept_room_is_not_free(world):
    answer = world.explain("small")
    assert (answer.verdict, answer.fits, answer.queue.position) == ("DoesNotFitNow", False, 2)
    assert not asyncio.run(world.runtime.explain(job("manifest"))).fits
    assert asyncio.run(world.runtime.explain(job("manifest", 1, "1m"))).fits


@pytest.mark.parametrize("patience", [None, PATIENCE])
@pytest.mark.parametrize(
    ("count", "size", "verdict"),
    [(2, 2, "Fits"), (3, 3, "DoesNotFitNow"), (1, 2, "DoesNotFitNow"), (5, 5, "NeverFits")],
)
def test_a_member_fits_only_if_its_gang_does(patience, count, size, verdict):
    world = LineWorld(*nodes(4), patience=patience)
    world.submit(job("a"), job("b"))
    if count == size:
        assert asyncio.run(world.runtime.explain(members("gang", size)[0])).verdict == verdict
    world.put(*members("gang", count, size))
    assert world.explain("gang-0").verdict == verdict
    assert world.held() == []


def test_it_says_when_preemption_is_off_and_would_help():
    world = LineWorld(*nodes(1), patience=None)
    world.submit(job("running"))
    world.submit(job("equal"), job("urgent", priority=1), job("polite", priority=1, preemptionPolicy="Never"))
    assert [name for name, each in world.standings().items() if each.preemption_would_help] == ["urgent"]
    assert "preemption is off" in world.explain("urgent").queue.message


def test_a_run_time_that_makes_no_sense_is_named():
    world = LineWorld(*nodes(1))
    world.submit(job("running"))
    world.submit(job("typo", 1, "2 hours"))
    assert "'2 hours' is not a time" in world.standings()["typo"].message


def test_events_and_metrics(world):
    for _ in range(2):
        run_now(world.runtime.waiting.publisher.publish())
    events = world.events()
    assert len(events) == 3 and "other/secret" not in repr(events)
    assert f"expected to start at {world.start}" in repr(events)
    sample = world.core.registry.get_sample_value
    assert sample("fastfit_queue_waiting", {"reason": "RoomKept"}) == 1
    assert (
        sample("fastfit_queue_position", {"namespace": "default", "name": "gang", "reason": "GangDoesNotFit"})
        == 3
    )


def test_the_command(world, tmp_path):
    saved = write(tmp_path / "cluster.yaml", *nodes(1, 4), *world.pods().values())
    waiting = fastfit("queue", "--snapshot", saved, "-o", "json").data["waiting"]
    assert [(each["name"], each["position"]) for each in waiting] == [
        ("secret", 1),
        ("gang", 2),
        ("small", 3),
    ]
    table = fastfit("queue", "--snapshot", saved, "-n", "default").out
    assert "default/gang" in table and "secret" not in table
    assert "its gang gang cannot start" in fastfit("explain", "gang-0", "--snapshot", saved).out


def test_the_page(world):
    page = get(world, "/")
    assert "number 2 in the queue, behind other/secret" in page and world.start in page


def test_a_snapshot_gives_the_same_answer(world):
    copy = LineWorld(
        *map(json.loads, map(bytes, asyncio.run(export(world.cluster, ("hami.io/", "nvidia.com/"))).items))
    )
    copy.now = world.now
    pods = copy.pods()
    assert copy.standings() == world.standings()
    assert (copy.pods(), copy.held()) == (pods, [])

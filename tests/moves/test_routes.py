import asyncio
import re

from extender.cli import terminal
from extender.server.page import cache
from extender.server.page.overview import Overview
from extender.server.page.view import View
from tests.moves.support import MoveWorld, two_halves
from tests.page.test_routes import ReadsOnly, call


def test_the_page_and_the_metrics_show_scattered_room_only_while_work_waits():
    world = MoveWorld(*two_halves())
    assert "<dt>Scattered</dt>" in call(world).text
    assert call(world, "/v1/summary").json()["scatteredGpuMemoryMiB"] == 20000
    (shown,) = re.findall(
        r"^fastfit_scattered_gpu_memory_bytes (.*)", call(world, "/metrics").text, re.MULTILINE
    )
    assert float(shown) == 20000 << 20
    world.drop("big")
    assert "Scattered" not in call(world).text


def test_a_plan_is_for_those_who_may_read_every_pod_and_its_moves_for_those_who_may_evict_them(monkeypatch):
    world = MoveWorld(*two_halves())
    calls = [("/v1/defrag", {}), ("/v1/moves", None), ("/v1/defrag", {"apply": True}), ("/v1/moves/stop", {})]

    def answers():
        return [call(world, path, body, tenant="default").status_code for path, body in calls]

    async def reads_all(self, user, right, namespace=""):
        return right.verb == "list"

    assert answers() == [403] * 4
    monkeypatch.setattr(ReadsOnly, "allows", reads_all)
    assert (answers(), world.held()) == ([200, 200, 403, 403], [])


def test_a_misspelt_field_and_a_plan_beyond_the_cap_are_refused():
    world = MoveWorld(*two_halves(), moves={"maxPerHour": 0})
    world.core.cluster.live = True
    assert "aply" in call(world, "/v1/defrag", {"aply": True}).json()["message"]
    answer = call(world, "/v1/defrag", {"apply": True})
    assert (answer.status_code, "maxPerHour" in answer.text, world.held()) == (409, True, [])


def test_the_queue_and_the_page_tell_of_moves_under_way():
    world = MoveWorld(*two_halves())
    world.defrag(apply=True)
    (entry,) = call(world, "/v1/queue").json()["waiting"]
    assert (entry["reason"], entry["expectedStart"]) == ("Moving", None)
    page = call(world).text
    assert "other pods are being moved" in page and "Smallest change" not in page


def test_an_open_page_plans_a_move_once_in_a_while_and_not_at_each_refresh(monkeypatch):
    runtime, now, plans = MoveWorld(*two_halves()).runtime, [0], []
    overview, remedy = Overview(runtime), runtime.waiting.moves.remedy
    monkeypatch.setattr(cache, "monotonic", lambda: now[0])
    monkeypatch.setattr(runtime.waiting.moves, "remedy", lambda pod: plans.append(now[0]) or remedy(pod))
    for now[0] in (0, 3, 18, 21):
        assert b"fastfit defrag" in asyncio.run(overview.draw(View({}, lambda namespace: True))).body
    assert plans == [0, 21]


def test_a_pipe_is_told_each_step_of_a_wait_once(capsys):
    with terminal.lasting_progress("Moving") as show:
        for made in (0, 0, 1, 1):
            show(f"{made} made")
    assert capsys.readouterr() == ("", "note: 0 made\nnote: 1 made\n")

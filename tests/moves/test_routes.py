import re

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
    assert "aply" in call(world, "/v1/defrag", {"aply": True}).json()["message"]
    answer = call(world, "/v1/defrag", {"apply": True})
    assert (answer.status_code, "maxPerHour" in answer.text, world.held()) == (409, True, [])

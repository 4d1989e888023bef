"""What release 0.1.0 stored still opens, and gives the answers that it gave."""

import json
from functools import reduce

import pytest

from extender import BindError, Fastfit
from tests.compatibility import questions
from tests.compatibility.questions import TRAIN, member, offer
from tests.compatibility.support import DATA, as_of_now, code_in, differences, recorded, run, serving
from tests.e2e.builders import ALLOCATED, pod

ANSWERS = recorded("answers.yaml")
FILES = ["stored.yaml", "snapshot.json"]


def stored(kind: str, name: str) -> dict:
    items = recorded("stored.yaml")["items"]
    return next(each for each in items if (each["kind"], each["metadata"]["name"]) == (kind, name))


@pytest.fixture(scope="module", params=FILES)
def of_routes(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("routes")
    with serving(folder, "--snapshot", as_of_now(request.param, folder)) as http:
        return questions.ask_routes(http)


@pytest.fixture(scope="module")
def of_commands(tmp_path_factory):
    return questions.ask_commands(as_of_now("snapshot.json", tmp_path_factory.mktemp("commands")))


@pytest.fixture(scope="module", params=["file", "variables"])
def under_settings(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    objects = as_of_now("stored.yaml", folder)
    if request.param == "file":
        return questions.ask_under_settings(folder, objects, "--config", DATA / "settings.yaml")
    settings, env = recorded("settings.yaml"), {}
    for key, variable in recorded("surface.yaml")["settings"].items():
        value = reduce(dict.get, key.split("."), settings)
        env[variable] = value if isinstance(value, str) else json.dumps(value)
    return questions.ask_under_settings(folder, objects, env=env)


@pytest.mark.parametrize("name", ANSWERS["routes"])
def test_a_route_answers_as_it_did(of_routes, name):
    assert differences(ANSWERS["routes"][name], of_routes[name]) == []


@pytest.mark.parametrize("name", ANSWERS["commands"])
def test_a_command_answers_as_it_did(of_commands, name):
    assert differences(ANSWERS["commands"][name], of_commands[name]) == []


@pytest.mark.parametrize("name", ANSWERS["settings"])
def test_the_settings_mean_what_they_did(under_settings, name):
    assert differences(ANSWERS["settings"][name], under_settings[name]) == []


def test_a_stored_reservation_keeps_a_stranger_out_and_lets_its_own_pod_in(tmp_path):
    stranger, own = stored("Pod", "stranger"), stored("Pod", "train-1")
    objects = as_of_now("stored.yaml", tmp_path)
    with serving(tmp_path, "--snapshot", objects) as http:

        def bind(subject: dict) -> str:
            body = {f"Pod{key}": subject["metadata"][key.lower()] for key in ("Name", "Namespace", "UID")}
            return http.post("/bind", json=body | {"Node": "big"}).json()["Error"]

        # The same request is known for what it is, and neither moves nor extends the reservation.
        again = http.post("/v1/apps/admit", json=TRAIN).json()
        assert f"expires: '{again['reservedUntil']}'" in objects.read_text()
        refused = http.post("/place", json=offer(stranger)).json()
        assert not refused["NodeNames"]
        reasons = refused["FailedNodes"] | refused["FailedAndUnresolvableNodes"]
        assert code_in(reasons["big"]) == "CardInsufficientMemory"
        assert "CardInsufficientMemory" in bind(stranger)

        assert http.post("/place", json=offer(own)).json()["NodeNames"] == ["big"]
        assert bind(own) == ""
        (bound,) = (
            each for each in http.get("/v1/snapshot").json()["items"] if each["metadata"]["name"] == "train-1"
        )
        assert bound["metadata"]["annotations"][ALLOCATED] == "GPU-big-1,NVIDIA,30000,0:;"
        then = stored("Pod", "train-0")["metadata"]
        for part in ("annotations", "labels"):
            assert then[part].keys() <= bound["metadata"][part].keys()
        # The pod took the slot's place, and is not charged beside it.
        big = next(each for each in http.get("/v1/nodes").json()["nodes"] if each["name"] == "big")
        assert [card["usedMemoryMiB"] for card in big["cards"]] == [40000, 30000]


def test_a_stored_requirement_is_held_for_the_pod_with_its_label(tmp_path):
    fit = Fastfit.load(as_of_now("snapshot.json", tmp_path))
    with pytest.raises(BindError):
        fit.bind(pod("other", 12000, namespace="team-a"), "small")
    own = pod("notes-0", 12000, namespace="team-a", labels={"app.kubernetes.io/instance": "notes"})
    assert fit.bind(own, "small") == ["GPU-small-0"]


@pytest.mark.parametrize(("age", "nodes"), [(0, []), (2 * 3600, ["big"])])
def test_a_stored_reservation_ends_when_it_says(tmp_path, age, nodes):
    fit = Fastfit.load(as_of_now("stored.yaml", tmp_path, age))
    assert fit.filter(stored("Pod", "stranger")).nodes == nodes
    assert fit.filter(member("train-2", 30000, "big")).nodes == ["big"]


def test_a_snapshot_of_the_stored_objects_keeps_what_it_kept():
    def by_name(text: str) -> dict:
        return {each["metadata"]["uid"]: each for each in json.loads(text)["items"]}

    done = run("snapshot", "--snapshot", DATA / "stored.yaml")
    assert done.returncode == 0, done.stderr
    then = by_name((DATA / "snapshot.json").read_text())
    then = {uid: each for uid, each in then.items() if not each["metadata"]["name"].startswith("kube-")}
    assert differences(then, by_name(done.stdout)) == []

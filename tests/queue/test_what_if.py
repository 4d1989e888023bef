"""What-if, through the Python API, the command and the route."""

import asyncio

import pytest

from extender import Fastfit, InvalidInputError
from extender.queue.what_if.scenario import Change
from tests.cli.support import deployment, fastfit, refusal, write
from tests.dra import objects as dra
from tests.manifests import container, pod, runtime_with, used
from tests.placement.support import SPREAD, host, local_volume, running, term
from tests.server.support import Loopback

DATA = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
GANG = {"fastfit.dev/gang-size": "2"}
IN_ONE_RACK = GANG | {"fastfit.dev/required-topology": "rack"}


def drain(*objects, without=("a",), **more):
    return Fastfit.load(objects).what_if(without=without, **more)


def destinations(answer) -> dict[str, str]:
    return {each.pod.removeprefix("default/"): each.to for each in answer.moves}


def obstacles(answer) -> list[tuple[str, str]]:
    return [(each.reason, each.subject.removeprefix("default/")) for each in answer.obstacles]


def budget(name: str, allowed: int) -> dict:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}},
        "status": {"disruptionsAllowed": allowed},
    }


def member(name, on, mib=600, notes=GANG):
    return running(name, on, mib, owner=("Job", "train"), annotations=notes, schedulerName="fastfit")


def test_two_pods_are_not_both_promised_one_gap():
    fit = Fastfit.load([host("a"), host("b", [600]), running("x", "a", 500), running("y", "a", 400)])
    before = fit.nodes()
    answer = fit.what_if(without=["a"])
    assert (destinations(answer), answer.unplaced) == ({"x": "b"}, ["default/y"])
    assert "CardInsufficientMemory" in answer.reasons[0].message
    assert fit.nodes() == before


def test_a_hopeless_pod_does_not_spoil_an_arrangement_that_needs_a_search():
    sizes = {"p": 500, "q": 400, "r": 300, "s": 300, "t": 300, "u": 200}
    pods = [running(name, "a", mib) for name, mib in sizes.items()]
    stuck = running("stuck", "a", nodeSelector={"disk": "fast"})
    answer = drain(host("a", [2000]), host("b"), host("c"), stuck, *pods)
    assert (destinations(answer).keys(), answer.unplaced) == (sizes.keys(), ["default/stuck"])


def test_the_last_room_goes_to_the_higher_priority():
    pods = running("large", "a", 600), running("urgent", "a", 300, priority=10)
    assert drain(host("a"), host("b", [700]), *pods).unplaced == ["default/large"]


def test_a_pod_follows_the_partner_that_moves_with_it():
    cache = running("cache", "a", nodeSelector={"kubernetes.io/hostname": "c"})
    web = running("web", "a", 100, affinity={"podAffinity": term("cache")})
    assert destinations(drain(*map(host, "abc"), web, cache)) == {"cache": "c", "web": "c"}


def test_a_local_volume_is_not_on_a_copy_of_its_node():
    database = running("db", "a", volumes=[{"persistentVolumeClaim": {"claimName": "data"}}])
    answer = drain(host("a"), database, *local_volume("data", "a"), add=1, like="a")
    assert [each.message for each in answer.reasons] == ["1 node(s) had volume node affinity conflict"]


@pytest.mark.parametrize("key", ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"])
@pytest.mark.parametrize(("zone", "unplaced"), [("z1", []), ("z2", []), ("z3", ["default/db"]), (None, [])])
def test_an_older_volume_is_tied_by_its_zone_label(key, zone, unplaced):
    claim, volume = local_volume("data", "a")
    volume |= {"metadata": volume["metadata"] | {"labels": {key: "z1__z2"}}, "spec": {}}
    other = host("b", labels=zone and {"topology.kubernetes.io/zone": zone})
    assert drain(host("a"), other, running("db", "a", volumes=DATA), claim, volume).unplaced == unplaced


@pytest.mark.parametrize(("owner", "unplaced"), [("StatefulSet", ["default/db"]), ("ReplicaSet", [])])
def test_on_a_lost_node_a_terminating_pod_may_have_no_replacement_yet(owner, unplaced):
    stuck = running("db", "a", 600, app="web", owner=(owner, "db"))
    stuck["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert drain(host("a"), host("b", [500]), stuck).unplaced == unplaced
    answer = drain(host("a"), host("b"), stuck, budget("web", 0))
    assert (len(answer.moves), answer.obstacles) == (len(unplaced), [])


@pytest.mark.parametrize("settings", [{}, {"dra": {"allocate": True}}])
@pytest.mark.parametrize("source", [{"claim": "own"}, {"template": "half"}])
def test_a_pod_with_a_claim_needs_a_device_of_that_size_elsewhere(source, settings):
    asked = dra.request(mib=8000, cores=0)
    user = dra.pod("p", **source, nodeName="a", schedulerName="fastfit-dra" if settings else "fastfit")
    if "template" in source:
        user["status"] = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "own"}]}
    claim = dra.allocated(dra.claim("own", asked), "a", "gpu-0", "p", memory="8000Mi", cores="0")
    objects = [dra.device_class(dra.HAMI), *dra.gpu_node("a", dra.HAMI, 16000), claim, user]

    def ask(room, **more):
        fit = Fastfit.load([*objects, *dra.gpu_node("b", dra.HAMI, room)], settings=settings)
        return fit.what_if(without=["a"], **more)

    assert destinations(ask(8000)) == {"p": "b"}
    assert ask(7999).unplaced == ["default/p"]
    assert destinations(ask(7999, add=1, like="a")) == {"p": "a-new-1"}


def test_daemons_go_with_their_node_and_take_room_on_its_copy():
    objects = host("a"), running("agent", "a", 300, owner=("DaemonSet", "agent")), running("web", "a", 700)
    answer = drain(*objects, add=1, like="a")
    assert (destinations(answer), answer.gone_with_node) == ({"web": "a-new-1"}, ["default/agent"])
    for mib, unplaced in ((700, []), (701, ["default/new"])):
        answer = Fastfit.load(objects).what_if(add=1, like="a", manifests=pod("new", container(mib)))
        assert answer.unplaced == unplaced


def test_pods_that_a_drain_would_harm_are_named():
    scratch = running("scratch", "a", volumes=[{"name": "work", "emptyDir": {}}])
    shy = running("shy", "a", annotations={"karpenter.sh/do-not-disrupt": "true"})
    answer = drain(host("a"), host("b"), running("bare", "a", owner=None), scratch, shy)
    assert obstacles(answer) == [("BarePod", "bare"), ("LocalData", "scratch"), ("OptedOut", "shy")]
    assert answer.unplaced == []


@pytest.mark.parametrize(
    ("budgets", "room", "expected"),
    [
        ([budget("web", 2)], 1000, []),
        ([budget("web", 1)], 1000, [("BudgetSlows", "web")]),
        ([budget("web", 1)], 500, [("BudgetBlocks", "web")]),
        ([budget("web", 0)], 1000, [("BudgetBlocks", "web")]),
        ([budget("web", 2), budget("too", 2)], 1000, [("BudgetBlocks", "x"), ("BudgetBlocks", "y")]),
    ],
)
def test_disruption_budgets(budgets, room, expected):
    pods = [running(name, "a", 500, app="web") for name in "xy"]
    assert obstacles(drain(host("a"), host("b", [room]), *pods, *budgets)) == expected


def test_a_cordoned_node_still_counts_for_spreading():
    pods = [running(name, name, app="mover", topologySpreadConstraints=SPREAD) for name in "abc"]
    assert obstacles(drain(*map(host, "abc"), *pods)) == [("SpreadWaits", "a")]
    assert obstacles(drain(*map(host, "abc"), *pods, add=1, like="a")) == []


def test_a_gang_moves_whole_or_not_at_all():
    objects = *map(host, "abc"), member("m0", "a"), member("m1", "b")
    answer = drain(*objects, without=["a", "b"])
    assert (answer.moves, answer.unplaced) == ([], ["default/m0", "default/m1"])
    answer = drain(*objects)
    assert (destinations(answer), obstacles(answer)) == ({"m0": "c"}, [("GangBroken", "train")])


def test_a_gang_stays_within_one_rack():
    racks = {"a": "1", "b": "1", "c": "2", "d": "3", "e": "3"}
    objects = [host(name, labels={"rack": rack}) for name, rack in racks.items()]
    objects += [member("m0", "a", notes=IN_ONE_RACK), member("m1", "b", notes=IN_ONE_RACK)]
    assert drain(*objects).unplaced == ["default/m0"]
    assert sorted(destinations(drain(*objects, without=["a", "b"])).values()) == ["d", "e"]


def test_reserved_room_moves_too_and_is_given_to_nobody_else():
    fit = Fastfit.load([host("a"), host("b"), running("web", "b", 600)])
    assert fit.admit(deployment("chat", 600), name="chat", reserve=True).placements[0].node == "a"
    assert fit.what_if(without=["b"]).unplaced == ["default/web"]
    assert fit.what_if(without=["a"]).unplaced == ["default/chat"]
    (move,) = fit.what_if(without=["a"], add=1, like="b").moves
    assert (move.pod, move.to, move.reserved) == ("default/chat", "b-new-1", True)
    assert used(fit) == {"a-0": 600, "b-0": 600}


def test_waiting_pods_are_the_question_only_when_nodes_are_added_for_them():
    waiting = [pod(name, container(900)) for name in "xy"]
    fit = Fastfit.load([host("a"), host("spare", []), running("web", "a", 600), *waiting])
    one, two = (fit.what_if(add=count, like="a") for count in (1, 2))
    assert ([each.node for each in one.starts], one.unplaced) == (["a-new-1"], ["default/y"])
    assert (len(two.starts), two.unplaced) == (2, [])
    answer = fit.what_if(without=["spare"])
    assert (answer.unplaced, answer.still_waiting) == ([], ["default/x", "default/y"])
    assert "could take the room" in fit.what_if(without=["a"], add=1, like="a").warnings[0]


def test_a_waiting_gang_needs_enough_added_nodes_for_all():
    fit = Fastfit.load([host("a"), running("web", "a", 600), member("m0", None), member("m1", None)])
    assert [len(fit.what_if(add=count, like="a").starts) for count in (1, 2)] == [0, 2]


def test_an_app_is_tried_after_the_moves_and_under_its_quota():
    objects = [*map(host, "abc"), running("web", "a", 600)]
    answer = drain(*objects, manifests=deployment("chat", 600, replicas=3))
    assert (len(answer.starts), answer.unplaced) == (1, ["default/chat-1", "default/chat-2"])
    cap = {"kind": "ResourceQuota", "metadata": {"name": "cap"}, "spec": {"hard": {"pods": "2"}}}
    answer = drain(*objects, cap, add=5, like="b", manifests=deployment("chat", 600, replicas=3))
    assert [each.reason for each in answer.reasons] == ["ResourceQuotaExceeded"] * 3


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({}, "name a node"),
        ({"without": ["z"]}, "there is no node 'z'"),
        ({"without": "a"}, "a list of names"),
        ({"without": None}, "without: Expected `array`"),
        ({"without": ["a"], "manifests": 5}, "expected a path, an object or a list"),
        ({"add": 1}, "go together"),
        ({"add": -1, "like": "a"}, "from 1 to 1000"),
        ({"add": 1001, "like": "a"}, "from 1 to 1000"),
        ({"add": 1, "like": "z"}, "there is no node 'z'"),
    ],
)
def test_a_question_that_makes_no_sense(question, message):
    with pytest.raises(InvalidInputError, match=message):
        Fastfit.load([host("a")]).what_if(**question)


def test_the_command(tmp_path):
    cluster = write(tmp_path / "c.yaml", host("a"), host("b"), running("web", "a", 600))
    asking = "what-if", "--snapshot", cluster, "--without", "a"
    ran = fastfit(*asking, "-o", "json")
    move = {"pod": "default/web", "from": "a", "to": "b", "cards": ["b-0"], "reserved": False}
    assert (ran.code, ran.data["moves"], ran.data["unplaced"]) == (0, [move], [])
    app = write(tmp_path / "app.yaml", deployment("chat", 600))
    ran = fastfit(*asking, "-f", app)
    assert (ran.code, ran.out.splitlines()[0]) == (1, "No: without a, 1 pod would have no place.")
    assert fastfit(*asking, "-f", app, "--add", 1, "--like", "a").code == 0
    assert "go together" in refusal(*asking, "--like", "a")
    assert "--without NODE" in refusal("what-if", "--demo")


@pytest.mark.parametrize(
    ("volumes", "ending"),
    [(DATA, "only as far as could be checked."), ([{"name": "work", "emptyDir": {}}], "work would be lost.")],
)
def test_the_command_gives_no_plain_yes_with_a_doubt_or_a_loss(volumes, ending, tmp_path):
    cluster = write(tmp_path / "c.yaml", host("a"), host("b"), running("db", "a", volumes=volumes))
    verdict = fastfit("what-if", "--snapshot", cluster, "--without", "a").out.splitlines()[0]
    assert verdict.startswith("Yes, but: ") and verdict.endswith(ending)


def test_a_new_gang_whose_topology_was_not_checked_is_not_certain():
    new = [pod(name, container(600), annotations=IN_ONE_RACK, schedulerName="fastfit") for name in "xy"]
    for each in new:
        each["metadata"]["labels"] = {"fastfit.dev/gang": "train"}
    answer = Fastfit.load([host("a")]).what_if(add=1, like="a", manifests=new)
    assert not answer.certain and any("rack was not checked" in text for text in answer.warnings)


def test_the_route_refuses_a_misspelt_field():
    reply = Loopback(runtime_with(host("a"))).call("POST", "/v1/what-if", json={"withuot": ["a"]})
    assert (reply.status_code, "withuot" in reply.json()["message"]) == (422, True)


def test_no_verb_sees_an_imaginary_node_while_a_what_if_runs():
    runtime, seen = runtime_with(host("a")), set()

    async def watch():
        asking = asyncio.create_task(runtime.what_if(Change((), 1000, "a")))
        while not asking.done():
            seen.update(runtime.core.ledger.nodes)
            await asyncio.sleep(0)
        return asking.result()

    assert (len(asyncio.run(watch()).added_nodes), seen) == (1000, {"a"})

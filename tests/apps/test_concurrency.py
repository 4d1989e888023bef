"""Tenants are admitted side by side, and still nothing is promised twice."""

import asyncio

import pytest

from extender.apps.messages import AdmitApp
from extender.apps.turns import Turns
from extender.cluster.kinds import APP
from extender.cluster.pacing import Pacer
from extender.model.decoding import convert
from extender.placement.trial import Trial
from tests.apps.support import World, apart, thing, workload
from tests.e2e import builders

TEAMS = [f"t{number}" for number in range(6)]


@pytest.fixture
def interleaved(monkeypatch):
    """Every admission gives way wherever it may."""
    monkeypatch.setattr(Pacer, "spent", property(lambda pacer: pacer.active))


def request(namespace, *manifests, name="chat", **fields):
    given = {"name": name, "namespace": namespace, "reserve": True, "manifests": list(manifests)}
    return convert(given | fields, AdmitApp, "request")


def race(world, requests):
    async def all_at_once():
        return await asyncio.gather(*map(world.apps.admit, requests))

    return [answer for answer in asyncio.run(all_at_once()) if answer.code == 200]


def teams(*objects, labels=None, **settings):
    spaces = [{"kind": "Namespace", "metadata": {"name": name, "labels": labels or {}}} for name in TEAMS]
    return World(*spaces, *objects, **settings)


def test_a_slow_tenant_holds_up_no_other(monkeypatch):
    world = teams(builders.node("n", [16_000]))

    async def scenario():
        reached, go, create = asyncio.Event(), asyncio.Event(), world.cluster.create

        async def slow(kind, namespace, body):
            if kind == APP and namespace == "t0":
                reached.set()
                await go.wait()
            return await create(kind, namespace, body)

        monkeypatch.setattr(world.cluster, "create", slow)
        stuck = asyncio.create_task(world.apps.admit(request("t0", workload("w", 1, 8000))))
        await reached.wait()
        async with asyncio.timeout(60):
            other = await world.apps.admit(request("t1", workload("w", 1, 8000)))
            late = await world.apps.admit(request("t2", workload("w", 1, 8000)))
            assert await world.apps.release("t1", "chat")
        go.set()
        return (await stuck).code, other.code, late.code

    assert asyncio.run(scenario()) == (200, 200, 400)


@pytest.mark.parametrize("cards", [1, 4, 6])
def test_each_card_goes_to_one_tenant_and_none_is_left_over(interleaved, cards):
    world = teams(*(builders.node(f"n{at}", [16_000]) for at in range(cards)))
    assert len(race(world, [request(team, workload("w", 1, 16_000)) for team in TEAMS])) == cards
    assert world.slots() == [f"n{at}" for at in range(cards)]


@pytest.mark.parametrize(("asks", "fields"), [({"cpu": "31"}, {}), ({}, {"requirement": {"disk": "310Gi"}})])
def test_headroom_is_promised_once(interleaved, asks, fields):
    """The node has room for three, and the headroom for two."""
    world = teams(builders.node("n", cpu="100"), apps={"headroomPercent": 90})
    assert len(race(world, [request(team, workload("w", **asks), **fields) for team in TEAMS])) == 2


def test_an_owners_limit_is_promised_once_across_its_namespaces(interleaved):
    settings = {"ownerLabel": "owner", "owners": {"ann": {"cpu": "10"}}}
    world = teams(builders.node("n"), labels={"owner": "ann"}, apps=settings)
    assert len(race(world, [request(team, workload("w", cpu="4")) for team in TEAMS])) == 2


def test_a_quota_is_promised_once_to_apps_of_several_namespaces(interleaved):
    quota = thing("ResourceQuota", "q", spec={"hard": {"requests.cpu": "5"}})
    abroad = workload("w", cpu="2")
    requests = [
        request(team, abroad | {"metadata": {"name": team, "namespace": "default"}}) for team in TEAMS
    ]
    assert len(race(teams(builders.node("n"), quota), requests)) == 2


def test_the_limit_on_reservations_holds(interleaved):
    world = teams(builders.node("n"), apps={"maxReservationsPerNamespace": 2})

    async def all_at_once():
        calls = (world.apps.admit(request("t0", workload(name), name=name)) for name in TEAMS)
        await asyncio.gather(*calls, return_exceptions=True)

    asyncio.run(all_at_once())
    assert len(world.slots()) == 2


def test_tenants_that_repel_each_other_get_different_nodes(interleaved):
    rules = apart("w")
    [term] = rules["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    term["namespaceSelector"] = {}
    world = teams(builders.node("a", [16_000]), builders.node("b", [16_000]))
    race(world, [request(team, workload("w", 1, 1000, pod=rules)) for team in TEAMS])
    assert world.slots() == ["a", "b"]


def test_pods_that_lose_their_room_during_the_trial_move_without_a_new_trial(monkeypatch):
    world, place, trials = teams(*(builders.node(f"n{at}", [16_000]) for at in range(4))), Trial.place, []

    async def overtaken(trial, demands, thorough=True):
        pods = await place(trial, demands, thorough)
        trials.append(pods[0].node)
        world.add(builders.node(pods[0].node, [16_000], unschedulable=True))
        return pods

    monkeypatch.setattr(Trial, "place", overtaken)
    [answer] = race(world, [request("t0", workload("w", 3, 16_000))])
    [lost] = trials
    left = sorted({"n0", "n1", "n2", "n3"} - {lost})
    assert sorted(each.node for each in answer.placements) == world.slots() == left
    world.restart()
    assert world.slots() == left


def test_turns_are_taken_in_one_order_and_then_forgotten():
    turns, keys, inside = Turns(), [("a", ""), ("b", "")], []

    async def take(*own):
        async with turns.take(*own):
            inside.append(own)
            await asyncio.sleep(0)
            assert inside.pop() == own

    async def crossing():
        async with asyncio.timeout(60):
            await asyncio.gather(take(*keys), take(*reversed(keys)), take(*keys))

    asyncio.run(crossing())
    assert not any(map(turns.taken, keys))

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.cluster.interface import ApiError
from extender.cluster.kinds import NODE, VOLCANO_POD_GROUP
from extender.cluster.pacing import run_now
from extender.model.membership import GANG, SIZE
from extender.queue.preemption import search
from tests.e2e.builders import GPU, node, pod, quota
from tests.queue.gang_support import CARD, RACK, GangWorld, grouped, members, nodes, pod_group
from tests.queue.test_preemption import budget, on

ON = {"enabled": True}
GANGS_TOO = {"enabled": True, "evictGangs": True}
IN_A_RACK = {"fastfit.dev/required-topology": RACK}


class Site(GangWorld):
    def __init__(self, *objects, preemption=ON, **settings):
        super().__init__(*objects, preemption=preemption, **settings)

    def evictions(self):
        """Serve every gang that is due, and return the names of the pods that were evicted."""

        def staying():
            return {name for name, each in self.pods().items() if "deletionTimestamp" not in each["metadata"]}

        async def serve():
            while await self.runtime.waiting.preemptor.preempt_next_gang():
                pass

        before = staying()
        self.round()
        asyncio.run(serve())
        return sorted(before - staying())

    def propose(self, name, victims):
        """Play kube-scheduler's own preemption, with the victims' names by node."""
        uids = {at: [self.record(each).uid for each in names] for at, names in victims.items()}
        return self.core.scheduler.preempt(self.record(name), uids)

    def finish_off(self, *names):
        for name in names:
            self.drop(name)
        self.keep()

    def preview(self, name):
        gang, settings = self.controller.gangs.of(self.record(name)), self.core.settings.preemption
        found = run_now(self.runtime.waiting.preview.for_gang(gang, settings.evict_gangs))
        return found and sorted(each.name for each in found)


def urgent(count, notes=None, name="g", **asks):
    return members(name, count, notes=notes, **({"gpus": 1, "priority": 100} | asks))


def filled(count, prefix="n", priority=0):
    return [on(f"on-{prefix}{index}", CARD, priority, at=f"{prefix}{index}") for index in range(count)]


def running(name, size, places, priority=0):
    said = {"labels": {GANG: name}, "annotations": {SIZE: str(size)}}
    return [on(f"{name}-{index}", CARD, priority, at=at, **said) for index, at in enumerate(places)]


def counted(name, cards):
    return node(name, allocatable={GPU: str(cards)})


def evicted(*objects, preemption=ON, offered=None):
    site = Site(*objects, preemption=preemption)
    assert site.schedule(nodes=offered) == {}
    return site.evictions()


def test_the_room_is_the_gangs_from_the_evictions_to_its_start():
    site = Site(*nodes(4), *filled(2), on("dear", CARD, 50, at="n2"), *urgent(3))
    site.schedule()
    assert site.evictions() == ["on-n0", "on-n1"]
    assert site.events() == {
        "on-n0": ("Preempted", "Preempted by gang default/g of priority 100"),
        "on-n1": ("Preempted", "Preempted by gang default/g of priority 100"),
        "g-0": ("Preempting", "Holding room for gang g; evicted pods of lower priority: on-n0, on-n1"),
    } | {name: event for name, event in site.events().items() if event[0].startswith("Gang")}
    site.put(pod("stranger", CARD))
    site.finish_off("on-n0")
    site.now += 15
    assert (site.why("g-1"), site.schedule(), site.evictions()) == ("GangPreempting", {}, [])
    site.finish_off("on-n1")
    assert site.schedule("stranger") == {}
    assert site.round() == ["g-0", "g-1", "g-2"]
    assert sorted(site.schedule().values()) == ["n0", "n1", "n3"]


@pytest.mark.parametrize(
    "objects",
    [
        urgent(4),
        urgent(2, preemptionPolicy="Never"),
        urgent(2, priority=0),
        urgent(2, cpu="65"),
        urgent(2, IN_A_RACK),
        [*urgent(2), quota("q", {"limits.nvidia.com/gpumem": str(CARD)})],
        members("g", 2, size=3, gpus=1, priority=100),
        [*members("g", 1, size=2, gpus=1, priority=100), *members("g", 1, size=2, first=1)],
    ],
)
def test_nothing_is_evicted_for_a_gang_that_would_not_start(objects):
    assert evicted(*nodes(3), *filled(3), *objects) == []


def test_a_gang_of_13_evicts_nothing_on_12_counted_nodes_and_one_of_12_clears_them():
    def evicted_for(size):
        residents = [pod(f"on-{at}", gpus=8, nodeName=f"n{at}") for at in range(12)]
        site = Site(*(counted(f"n{at}", 8) for at in range(12)), *residents, *urgent(size, gpus=8))
        for index in range(size):
            assert site.propose(f"g-{index}", {f"n{at}": [f"on-{at}"] for at in range(12)}) == []
        return site.evictions()

    assert (len(evicted_for(13)), len(evicted_for(12))) == (0, 12)


def test_only_nodes_that_kube_scheduler_vouched_for_lately_are_cleared():
    site = Site(*nodes(3), *filled(2), on("dear", CARD, 50, at="n2"), *urgent(2))
    site.schedule(nodes=["n1"])
    assert site.evictions() == []
    site.schedule(nodes=["n1", "n2"])
    site.now += 31
    stamps = site.stamps()
    assert site.evictions() == []
    assert site.stamps() != stamps
    site.now += 5
    site.schedule(nodes=["n1", "n2"])
    assert site.evictions() == ["dear", "on-n1"]


def test_the_proposed_victims_go_if_the_members_have_volumes():
    def evicted_with(**spec):
        residents = [
            pod(name, gpus=1, nodeName="n", priority=at) for at, name in enumerate(["cheap", "dear"])
        ]
        site = Site(counted("n", 2), *residents, *urgent(1, **spec))
        site.propose("g-0", {"n": ["dear"]})
        return site.evictions()

    assert evicted_with() == ["cheap"]
    assert evicted_with(volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]) == ["dear"]


def test_one_large_victim_goes_rather_than_several_small_ones():
    small = [pod(f"small-{index}", gpus=1, nodeName="a") for index in range(4)]
    assert evicted(
        counted("a", 4), counted("b", 4), *small, pod("large", gpus=4, nodeName="b"), *urgent(3)
    ) == ["large"]


def test_the_rack_that_costs_least_is_cleared():
    racks = [
        *nodes(2, prefix="a", rack="a"),
        *nodes(2, prefix="b", rack="b"),
        *nodes(1, prefix="c", rack="c"),
    ]
    assert evicted(*racks, *filled(2, "a"), *filled(1, "b"), *urgent(2, IN_A_RACK)) == ["on-b0"]


def test_under_a_full_quota_the_victims_are_of_its_own_namespace():
    others = [on(f"other-{at}", CARD, -5, at=f"m{at}", namespace="other") for at in range(2)]
    cap = quota("q", {"limits.nvidia.com/gpumem": str(2 * CARD)})
    assert evicted(*nodes(2), *nodes(2, prefix="m"), *filled(2), *others, cap, *urgent(2)) == [
        "on-n0",
        "on-n1",
    ]


def test_members_that_shun_each_other_and_their_victims_get_a_node_each():
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchExpressions": [{"key": GANG, "operator": "Exists"}]},
    }
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    objects = [*nodes(2, cards=2), *running("v", 1, ["n1"]), *urgent(2, affinity=apart)]
    assert evicted(*objects, preemption=GANGS_TOO) == ["v-0"]


@pytest.mark.parametrize(("allowed", "victims"), [(0, []), (1, ["db-0", "dear"]), (2, ["db-0", "db-1"])])
def test_a_budget_holds_across_nodes(allowed, victims):
    guarded = [on(f"db-{at}", CARD, at=f"n{at}", labels={"app": "db"}) for at in range(2)]
    assert evicted(*nodes(3), *guarded, on("dear", CARD, 50, at="n2"), budget(allowed), *urgent(2)) == victims


def test_no_more_than_the_limit_are_evicted(monkeypatch):
    monkeypatch.setattr(search, "MOST_VICTIMS", 2)
    assert evicted(*nodes(3), *filled(3), *urgent(3)) == []


def test_members_of_gangs_are_victims_only_with_the_setting():
    objects = [*nodes(3), *running("v", 1, ["n0", "n1", "n2"]), *urgent(2)]
    assert evicted(*objects) == []
    assert evicted(*objects, preemption=GANGS_TOO) == ["v-1", "v-2"]


def test_members_above_a_minimum_go_before_a_whole_gang():
    objects = [*nodes(5), *running("tight", 2, ["n0", "n1"]), *running("loose", 2, ["n2", "n3", "n4"])]
    assert evicted(*objects, *urgent(1), preemption=GANGS_TOO) == ["loose-1"]
    assert evicted(*objects, *urgent(2), preemption=GANGS_TOO) == ["tight-0", "tight-1"]


def test_a_gang_with_a_member_that_may_not_go_is_spared():
    objects = [*nodes(2), *running("v", 2, ["n0", "n1"]), *urgent(1)]
    objects[3]["metadata"]["labels"] = {GANG: "v", "app": "db"}
    assert evicted(*objects, budget(0), preemption=GANGS_TOO) == []
    assert evicted(*objects, budget(1), preemption=GANGS_TOO) == ["v-0", "v-1"]


def test_a_single_pod_evicts_a_whole_gang_whose_places_are_not_kept():
    site = Site(*nodes(2), *running("v", 2, ["n0", "n1"]), preemption=GANGS_TOO)
    site.turn_away(pod("urgent", CARD, priority=100))
    assert site.preempt() == ["v-0", "v-1"]
    site.finish_off("v-0", "v-1")
    site.put(*members("v", 2, first=2))
    site.round()
    assert len(site.held()) == 1
    assert list(site.schedule()) == ["urgent"]


def test_the_place_of_a_member_that_kube_scheduler_preempted_is_not_kept():
    site = Site(*nodes(2), *running("v", 2, ["n0", "n1"]))
    told = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    site.put(site.pods()["v-1"] | {"status": {"conditions": [told]}})
    site.drop("v-1")
    site.round()
    assert site.held() == []


@pytest.mark.parametrize(
    ("size", "victims", "priority", "allowed"),
    [
        (3, ["v-0"], 9, False),
        (2, ["v-0"], 9, True),
        (2, ["v-0", "v-1"], 9, False),
        (3, ["v-0", "v-1", "v-2"], 9, True),
        (3, ["v-0"], 2_000_001_000, True),
    ],
)
def test_kube_scheduler_may_not_leave_a_part_of_a_gang(size, victims, priority, allowed):
    gang = members("v", 3, size=size, gpus=1, nodeName="n")
    world = Site(counted("n", 3), *gang, pod("urgent", gpus=1, priority=priority), preemption={})
    assert world.propose("urgent", {"n": victims}) == (["n"] if allowed else [])


def test_where_kube_scheduler_proposes_a_member_another_victim_is_found():
    site = Site(
        counted("n", 3), *members("v", 2, gpus=1, nodeName="n"), pod("lone", gpus=1, nodeName="n", priority=5)
    )
    site.turn_away(pod("urgent", gpus=1, priority=100), nodes=[])
    assert site.propose("urgent", {"n": ["v-0"]}) == []
    assert site.preempt() == ["lone"]


def test_a_new_leader_holds_the_room_again_and_evicts_no_more():
    site = Site(*nodes(4), *filled(4), *urgent(2))
    site.schedule()
    assert site.evictions() == ["on-n0", "on-n1"]
    site.drop("on-n0")
    site.restart()
    asyncio.run(site.runtime.waiting.preemptor.restore())
    site.put(pod("stranger", CARD))
    assert (site.held(), site.schedule(), site.evictions()) == (["n0", "n1"], {}, [])
    site.finish_off("on-n1")
    assert sorted(site.schedule()) == ["g-0", "g-1"]


def test_a_stuck_victim_is_given_up():
    site = Site(*nodes(3), *filled(3), *urgent(2))
    site.schedule()
    assert site.evictions() == ["on-n0", "on-n1"]
    site.finish_off("on-n0")
    site.now += 60
    site.keep()
    assert site.held() == []
    site.schedule()
    assert site.evictions() == ["on-n2"]
    assert site.held() == ["n0", "n2"]


@pytest.mark.parametrize("loss", ["member", "node"])
def test_the_room_is_released_when_the_gang_cannot_use_it(loss):
    site = Site(*nodes(2), *filled(2), *urgent(2))
    site.schedule()
    assert len(site.evictions()) == 2
    if loss == "member":
        site.drop("g-1")
    else:
        site.cluster.drop(NODE, "", "n1")
    site.round()
    site.keep()
    assert site.held() == []


def test_a_refused_eviction_releases_the_room_and_the_gang_rests(monkeypatch):
    async def refuse(*_):
        raise ApiError(429, "TooManyRequests", "no")

    site = Site(*nodes(4), *filled(4), *urgent(2))
    site.schedule()
    with monkeypatch.context() as patch:
        patch.setattr(site.cluster, "post", refuse)
        assert (site.evictions(), site.held()) == ([], [])
    site.now += 20
    site.schedule()
    assert site.evictions() == []
    site.now += 11
    assert len(site.evictions()) == 2


def test_the_preview_changes_nothing_and_works_with_preemption_off():
    site = Site(*nodes(3), *filled(2), *urgent(2), *urgent(4, name="huge"), preemption={})
    before = site.pods()
    assert (site.preview("g-0"), site.preview("huge-0")) == (["on-n0"], None)
    assert (site.pods(), site.held()) == (before, [])


RESIDENT = st.tuples(st.integers(0, 3), st.sampled_from([1, 1, 2, 4]), st.sampled_from(["", "", "a", "b"]))


@settings(max_examples=150, deadline=None)
@given(
    st.lists(RESIDENT, min_size=4, max_size=14),
    st.lists(st.sampled_from([0, 0, 5, 200]), min_size=16, max_size=16),
    st.integers(0, 2),
    st.integers(1, 5),
    st.sampled_from([1, 2, 4]),
    st.booleans(),
)
def test_against_a_count_of_cards(residents, priorities, surplus, size, cards, gangs_too):
    """Four nodes of four counted cards, on which a sum says whether the gang fits."""
    free, living = [4] * 4, {}
    for index, (at, used, gang) in enumerate(residents):
        if used <= free[at]:
            free[at] -= used
            living[f"p{index}"] = at, used, gang, priorities[{"a": 14, "b": 15}.get(gang, index)]
    teams = {gang: {name for name in living if living[name][2] == gang} for gang in "ab"}
    minimums = {gang: max(len(names) - surplus, 1) for gang, names in teams.items()}

    def fits(gone):
        left = [free[at] + sum(living[name][1] for name in gone if living[name][0] == at) for at in range(4)]
        return sum(each // cards for each in left) >= size

    def up_to(ceiling):
        return {
            name for name, (*_, gang, rank) in living.items() if rank <= ceiling and (gangs_too or not gang)
        }

    site = Site(
        *(counted(f"n{at}", 4) for at in range(4)), preemption={"enabled": True, "evictGangs": gangs_too}
    )
    for name, (at, used, gang, priority) in living.items():
        said = {"labels": {GANG: gang}, "annotations": {SIZE: str(minimums[gang])}} if gang else {}
        site.put(pod(name, gpus=used, nodeName=f"n{at}", priority=priority, **said))
    site.put(*urgent(size, gpus=cards))
    started = site.schedule()
    victims = set(site.evictions())
    assert bool(victims) == (not fits(()) and fits(up_to(5)))
    assert victims <= up_to(0 if fits(up_to(0)) else 5)
    for gang, names in teams.items():
        assert not 0 < len(names - victims) < minimums[gang]
    for name in victims:
        assert living[name][2] or not fits(victims - {name})
    site.keep()
    assert len(started | site.schedule()) == (size if fits(up_to(5)) else 0)


@pytest.mark.parametrize(("cards", "victims"), [(2, ["on-n0", "on-n1"]), (4, [])])
def test_room_is_cleared_for_members_that_do_not_exist_yet(cards, victims):
    group = pod_group("a", 1, minResources={GPU: str(cards), "cpu": "5"})
    site = Site(*nodes(3), *filled(3), group, *grouped(group, 1, "driver", cpu="1", priority=100))
    assert (site.schedule(), site.evictions()) == ({}, victims)
    site.finish_off(*victims)
    assert list(site.schedule()) == (["a-driver0"] if victims else [])


def test_a_pod_group_with_a_minimum_for_each_task_is_evicted_only_whole():
    def evicted_from(**spec):
        group = pod_group("v", 1, VOLCANO_POD_GROUP, **spec)
        return evicted(
            counted("n", 2), group, *grouped(group, 2, gpus=1, nodeName="n"), *urgent(1), preemption=GANGS_TOO
        )

    assert evicted_from() == ["v-1"]
    assert evicted_from(minTaskMember={"master": 1}) == ["v-0", "v-1"]


def test_a_gang_that_the_queue_orders_preempts_too():
    site = Site(*nodes(2), *filled(2), *urgent(2), queue={"patienceSeconds": 60})
    site.schedule()
    assert site.evictions() == ["on-n0", "on-n1"]
    site.put(pod("stranger", CARD))
    site.finish_off("on-n0")
    assert site.schedule() == {}
    site.finish_off("on-n1")
    assert sorted(site.schedule()) == ["g-0", "g-1"]

import itertools
import json
import random

import pytest

from extender.cluster.kinds import POD
from extender.cluster.pacing import run_now
from tests.cli.support import fastfit, refusal, write
from tests.e2e.builders import node, pod, quota
from tests.moves.support import CARD, MoveWorld, budget, eleven_small_pods, running, two_halves, waiting
from tests.placement.support import local_volume, term
from tests.queue.gang_support import RACK, members

HOSTNAME = "kubernetes.io/hostname"


def job(name, **spec):
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
FAIL = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}


def test_eleven_small_pods_block_a_job_of_four_nodes(tmp_path):
    cluster = "--snapshot", write(tmp_path / "cluster.yaml", *eleven_small_pods())
    ran = fastfit("defrag", *cluster, "-o", "json")
    sources, targets = ({each[end] for each in ran.data["moves"]} for end in ("from", "to"))
    assert (ran.code, len(ran.data["moves"]), len(sources), sources & targets) == (0, 4, 4, set())
    assert ran.data["unblocks"] == [f"default/job-{index}" for index in range(4)]
    assert "4 moves would let default/job run" in fastfit("defrag", "job-2", *cluster).out
    summary = fastfit("top", *cluster, "-o", "json").data["summary"]
    assert (summary["scatteredGpuMemoryMiB"], summary["strandedGpuMemoryMiB"]) == (88 * CARD - 99000, 77000)
    assert "Scattered" in fastfit("top", *cluster).out
    assert "fastfit defrag default/job-0" in fastfit("explain", "job-0", *cluster).out
    assert "--apply needs --server" in refusal("defrag", "--apply", *cluster)
    assert 'no unfinished pod "nobody"' in refusal("defrag", "nobody", *cluster).replace("'", '"')
    assert fastfit("defrag", "small-00", *cluster).code == 1


@pytest.mark.parametrize(
    ("options", "others", "code"),
    [
        ({}, [], 0),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, [], 1),
        ({"annotations": {"fastfit.dev/movable": "false"}}, [], 1),
        ({"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}, [], 1),
        ({"volumes": [{"name": "scratch", "emptyDir": {}}]}, [], 1),
        ({"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]}, [], 0),
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}, local_volume("data", "a"), 1),
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}, local_volume("data", "b"), 0),
        ({"kind": "Job"}, [job("first", podFailurePolicy={"rules": [FAIL]})], 1),
        ({}, [budget("first", 0)], 1),
    ],
)
def test_a_snapshot_keeps_what_the_rules_read(tmp_path, options, others, code):
    taken = tmp_path / "taken.json"
    whole = write(tmp_path / "whole.yaml", *two_halves(**options), *others)
    taken.write_text(fastfit("snapshot", "--snapshot", whole).out)
    ran = fastfit("defrag", "--snapshot", taken)
    assert (ran.code, ran.err) == (code, "")


def test_an_older_snapshot_is_said_to_lack_the_facts(tmp_path):
    older = tmp_path / "older.json"
    older.write_text(json.dumps({"kind": "List", "omitted": {}, "items": two_halves()}))
    assert "does not record all opt-outs" in fastfit("defrag", "--snapshot", older).err
    assert "does not record" in fastfit("explain", "big", "--snapshot", older).out


def test_a_job_that_ignores_evictions_needs_no_retry_to_spare():
    patient = job("first", backoffLimit=0, podFailurePolicy={"rules": [IGNORE, FAIL]})
    assert MoveWorld(*two_halves(kind="Job"), patient).plan() == [("first", "a", "b")]


@pytest.mark.parametrize(
    ("options", "others", "said"),
    [
        ({"kind": ""}, [], "2 without a controller"),
        ({"kind": "DaemonSet"}, [], "tied to a node"),
        ({"kind": "Workflow"}, [], "may not replace it"),
        ({"kind": "Job"}, [job("first", backoffLimit=0)], "may not replace it"),
        ({"kind": "Job"}, [job("first", backoffLimitPerIndex=0)], "may not replace it"),
        ({"kind": "Job"}, [job("first", podFailurePolicy={"rules": [FAIL, IGNORE]})], "may not replace it"),
        ({"annotations": {"fastfit.dev/gang-size": "1"}}, [], "in a gang"),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, [], "opted out"),
        ({"annotations": {"fastfit.dev/movable": "false"}}, [], "opted out"),
        ({"volumes": [{"name": "scratch", "emptyDir": {}}]}, [], "with local data"),
        ({"priorityClassName": "system-node-critical"}, [], "critical"),
        ({"schedulerName": "volcano"}, [], "may not ask fastfit"),
        ({}, [budget("first", 0)], "disruption budget"),
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}, [], "could not be checked"),
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}, local_volume("data", "a"), ""),
        ({"nodeSelector": {HOSTNAME: "a"}}, [], ""),
        ({"affinity": {"podAntiAffinity": term("second")}}, [], ""),
        ({"affinity": {"podAffinity": term("absent")}}, [], ""),
        ({}, [node("b", [CARD], taints=[{"key": "own", "effect": "NoSchedule"}])], ""),
    ],
)
def test_a_pod_that_may_not_move_or_has_no_place_stays(options, others, said):
    assert MoveWorld(*two_halves()).plan() == [("first", "a", "b")]
    answer = MoveWorld(*two_halves(**options), *others).defrag()
    assert (answer.moves, answer.reason, said in answer.message) == ([], "NoMoves", True)


def test_a_pod_is_young_from_its_start_however_long_it_waited():
    world = MoveWorld(*two_halves())
    first = world.pods()["first"]
    world.put(first | {"status": first["status"] | {"startTime": "2023-11-14T22:13:00Z"}})
    assert "younger than moves.minAgeSeconds" in world.defrag().message
    world.now += 600
    assert world.plan() == [("first", "a", "b")]


def test_no_move_is_planned_for_work_that_fits_or_lacks_quota_or_whose_room_is_coming():
    assert MoveWorld(*two_halves(), node("c", [CARD])).defrag().reason == "Fits"
    capped = MoveWorld(*two_halves(), quota("q", {"limits.nvidia.com/gpumem": "20000"}))
    assert (capped.plan(), run_now(capped.moves.scattered())) == ([], 0)
    world = MoveWorld(*two_halves())
    run_now(world.cluster.delete(POD, "default", "second"))
    world.now -= 1
    assert world.defrag().reason == "RoomComing"


def test_a_pod_changes_cards_on_a_node_with_no_cpu_to_spare():
    pods = running("x", "a", 6000, 0, cpu="2"), running("y", "a", 7000, 1, cpu="2")
    (move,) = (
        MoveWorld(node("a", [CARD] * 2, cpu="5"), *pods, *waiting(pod("big", CARD, cpu="1"))).defrag().moves
    )
    assert (move.pod, move.to, move.from_cards, move.to_cards) == ("default/x", "a", ["GPU-a-0"], ["GPU-a-1"])


def test_a_pod_makes_way_for_the_one_that_makes_way():
    nodes = node("a", [CARD]), node("b", [10000]), node("c", [5000])
    world = MoveWorld(*nodes, running("x", "a", 9000), running("y", "b", 4000), *waiting(pod("big", CARD)))
    assert world.plan() == [("y", "b", "c"), ("x", "a", "b")]


def test_two_pods_that_repel_each_other_do_not_go_to_one_node():
    apart = {"labels": {"app": "web"}, "affinity": {"podAntiAffinity": term("web")}}
    nodes = [node(name, [CARD]) for name in "abcd"]
    pods = [running("x", "a", **apart), running("y", "b", **apart), *(running(n, n, kind="") for n in "cd")]
    plan = MoveWorld(*nodes, *pods, *waiting(*members("job", 2))).plan()
    assert sorted(to for *_, to in plan) == ["c", "d"]


def test_a_gang_gets_its_room_in_one_rack():
    nodes = [node(name, [CARD], labels={RACK: name[0]}) for name in ("a1", "a2", "b1", "b2")]
    pods = [running("p", "a1", kind=""), running("q", "b1"), running("r", "b2"), running("s", "a2")]
    job = members("job", 2, notes={"fastfit.dev/required-topology": RACK})
    assert sorted(source for _, source, _ in MoveWorld(*nodes, *pods, *waiting(*job)).plan()) == ["b1", "b2"]


def test_no_room_is_made_for_a_member_outside_the_rack_of_its_running_gang():
    nodes = [node(name, [CARD], labels={RACK: name[0]}) for name in ("a1", "b1", "b2")]
    first, second = members("job", 2, size=1, notes={"fastfit.dev/required-topology": RACK})
    world = MoveWorld(*nodes, running("p", "b1"), running("q", "b2", kind=""), first)
    assert world.schedule() == {"job-0": "a1"}
    world.put(*waiting(second))
    assert (world.plan("job-1"), world.plan()) == ([], [])


def test_room_that_would_not_suffice_in_all_is_not_scattered():
    world = MoveWorld(*two_halves())
    assert run_now(world.moves.scattered()) == 20000
    world.put(running("third", "b", 6000))
    assert run_now(world.moves.scattered()) == 0


def fewest_direct_moves(loads: list[list[int]], wanted: int) -> int | None:
    """Tries every set of pods of every card, on every other card."""
    for count in range(1, 4):
        for card, own in enumerate(loads):
            for going in itertools.combinations(own, count):
                others = [at for at in range(len(loads)) if at != card]
                for places in itertools.product(others, repeat=count):
                    used = [sum(each) for each in loads]
                    used[card] += wanted - sum(going)
                    for size, at in zip(going, places, strict=True):
                        used[at] += size
                    if max(used) <= CARD:
                        return count
    return None


def test_no_plan_is_longer_than_an_exhaustive_search_finds():
    rng, planned = random.Random(1), 0
    for _ in range(60):
        loads = [[1000 * rng.randint(1, 5) for _ in range(3)] for _ in range(4)]
        wanted = CARD - min(map(sum, loads)) + 1000 * rng.randint(1, min(map(sum, loads)) // 1000)
        pods = [
            running(f"p{card}-{index}", f"n{card // 2}", size, card % 2)
            for card, own in enumerate(loads)
            for index, size in enumerate(own)
        ]
        world = MoveWorld(node("n0", [CARD] * 2), node("n1", [CARD] * 2), *pods, *waiting(pod("big", wanted)))
        if fewest := fewest_direct_moves(loads, wanted):
            planned += 1
            assert 0 < len(world.plan()) <= fewest, (loads, wanted)
    assert planned > 30


@pytest.mark.parametrize(("retries", "moves"), [(1, 0), (2, 2)])
def test_no_plan_evicts_more_pods_of_a_job_than_it_has_retries(retries, moves):
    workers = [running(name, "a", 3000, kind="Job") for name in "xy"]
    for each in workers:
        each["metadata"]["ownerReferences"][0]["name"] = "train"
    others = running("z", "b", 2000, kind=""), *waiting(pod("big", CARD)), job("train", backoffLimit=retries)
    assert len(MoveWorld(node("a", [CARD]), node("b", [CARD]), *workers, *others).plan()) == moves

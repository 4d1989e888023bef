"""kube-scheduler offers 100 nodes of many, and tries a nominated node first."""

import asyncio
import json

import pytest

from extender.cluster.interface import ApiError
from extender.cluster.kinds import POD
from extender.cluster.pacing import run_now
from extender.ledger.records import STEERED_TO
from extender.model.timing import EXPECTED_RUNTIME
from extender.scheduling.refusals import SENT_ON_AT_ONCE
from extender.server.verbs import SENT_ON
from tests.dra import objects as dra
from tests.e2e.builders import node, placed_pod, pod
from tests.mig import links
from tests.queue.gang_support import RACK, ZONE, GangWorld, members
from tests.queue.line_support import PATIENCE, LineWorld
from tests.queue.support import TURNED_AWAY
from tests.server.support import Loopback

SMALL, LARGE = 8_000, 40_000
SAMPLE = [f"n{index}" for index in range(100)]
CLAIM = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
ENDS = {EXPECTED_RUNTIME: "10h"}


class SampledWorld(GangWorld):
    """The sample's cards are small, and in zone a."""

    def __init__(self, *objects, **settings):
        super().__init__(*(node(name, [SMALL], labels={ZONE: "a"}) for name in SAMPLE), *objects, **settings)

    def call(self, name, nodes, path="/place?sample=true"):
        """The reply. Its "Setback" is the error, or SENT_ON for either way of saying so."""
        body = {"Pod": self.pods()[name], "NodeNames": nodes}
        reply = Loopback(self.runtime).call("POST", path, json=body).json()
        at_once = SENT_ON_AT_ONCE in (reply["FailedAndUnresolvableNodes"] or {}).values()
        return reply | {"Setback": SENT_ON if at_once else reply["Error"]}

    def attempt(self, name, passes=lambda node: True):
        """One try of kube-scheduler's, and a round of nominations. Return the last reply."""
        nominated, reply = self.nominated(name), {}
        if nominated and passes(nominated):
            reply = self.call(name, [nominated])
        if not reply.get("NodeNames"):
            reply = self.call(name, SAMPLE)
        if not reply["NodeNames"]:
            # kube-scheduler clears only a nomination that the try began with.
            kept = {} if nominated else {"nominatedNodeName": self.nominated(name)}
            self.put(self.pods()[name] | {"status": TURNED_AWAY | kept})
        self.steer()
        return reply

    def steer(self, seconds=0):
        self.now += seconds
        for _ in range(2):
            asyncio.run(self.core.steering.keep())

    def nominated(self, name):
        return self.pods()[name].get("status", {}).get("nominatedNodeName", "")

    def is_marked(self, name):
        return STEERED_TO in self.pods()[name]["metadata"].get("annotations", {})


class SampledLine(SampledWorld, LineWorld):
    pass


def large(name, **labels):
    return node(
        name, [LARGE], labels={{"zone": ZONE, "rack": RACK}[key]: each for key, each in labels.items()}
    )


def test_a_pod_that_fits_the_sample_costs_no_write():
    world = SampledWorld(large("x"), pod("p", 1000))
    before = world.pods()["p"]
    assert (world.attempt("p")["NodeNames"], world.pods()["p"]) == (["n0"], before)


@pytest.mark.parametrize("path", ["/place?sample=true", "/filter?sample=true"])
def test_room_outside_the_sample_is_held_and_nominated(path):
    world = SampledWorld(large("x"), pod("p", LARGE), pod("later", LARGE))
    assert world.call("p", SAMPLE, path)["Setback"] == SENT_ON
    world.steer()
    assert (world.nominated("p"), world.place("later")) == ("x", [])
    assert world.ledger.pods_in("default")["p"].state.nominated == ""
    assert world.call("p", ["x"], path)["NodeNames"] == ["x"]


def test_a_pod_is_nominated_before_it_is_refused_and_has_nowhere_to_preempt():
    world = SampledWorld(large("x"), pod("p", LARGE, priority=10), pod("low", nodeName="x"))
    reply = world.call("p", SAMPLE)
    assert (reply["Error"], reply["NodeNames"], list(reply["FailedNodes"])) == ("", [], ["n0"])
    assert (set(reply["FailedAndUnresolvableNodes"]), world.nominated("p")) == ({*SAMPLE[1:], "x"}, "x")
    assert world.core.scheduler.preempt(world.record("p"), {"x": [world.record("low").uid]}) == []


def test_a_pod_whose_nomination_kube_scheduler_will_clear_gets_an_error():
    world = SampledWorld(large("x"), large("y"), pod("p", LARGE, volumes=CLAIM))
    assert [world.attempt("p", lambda _: False)["Error"] for _ in range(2)] == ["", SENT_ON]


@pytest.mark.parametrize("status", [403, 409, None], ids=["forbidden", "conflict", "silence"])
def test_a_pod_that_cannot_be_nominated_in_time_gets_an_error(monkeypatch, status):
    async def fail(*_):
        if status is None:
            await asyncio.Event().wait()
        raise ApiError(status, "no")

    world = SampledWorld(large("x"), pod("p", LARGE))
    with monkeypatch.context() as patched:
        patched.setattr(world.core.cluster, "patch", fail)
        assert world.call("p", SAMPLE)["Error"] == SENT_ON
    if status == 409:
        world.put(world.pods()["p"] | {"status": TURNED_AWAY})
    world.steer()
    assert world.nominated("p") == "x"


@pytest.mark.parametrize(("path", "offered"), [("/place", SAMPLE), ("/place?sample=true", SAMPLE[:99])])
def test_a_whole_offer_is_taken_at_its_word(path, offered):
    world = SampledWorld(large("x"), pod("p", LARGE))
    reply = world.call("p", offered, path)
    world.steer()
    assert (reply["Setback"], reply["NodeNames"], world.nominated("p"), world.held()) == ("", [], "", [])


@pytest.mark.parametrize(("volumes", "named"), [([], 5), (CLAIM, 100)])
def test_a_refusal_names_each_node_that_kube_scheduler_may_have_refused(volumes, named):
    busy = [pod(f"busy-{index}", cpu="64", nodeName=f"x{index}") for index in range(8)]
    nodes = [large(f"x{index}") for index in range(8)]
    reply = SampledWorld(*nodes, *busy, pod("p", LARGE, cpu="1", volumes=volumes)).attempt("p")
    assert reply["FailedNodes"] == {f"x{index}": "Insufficient cpu" for index in range(8)}
    assert list(reply["FailedAndUnresolvableNodes"]) == SAMPLE[:named]


def test_a_nomination_ends_with_its_node_and_with_its_time():
    world = SampledWorld(
        large("x"), large("y"), pod("p", LARGE, volumes=CLAIM), pod("q", LARGE, volumes=CLAIM)
    )
    assert [world.attempt(name)["Setback"] for name in "pq"] == [SENT_ON, SENT_ON]
    world.put(node("x", [LARGE], unschedulable=True))
    world.steer()
    assert (world.nominated("p"), world.is_marked("p"), world.nominated("q")) == ("", False, "y")
    world.steer(31)
    assert (world.nominated("q"), world.held()) == ("", [])


def test_a_new_leader_withdraws_only_its_predecessors_nominations():
    preempting = pod("preempting", LARGE) | {"status": {"nominatedNodeName": "n1"}}
    world = SampledWorld(large("x"), pod("p", LARGE), preempting)
    world.attempt("p")
    world.restart()
    world.steer()
    assert (world.nominated("p"), world.is_marked("p"), world.nominated("preempting")) == ("", False, "n1")
    assert (world.attempt("p")["Setback"], world.nominated("p")) == (SENT_ON, "x")


def test_a_preemption_on_the_nominated_node_becomes_kube_schedulers_own():
    world = SampledWorld(large("x"), pod("p", LARGE, cpu="1", priority=10))
    world.attempt("p")
    world.put(pod("busy", cpu="64", nodeName="x"))
    world.call("p", SAMPLE)
    victim = world.ledger.pods_in("default")["busy"].uid
    assert world.core.scheduler.preempt(world.record("p"), {"x": [victim]}) == ["x"]
    world.steer()
    assert world.ledger.pods_in("default")["p"].state.nominated == "x"


def test_one_failed_nomination_turns_the_search_to_the_samples_zone():
    others = [large(f"{zone}{index}", zone=zone) for zone in "bc" for index in range(10)]
    world = SampledWorld(*others, large("x", zone="a"), pod("p", LARGE, volumes=CLAIM))
    replies = [world.attempt("p", "x".__eq__) for _ in range(3)]
    assert [each["Setback"] or each["NodeNames"] for each in replies] == [SENT_ON, SENT_ON, ["x"]]


def test_a_search_that_keeps_failing_ends_in_a_refusal_and_goes_on_slowly():
    world = SampledWorld(
        *(large(f"x{index}", zone="a") for index in range(6)), pod("p", LARGE, volumes=CLAIM)
    )
    passes = "x5".__eq__
    assert [world.attempt("p", passes)["Setback"] for _ in range(5)] == [SENT_ON] * 3 + ["", ""]
    assert (world.nominated("p"), world.held()) == ("", [])
    for _ in range(12):
        for _ in range(12):
            world.steer(0 if world.nominated("p") else 10)
        if (reply := world.attempt("p", passes))["NodeNames"]:
            break
        assert not reply["Setback"]
    assert reply["NodeNames"] == ["x5"]


def test_a_slow_search_leaves_the_nomination_of_a_preemptor_alone():
    world = SampledWorld(
        *(large(f"x{index}", zone="a") for index in range(6)), pod("p", LARGE, volumes=CLAIM)
    )
    for _ in range(4):
        world.attempt("p", lambda _: False)
    world.steer(60)
    world.steer()
    world.put(world.pods()["p"] | {"status": TURNED_AWAY | {"nominatedNodeName": "n1"}})
    assert not world.call("p", SAMPLE)["NodeNames"]
    world.steer(10)
    assert world.nominated("p") == "n1"


def test_no_node_is_nominated_that_anti_affinity_rules_out():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "a"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    resident = pod("resident", nodeName="x", affinity=apart)
    world = SampledWorld(large("x"), large("y"), resident, pod("p", LARGE, labels={"app": "a"}))
    world.attempt("p")
    assert world.nominated("p") == "y"


def test_a_preferred_node_outside_the_sample_is_worth_one_try():
    def liking(zone, weight):
        wanted = {"key": ZONE, "operator": "In", "values": [zone]}
        return {"weight": weight, "preference": {"matchExpressions": [wanted]}}

    terms = {"preferredDuringSchedulingIgnoredDuringExecution": [liking("a", 1), liking("b", 9)]}
    world = SampledWorld(large("x", zone="b"), pod("p", 1000, affinity={"nodeAffinity": terms}))
    assert (world.attempt("p")["Setback"], world.nominated("p")) == (SENT_ON, "x")
    assert world.attempt("p", lambda _: False)["NodeNames"] == SAMPLE


def test_a_slot_that_links_chose_stays_outside_the_sample():
    notes = {"hami.io/gpu-scheduler-policy": "topology-aware"}
    bridged = node("x", [SMALL] * 4, annotations=links([f"GPU-x-{at}" for at in range(4)], [1200] * 6))
    world = SampledWorld(node("n0", [SMALL] * 4), bridged, *members("g", 2, notes=notes, gpus=2))
    assert (world.attempt("g-0").get("Error"), world.held()) == (SENT_ON, ["x", "x"])


def test_a_retry_nominates_the_room_that_came():
    world = SampledWorld(large("x"), placed_pod("old", "x", "GPU-x-0", LARGE), pod("p", LARGE))
    world.attempt("p")
    world.drop("old")
    assert (world.retry(), world.nominated("p")) == (["p"], "x")


@pytest.mark.parametrize("passes", [True, False])
def test_nobody_is_evicted_for_a_pod_with_a_volume_until_kube_scheduler_passes_the_node(passes):
    victim, urgent = placed_pod("victim", "x", "GPU-x-0", LARGE), pod("p", LARGE, priority=10, volumes=CLAIM)
    world = SampledWorld(large("x"), victim, urgent, preemption={"enabled": True})
    world.attempt("p")
    assert (world.preempt(), world.nominated("p")) == ([], "x")
    world.attempt("p", lambda _: passes)
    assert (world.preempt(), world.nominated("p")) == (["victim"] if passes else [], "")


def test_nobody_is_evicted_while_the_pod_fits_outside_the_sample():
    victim = placed_pod("victim", "n0", "GPU-n0-0", SMALL)
    others = [placed_pod(f"on-{name}", name, f"GPU-{name}-0", SMALL, priority=10) for name in SAMPLE[1:]]
    world = SampledWorld(
        large("x"), victim, *others, pod("p", SMALL, priority=10), preemption={"enabled": True}
    )
    assert (world.attempt("p")["Setback"], world.preempt()) == (SENT_ON, [])


def test_each_member_of_a_gang_is_woken_with_a_slot_of_its_own():
    blocker, gang = placed_pod("blocker", "x0", "GPU-x0-0", LARGE), members("g", 3, gpumem=LARGE)
    world = SampledWorld(*(large(f"x{index}") for index in range(3)), blocker, *gang)
    names = [each["metadata"]["name"] for each in gang]
    assert "GangDoesNotFit" in json.dumps([world.attempt(name) for name in names])
    world.drop("blocker")
    assert world.round() == names
    assert sorted(map(world.nominated, names)) == ["x0", "x1", "x2"]
    for name in names:
        (chosen,) = world.attempt(name)["NodeNames"]
        assert chosen == world.nominated(name)
        run_now(world.core.binder.bind("default", name, "", chosen))
    assert all(json.loads(each)["spec"].get("nodeName") for each in world.cluster.objects(POD))


@pytest.mark.parametrize("tied", [False, True])
def test_a_slot_comes_to_the_sample_unless_its_place_was_chosen_for_a_reason(tied):
    rack = node("rack", [SMALL, SMALL], labels={RACK: "1"})
    resident = placed_pod("resident", "rack", "GPU-rack-0", 4000)
    world = SampledWorld(
        rack,
        resident,
        *members("g", 2, notes={"fastfit.dev/preferred-topology": RACK} if tied else {}, gpumem=4000),
    )
    reply = world.attempt("g-0")
    assert (reply["Setback"], world.nominated("g-0")) == ((SENT_ON, "rack") if tied else ("", ""))


def test_room_that_the_queue_gave_comes_to_the_sample():
    resident = placed_pod("resident", "x", "GPU-x-0", 4000)
    world = SampledLine(node("x", [SMALL]), resident, pod("p", 4000))
    world.wait()
    assert world.held() == ["x"]
    assert (world.attempt("p")["NodeNames"], world.held()) == (["n0"], ["n0"])


def test_no_slot_moves_onto_the_room_that_is_kept_for_the_first_in_line():
    full = [placed_pod(f"on-{name}", name, f"GPU-{name}-0", SMALL) for name in SAMPLE[1:]]
    world = SampledLine(
        node("x", [4000]), *full, placed_pod("half", "n0", "GPU-n0-0", 4000, annotations=ENDS)
    )
    world.put(pod("first", SMALL, nodeSelector={"kubernetes.io/hostname": "n0"}))
    world.call("first", ["n0"])
    world.wait(PATIENCE + 1)
    world.put(pod("p", 4000))
    world.wait(1)
    assert world.runtime.waiting.queue.kept.nodes == {"n0"}
    assert (world.attempt("p")["Setback"], world.nominated("p")) == (SENT_ON, "x")


def test_room_is_kept_for_a_pod_with_a_volume_only_where_kube_scheduler_has_passed_it():
    world = SampledLine(large("x"), placed_pod("old", "x", "GPU-x-0", LARGE, annotations=ENDS))
    world.put(pod("first", LARGE, volumes=CLAIM))
    world.attempt("first")
    world.wait(PATIENCE + 1)
    assert world.runtime.waiting.queue.kept is None
    world.call("first", ["x", *SAMPLE[1:]])
    world.wait(1)
    assert world.runtime.waiting.queue.kept.nodes == {"x"}


def test_a_device_outside_the_sample_is_held_for_its_claim():
    claims = [dra.claim(name, dra.request(mib=LARGE)) for name in "pq"]
    pods = [dra.pod(name, name, schedulerName="fastfit-dra") for name in "pq"]
    devices = [dra.device_class(dra.HAMI), *dra.gpu_node("x", dra.HAMI, LARGE)]
    world = SampledWorld(*devices, *claims, *pods, dra={"allocate": True})
    assert [world.attempt(name)["Error"] for name in "pq"] == [SENT_ON, ""]
    assert [world.attempt(name)["NodeNames"] for name in "qp"] == [[], ["x"]]
    world.bind("p", "x")
    assert world.ledger.pods_in("default")["p"].node == "x"

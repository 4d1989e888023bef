import asyncio

import pytest

from extender import Admitted, BindError, Fastfit, InvalidInputError, Refused
from extender.runtime.sources import DEMO
from tests.cli.support import deployment
from tests.manifests import Clock, container, node, pod, used
from tests.placement.support import host, term


def test_the_demo_refuses_what_fits_only_in_total():
    result = Fastfit.load(DEMO).filter(pod("p", container(10240)))
    assert result.nodes == ["gpu-big", "gpu-mixed"]
    assert result.failed["gpu-small"].startswith("CardInsufficientMemory")


def test_instances_share_nothing():
    first, second = Fastfit.load([node("n", [1000])]), Fastfit.load([node("n", [1000])])
    first.bind(pod("p", container(1000)), "n")
    assert (used(first), used(second)) == ({"n-0": 1000}, {"n-0": 0})


def test_filter_charges_nothing_and_place_holds_for_thirty_seconds():
    clock = Clock()
    fit = Fastfit.load([node("n", [1000])], clock=clock)
    first, second = pod("first", container(600)), pod("second", container(600))
    assert fit.filter(first).nodes == fit.filter(second).nodes == ["n"]
    assert (fit.place(first), fit.place(first), fit.place(second)) == ("n", "n", None)
    clock.now += 29
    assert used(fit) == {"n-0": 600}
    clock.now += 1
    assert fit.place(second) == "n"
    with pytest.raises(BindError, match="CardInsufficientMemory"):
        fit.bind(first, "n")


def test_a_pod_that_waits_for_a_volume_is_held_longer():
    clock = Clock()
    fit = Fastfit.load([node("n", [1000])], clock=clock)
    fit.place(pod("p", container(600), volumes=[{"persistentVolumeClaim": {"claimName": "data"}}]))
    clock.now += 599
    assert used(fit) == {"n-0": 600}
    clock.now += 1
    assert used(fit) == {"n-0": 0}


def test_bind_moves_the_hold_and_deletion_ends_it():
    fit = Fastfit.load([node("a", [1000]), node("b", [1000])])
    moved, dropped = pod("moved", container(600)), pod("dropped", container(600))
    assert fit.place(moved) == "a"
    assert fit.bind(moved, "b") == fit.bind(moved, "b") == ["b-0"]
    with pytest.raises(BindError, match="already bound to node b"):
        fit.bind(moved, "a")
    assert fit.place(dropped) == "a"
    assert fit.delete("Pod", "dropped")
    assert used(fit) == {"a-0": 0, "b-0": 600}
    assert fit.delete("pod", "moved")
    assert not fit.delete("Pod", "moved")
    assert used(fit) == {"a-0": 0, "b-0": 0}


def test_a_hold_is_kept_though_later_neighbours_take_all_cores():
    fit = Fastfit.load([node("n", [1000])])
    early = pod("early", container(100))
    fit.place(early)
    fit.bind(pod("a", container(100, cores=50)), "n")
    fit.bind(pod("b", container(100, cores=50)), "n")
    assert fit.filter(pod("late", container(100))).nodes == []
    assert fit.bind(early, "n") == ["n-0"]


@pytest.mark.parametrize("order", [["a", "b", "c"], ["c", "b", "a"], ["b", "c", "a"]])
def test_ties_go_by_name(order):
    assert Fastfit.load([node(name, [1000]) for name in order]).place(pod("p", container(1)), order) == "a"


@pytest.mark.parametrize(("policy", "chosen"), [("binpack", "busy"), ("spread", "idle")])
def test_node_policies(policy, chosen):
    cluster = [node("busy", [1000]), node("idle", [1000]), pod("old", container(500), on="busy")]
    assert (
        Fastfit.load(cluster, settings={"gpu": {"nodePolicy": policy}}).place(pod("p", container(1)))
        == chosen
    )
    asking = pod("p", container(1), annotations={"hami.io/node-scheduler-policy": policy})
    assert Fastfit.load(cluster).place(asking) == chosen


@pytest.mark.parametrize(("policy", "cards"), [("binpack", ["n-1", "n-1"]), ("spread", ["n-0", "n-2"])])
def test_card_policies(policy, cards):
    old = pod("old", container(300), on="n", cards="n-1,NVIDIA,300,0:;")
    fit = Fastfit.load([node("n", [1000] * 3), old], settings={"gpu": {"cardPolicy": policy}})
    assert sorted(fit.bind(pod("p", container(200), container(200)), "n")) == cards


def test_an_unlocked_node_wins_among_equals():
    locked = node("a", [1000], annotations={"hami.io/mutex.lock": "2026-01-02T03:04:05Z,ns,other"})
    assert Fastfit.load([locked, node("b", [1000])]).place(pod("p", container(1))) == "b"


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (node("n", allocatable={"cpu": "many"}), "node n: allocatable cpu"),
        (pod("p", container(memory="4GB"), on="n"), "pod default/p"),
        ({"metadata": {"name": "x"}}, "no `kind`"),
    ],
)
def test_a_bad_object_changes_nothing(bad, message):
    fit = Fastfit.load([node("n", [1000]), pod("p", container(5), on="n")])
    before = fit.nodes()
    with pytest.raises(InvalidInputError, match=message):
        fit.apply(bad)
    assert fit.nodes() == before


def test_a_misspelt_setting_is_named():
    with pytest.raises(InvalidInputError, match="nodePolicey"):
        Fastfit(settings={"gpu": {"nodePolicey": "spread"}})


def test_it_works_inside_a_running_event_loop():
    async def bind():
        return Fastfit.load([node("n", [1000])]).bind(pod("p", container(1)), "n")

    assert asyncio.run(bind()) == ["n-0"]


def test_bind_judges_the_stored_pod_and_not_a_smaller_twin():
    old = pod("old", container(600), on="n", cards="n-0,NVIDIA,600,0:;")
    fit = Fastfit.load([node("n", [1000]), old, pod("p", container(600))])
    with pytest.raises(BindError, match="CardInsufficientMemory"):
        fit.bind(pod("p", container(100)), "n")
    assert used(fit) == {"n-0": 600}


def test_lists_are_unpacked_and_not_skipped():
    fit = Fastfit.load({"apiVersion": "v1", "kind": "List", "items": [node("n", [1000])]})
    bare = {key: value for key, value in pod("p", container(600), on="n").items() if key != "kind"}
    fit.apply({"apiVersion": "v1", "kind": "PodList", "items": [bare]})
    assert used(fit) == {"n-0": 600}


@pytest.mark.parametrize("name", [None, 5, ["n"]])
def test_a_node_name_that_is_no_text_is_refused(name):
    with pytest.raises(InvalidInputError, match="node: Expected `str`"):
        Fastfit.load([node("n", [1000])]).bind(pod("p"), name)


def replicas_by_place_and_bind(fit: Fastfit, template: dict) -> int:
    count = 0
    while True:
        replica = template | {"metadata": template["metadata"] | {"name": f"replica-{count}"}}
        if (chosen := fit.place(replica)) is None:
            return count
        fit.bind(replica, chosen)
        count += 1


@pytest.mark.parametrize("limit", ["anti-affinity", "quota"])
def test_copies_knows_the_rules_that_place_and_bind_leave_to_kubernetes(limit):
    cluster = [host(f"n{index}", [8000 if index else 6000]) for index in range(16)]
    app = deployment("web", 1000)
    template = app["spec"]["template"]
    template["metadata"]["labels"]["app"] = "web"
    if limit == "quota":
        cluster.append({"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"pods": 16}}})
    else:
        template["spec"]["affinity"] = {"podAntiAffinity": term("web")}
    fit = Fastfit.load(cluster)
    assert fit.copies(app) == 16
    for replicas, answer in ((16, Admitted), (17, Refused)):
        assert isinstance(fit.admit(app | {"spec": app["spec"] | {"replicas": replicas}}), answer)
    assert replicas_by_place_and_bind(fit, template) == 126


def test_admit_holds_room_only_when_told_to():
    fit, app = Fastfit.load([node("n", [1000])]), deployment("chat", 600)
    assert (fit.admit(app).admitted, used(fit)) == (True, {"n-0": 0})
    assert (fit.admit(app, reserve=True).admitted, used(fit)) == (True, {"n-0": 600})
    assert fit.admit(deployment("other", 600), name="other").resource == "gpu"


def test_explain_takes_a_manifest_or_a_name():
    fit = Fastfit.load([node("n", [1000]), pod("big", container(2000), namespace="team")])
    assert fit.explain("team/big").verdict == "NeverFits"
    assert fit.explain({"metadata": {"name": "p"}, "spec": {"containers": [{"name": "c"}]}}).node == "n"
    with pytest.raises(InvalidInputError, match="there is no pod 'big'"):
        fit.explain("big")


def test_planning_works_inside_a_running_event_loop():
    fit, app = Fastfit.load([node(f"n{index}", [1000]) for index in range(200)]), deployment("web", 600)

    async def plan():
        return fit.copies(app), len(fit.what_if(add=200, like="n0", manifests=app).starts)

    assert asyncio.run(plan()) == (200, 1)


def test_explain_sends_a_workload_to_admit():
    with pytest.raises(InvalidInputError, match="`admit` judges workloads"):
        Fastfit().explain({"kind": "Deployment", "metadata": {"name": "web"}})

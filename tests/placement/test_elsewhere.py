"""Running pods tried on other nodes, and trials on a cluster that is not the real one."""

import pytest

from extender.cluster.pacing import Pacer, run_now
from extender.placement.imagined import HOSTNAME, imagine
from extender.placement.movers import MoverReader
from extender.placement.statement import Statement
from extender.placement.together import Arrangement, Wanted, place_together
from tests.manifests import card, container, pod, quota, record, runtime_with
from tests.placement.support import REQUIRED, SPREAD, host, local_volume, on_host, running, term


def mover_of(core, name):
    return run_now(MoverReader(core.cluster, core.ledger, Pacer()).read(core.ledger.pods[f"uid-{name}"]))


def destinations(*objects):
    """The nodes, other than its own, that would take the pod named `mover`."""
    core = runtime_with(*objects).core
    mover, found = mover_of(core, "mover"), []
    for name in sorted(core.ledger.nodes.keys() - {"a"}):
        wanted = [Wanted(mover.successor, mover.ties, frozenset([name]))]
        gone = [(mover.running.uid, "a")]
        tried = run_now(place_together(core.ledger, core.reservations.neighbourhood, wanted, gone, Pacer()))
        if isinstance(tried, Arrangement):
            found.append(tried.pods[0].node)
    return found


ON_C = running("other", "c")


@pytest.mark.parametrize(
    ("spec", "others", "expected"),
    [
        ({}, [], "bc"),
        ({}, [running("other", "b", 500)], "c"),
        ({}, [quota("tight", gpumem=600)], "bc"),
        ({"nodeSelector": {HOSTNAME: "c"}}, [], "c"),
        ({"affinity": {"nodeAffinity": {REQUIRED: on_host("b")}}}, [], "b"),
        ({"tolerations": [{"key": "special", "operator": "Exists"}]}, [], "bcd"),
        ({"affinity": {"podAntiAffinity": term("other")}}, [ON_C], "b"),
        (
            {"affinity": {"podAntiAffinity": term("other", namespaces=["far"])}},
            [running("other", "c", namespace="far")],
            "b",
        ),
        ({}, [running("other", "b", affinity={"podAntiAffinity": term("mover")})], "c"),
        ({"affinity": {"podAffinity": term("other")}}, [ON_C], "c"),
        ({"affinity": {"podAffinity": term("other")}}, [], ""),
        ({"affinity": {"podAffinity": term("mover")}}, [], "bc"),
        ({"topologySpreadConstraints": SPREAD}, [running("twin", "b", app="mover")], "c"),
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}, local_volume("data", "a"), ""),
    ],
)
def test_a_running_pod_is_tried_under_its_own_rules(spec, others, expected):
    nodes = [*map(host, "abc"), host("d", taints=[{"key": "special", "effect": "NoSchedule"}])]
    assert destinations(*nodes, running("mover", "a", 600, **spec), *others) == list(expected)


def test_a_template_that_names_its_node_pins_the_pod():
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "namespace": "default"},
        "spec": {"template": {"spec": {"nodeName": "a"}}},
    }
    assert destinations(host("a"), host("b"), running("mover", "a"), deployment) == []


def test_a_volume_that_cannot_be_read_is_a_doubt():
    volumes = [{"persistentVolumeClaim": {"claimName": "data"}}]
    core = runtime_with(host("a"), running("mover", "a", volumes=volumes)).core
    assert mover_of(core, "mover").doubts == ("where the volume of its claim data can go is not known",)


def test_a_copy_of_a_node_is_healthy_and_has_only_its_daemons():
    taints = [{"key": key, "effect": "NoSchedule"} for key in ("gpu", "node.kubernetes.io/unschedulable")]
    cards = [1000, card("a-1", 1000, health=False)]
    core = runtime_with(
        host("a", cards, {"topology.topolvm.io/node": "a", "pool": "a"}, taints=taints, unschedulable=True),
        running("agent", "a", 100, owner=("DaemonSet", "agent")),
        running("web", "a", 900),
    ).core
    imagined = run_now(imagine(core.ledger, Pacer(), without=["a"]))
    names = [imagined.add_like("a") for _ in range(2)]

    assert list(imagined.ledger.nodes) == names == ["a-new-1", "a-new-2"]
    copy = imagined.ledger.nodes["a-new-2"]
    assert copy.labels == {HOSTNAME: "a-new-2", "topology.topolvm.io/node": "a-new-2", "pool": "a"}
    assert ([each.key for each in copy.taints], copy.cordoned) == (["gpu"], False)
    used = imagined.ledger.tally("a-new-2")
    assert [(each.id, each.state, used.use(each).memory) for each in copy.cards] == [
        ("a-new-2/a-0", "ready", 100),
        ("a-new-2/a-1", "ready", 0),
    ]
    assert (list(core.ledger.nodes), len(core.ledger.pods)) == (["a"], 2)


def test_an_imagined_cluster_keeps_holds_and_quotas_and_takes_no_real_room():
    core = runtime_with(host("a"), host("b"), quota("cap", gpumem=1300)).core
    ledger, wanted = core.ledger, record(core.ledger, pod("", container(600)) | {"metadata": {}})
    ledger.holds.put("slot", Statement(ledger).fits_on(wanted, "a"), "reserved")
    imagined = run_now(imagine(ledger, Pacer()))
    added = imagined.add_like("a")

    assert sorted(Statement(imagined.ledger).scan(wanted).passed()) == [added, "b"]
    imagined.settle(Statement(imagined.ledger).fits_on(wanted, added))
    assert Statement(imagined.ledger).best(wanted) is None
    assert Statement(ledger).scan(wanted).passed() == ["b"]
    imagined.take_away(added)
    assert Statement(imagined.ledger).scan(wanted).passed() == ["b"]

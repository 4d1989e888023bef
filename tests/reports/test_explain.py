import asyncio
import re

import pytest

from extender.ledger import reasons
from tests.e2e.builders import allocation, card, container, namespace, node, placed_pod, pod, quota
from tests.e2e.processes import ROOT
from tests.queue.support import World

BUSY = (
    node("n1", [16384]),
    node("n2", [16384, 24576]),
    node("plain"),
    node("tainted", [81920], taints=[{"key": "team", "value": "b", "effect": "NoSchedule"}]),
    placed_pod("a", "n1", "GPU-n1-0", 12288),
    placed_pod("b", "n2", "GPU-n2-0", 16384),
    placed_pod("chat-0", "n2", "GPU-n2-1", 15360, namespace="team-a"),
)


def explained(manifest, *objects, sees=lambda namespace: True):
    world = World(*objects)
    result = asyncio.run(world.runtime.explain(manifest, sees))
    assert len(world.ledger.holds) == 0
    return result


def changes(result):
    return [(each.message, each.node) for each in result.changes]


def test_a_shortage_comes_with_groups_numbers_and_changes():
    result = explained(pod("p", 12288), *BUSY)
    assert (result.verdict, result.fits) == ("DoesNotFitNow", False)
    assert result.message == (
        "does not fit now: needs 12288 MiB on one card; the most free is 9216 on n2/GPU-n2-1, "
        "held by team-a/chat-0"
    )
    assert [(each.reason, each.count, each.nodes) for each in result.groups] == [
        ("CardInsufficientMemory", 2, ["n1", "n2"]),
        ("Insufficient", 1, ["plain"]),
        ("TaintToleration", 1, ["tainted"]),
    ]
    assert [(each.node, each.available) for each in result.nearest_misses[:2]] == [
        ("n2", "9216"),
        ("n1", "4096"),
    ]
    assert changes(result) == [
        ("set nvidia.com/gpumem to 9216", "n2"),
        ("tolerate team=b:NoSchedule", "tainted"),
        ("stop default/a", "n1"),
    ]
    assert result.smallest_change == result.changes[0]
    assert explained(pod("p", 9216), *BUSY).cards == ["GPU-n2-1"]
    assert not explained(pod("p", 9217), *BUSY).fits


def test_other_namespaces_pods_are_not_named_to_a_tenant():
    result = explained(pod("p", 20000), *BUSY, sees=lambda namespace: namespace == "default")
    assert "held by a pod in another namespace" in result.message
    assert "chat-0" not in repr(result)
    assert "team-a" not in repr(result)


def test_the_uid_of_a_pod_elsewhere_tells_nothing_about_it():
    manifest = pod("p", 1000)
    manifest["metadata"]["uid"] = "team-a/chat-0"
    assert explained(manifest, *BUSY).verdict == "Fits"


@pytest.mark.parametrize(
    ("manifest", "objects", "message", "change"),
    [
        (
            pod("p", 30000),
            [node("n1", [16384, 24576])],
            "needs 30000 MiB on one card; the largest has 24576 on n1/GPU-n1-1",
            "set nvidia.com/gpumem to 24576",
        ),
        (
            pod("p", 1000, gpus=4),
            [node("n1", [16384] * 2)],
            "NodeInsufficientDevice: needs 4 cards, has 2",
            "set nvidia.com/gpu to 2",
        ),
        (
            pod("p", cpu="100"),
            [node("n1")],
            "needs 100 of cpu; the most that a node has is 64 on n1",
            "lower the pod's request for cpu to 64",
        ),
        (
            pod("p", 1000, annotations={"nvidia.com/use-gputype": "H100"}),
            [node("n1", [16384])],
            "CardTypeMismatch: GPU type or mode not allowed",
            "remove the annotation nvidia.com/use-gputype",
        ),
        (
            pod("p", 1000),
            [node("n1", [16384], unschedulable=True)],
            "node(s) were unschedulable",
            "uncordon n1",
        ),
        (
            pod("p", 8000),
            [node("n1", [16384]), quota("q", {"limits.nvidia.com/gpumem": "1000"})],
            "needs 8000 MiB; the quota of namespace default has 1000 of 1000 left",
            "raise limits.nvidia.com/gpumem to 8000 in the quota of namespace default",
        ),
        (
            pod("p", 30000, nodeSelector={"zone": "a"}),
            [node("n1", [16384])],
            "node(s) didn't match Pod's node affinity/selector",
            "remove the nodeSelector, and set nvidia.com/gpumem to 16384",
        ),
        (
            pod("p", containers=[container("a", 10000), container("b", 10000)]),
            [node("n1", [16384])],
            "its containers need 20000 MiB in all; free over all cards is 16384 on n1",
            "set nvidia.com/gpumem to 8192",
        ),
    ],
)
def test_never_fits(manifest, objects, message, change):
    result = explained(manifest, *objects)
    assert (result.verdict, result.message) == ("NeverFits", f"never fits this cluster: {message}")
    assert result.smallest_change.message == change


def test_a_passing_shortage_does_not_hide_a_card_that_is_too_small():
    result = explained(
        pod("p", 30000, cpu="2"), node("n1", [16384], cpu="4"), pod("a", cpu="3", nodeName="n1")
    )
    assert result.verdict == "NeverFits"
    assert "the largest has 16384" in result.message


@pytest.mark.parametrize(
    ("manifest", "objects", "message"),
    [
        (
            pod("p", cpu="2"),
            [node("n1", cpu="4"), pod("a", cpu="2500m", nodeName="n1")],
            "needs 2 of cpu; the most free is 1500m on n1",
        ),
        (
            pod("p", 1000, cores=50),
            [node("n1", [16384]), placed_pod("a", "n1", "GPU-n1-0", 1000, cores=70)],
            "needs 50 free cores on one card; the most free is 30 on n1/GPU-n1-0, held by default/a",
        ),
        (
            pod("p", 1000, cores=100),
            [node("n1", [16384]), placed_pod("a", "n1", "GPU-n1-0", 1000)],
            "needs one card to itself; containers in the way: 1 on n1/GPU-n1-0, held by default/a",
        ),
        (
            pod("p", 8000, gpus=2),
            [node("n1", [16384] * 2), placed_pod("a", "n1", "GPU-n1-1", 10000)],
            "needs 8000 MiB on each of 2 cards; the most free is 6384 on n1/GPU-n1-1, held by default/a",
        ),
        (
            pod("p", 8000),
            [
                node("n1", [card("ill", 80000, health=False), card("full", 80000, 1), card("well", 16384)]),
                placed_pod("only", "n1", "full", 1),
                placed_pod("a", "n1", "well", 10000),
            ],
            "needs 8000 MiB on one card; the most free is 6384 on n1/well, held by default/a",
        ),
        (
            pod("p", 8000, nodeSelector={"kubernetes.io/hostname": "n2"}),
            [
                *(node(name, [16384]) for name in ("n1", "n2")),
                placed_pod("a", "n1", "GPU-n1-0", 5000),
                quota("q", {"limits.nvidia.com/gpumem": "10000"}),
            ],
            "needs 8000 MiB; the quota of namespace default has 5000 of 10000 left",
        ),
    ],
)
def test_does_not_fit_now(manifest, objects, message):
    result = explained(manifest, *objects)
    assert (result.verdict, result.message) == ("DoesNotFitNow", f"does not fit now: {message}")
    assert result.smallest_change


@pytest.mark.parametrize(
    ("manifest", "objects", "cause"),
    [
        (pod("p", 1000, schedulerName="volcano"), [node("n1", [16384])], "OtherScheduler"),
        (pod("p", 1000, schedulingGates=[{"name": "queue"}]), [node("n1", [16384])], "SchedulingGated"),
        (pod("p", 1000, nodeName="n1"), [node("n1", [16384])], "RefusedAtCreation"),
        (pod("p", 1000), [node("n1")], "NoDevicePlugin"),
        (pod("p", 1000), [], "NoNodes"),
        (pod("p", 1000) | {"status": {"phase": "Failed"}}, [node("n1", [16384])], "Finished"),
    ],
)
def test_a_dull_cause_comes_first(manifest, objects, cause):
    result = explained(manifest, *objects)
    assert [each.reason for each in result.causes] == [cause]
    assert result.message.startswith(result.causes[0].message)


def test_whole_cards_that_were_taken_by_default_are_pointed_out():
    stock = pod("stock", gpus=1, nodeName="n1", annotations=allocation("n1", "GPU-n1-0,NVIDIA,16384,100:;"))
    [cause] = explained(pod("p", 1000), node("n1", [16384]), stock).causes
    assert (cause.reason, cause.message.split()[0]) == ("NeighbourTookWholeCard", "default/stock")
    result = explained(pod("p", gpus=1), node("n1", [16384]), placed_pod("a", "n1", "GPU-n1-0", 1000))
    assert [each.reason for each in result.causes] == ["WholeCardByDefault"]
    assert result.smallest_change.message == "set nvidia.com/gpumem to 15384"


def test_a_manifest_is_judged_as_the_webhook_would_store_it_and_a_stored_pod_as_it_is():
    objects = node("n1", [16384]), placed_pod("a", "n1", "GPU-n1-0", 1000)
    objects += (namespace("default", annotations={"fastfit.dev/default-gpu-memory": "8Gi"}),)
    stock = pod("p", gpus=1, schedulerName="default-scheduler")
    result = explained(stock, *objects)
    assert (result.verdict, result.causes) == ("Fits", [])
    result = explained(stock, *objects, stock)
    assert (result.fits, result.causes[0].reason) == (False, "OtherScheduler")


@pytest.mark.parametrize("scheduler", ["default-scheduler", "volcano"])
def test_another_scheduler_does_not_hold_up_a_pod_whose_cards_are_only_counted(scheduler):
    stock, machine = pod("p", gpus=1, schedulerName=scheduler), node("n1")
    machine["status"]["allocatable"]["nvidia.com/gpu"] = "2"
    result = explained(stock, machine, stock)
    assert (result.verdict, result.causes) == ("Fits", [])
    assert ["volcano" in each for each in result.warnings] == [True] * (scheduler == "volcano")


def test_a_fit_names_what_is_left_to_kube_scheduler():
    manifest = pod(
        "p", 1000, volumes=[{"persistentVolumeClaim": {"claimName": "c"}}], resourceClaims=[{"name": "r"}]
    )
    assert explained(manifest, node("n1", [16384]), node("n2")).message == (
        "fits on 1 of 2 nodes, best on n1; kube-scheduler still checks volumes, resource claims"
    )


def test_a_bound_pod_is_not_placed_again():
    result = explained(BUSY[-1], *BUSY)
    assert (result.verdict, result.node, result.cards) == ("Scheduled", "n2", ["GPU-n2-1"])


def test_a_pod_does_not_stand_in_its_own_way():
    world = World(node("n1", [16384]), pod("p", 16384))
    assert world.place("p") == ["n1"]
    assert asyncio.run(world.runtime.explain(pod("p", 16384))).fits


def test_every_reason_is_in_the_manual():
    source = (ROOT / "extender/ledger/reasons.py").read_text()
    names = set(re.findall(r'(?:Reason|_cards)\(\s*"(\w+)"', source))
    assert names > {reason.name for reason in reasons._FIXED.values()}
    for module in (
        "reports/explain/explanation.py",
        "reports/explain/causes.py",
        "reports/explain/pods.py",
    ):
        names |= set(re.findall(r'Cause\(\s*"(\w+)"', (ROOT / "extender" / module).read_text()))
    documented = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/reasons.md").read_text(), re.MULTILINE)
    assert names - set(documented) == set()

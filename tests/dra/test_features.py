"""Reservations, preemption and plans, on cards that come through claims."""

import asyncio
import sys
from functools import cache

import pytest

from extender import Fastfit
from extender.cluster.kinds import RESOURCE_CLAIM
from extender.cluster.pacing import Pacer
from extender.devices.dra import cel
from extender.devices.dra.cel import Selector, SelectorError
from extender.devices.dra.devices import read_devices
from extender.model.decoding import convert
from extender.model.dra import SliceSpec
from extender.placement.imagined import imagine
from extender.placement.movers import MoverReader
from extender.placement.statement import Statement
from extender.settings import Settings
from tests.apps.support import World as AppWorld
from tests.apps.support import workload
from tests.dra.objects import HAMI, NVIDIA, allocated, claim, device_class, gpu_node, pod, request, template
from tests.dra.support import Site
from tests.e2e import builders
from tests.manifests import record
from tests.queue.support import World as QueueWorld
from tests.reports.test_takeover import BY_CLAIM, check

ALLOCATING = {"dra": {"allocate": True}}
HALF = request(mib=8192, cores=0)


def app(replicas):
    return workload("chat", replicas, pod=pod("p", template="half", schedulerName="fastfit-dra")["spec"])


def test_an_app_reserves_devices_before_its_template_exists_and_its_pods_get_them():
    world = AppWorld(device_class(HAMI), *gpu_node("a", HAMI, 16384), claim("other", HALF), **ALLOCATING)
    assert world.admit(app(3), template("half", HALF))["code"] != 200
    answer = world.admit(app(2), template("half", HALF), reserve=True)
    assert answer["guaranteed"], answer
    world.restart()
    assert world.schedule(pod("stranger", "other", schedulerName="fastfit-dra")) is None
    world.add(template("half", HALF))
    for name in ("chat-1", "chat-2"):
        made = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}]}
        world.add(claim(name, HALF))
        assert world.schedule(world.create(app(2), name) | {"status": made}) == "a"
    assert (world.slots(), world.ledger.gpu_used("default").memory) == ([], 16384)


@pytest.mark.parametrize("plain", [False, True])
def test_nothing_is_guaranteed_where_kube_scheduler_chooses_the_device(plain):
    world = AppWorld(
        device_class(HAMI, "nvidia.com/gpu"), *gpu_node("a", HAMI, 16384), template("half", HALF)
    )
    spec = {"schedulerName": "fastfit"} if plain else pod("p", template="half")["spec"]
    answer = world.admit(workload("chat", gpus=1, pod=spec), reserve=True)
    assert (answer["code"], answer["guaranteed"]) == (200, False)
    assert any("kube-scheduler chooses the DRA devices" in each for each in answer["warnings"])


def test_a_preemptor_waits_for_its_victims_claim_and_evicts_nobody_else():
    def running(name, device):
        held = allocated(claim(name, request(NVIDIA)), "a", device, name, driver=NVIDIA)
        return held, pod(name, name, nodeName="a", priority=len(name))

    world = QueueWorld(
        *(device_class(NVIDIA), *gpu_node("a", NVIDIA, 16384, 16384), claim("high", request(NVIDIA))),
        *running("low", "gpu-0"),
        *running("lowish", "gpu-1"),
        preemption={"enabled": True},
        **ALLOCATING,
    )
    urgent = pod("high", "high", schedulerName="fastfit-dra", priority=100)
    world.turn_away(urgent)
    assert world.preempt() == ["low"]
    world.keep()
    world.turn_away(urgent)
    assert world.preempt() == []
    world.cluster.drop(RESOURCE_CLAIM, "default", "low")
    assert world.place("high") == ["a"]


def test_an_imagined_cluster_keeps_shared_claims_and_its_new_nodes_match():
    taken = allocated(claim("c", request()), "a", "gpu-0", memory="16Gi", cores="100")
    site = Site(device_class(HAMI), *gpu_node("a", HAMI, 16384), taken, template("half", HALF))
    imagined = asyncio.run(imagine(site.ledger, Pacer(active=False)))
    waiting = record(site.ledger, pod("p", template="half"))
    assert Statement(imagined.ledger).best(waiting) is None
    added = imagined.add_like("a")
    assert Statement(imagined.ledger).best(waiting).node == added


def test_the_python_api_shows_the_cards():
    [node] = Fastfit.load(gpu_node("a", NVIDIA, 16384)).nodes()
    assert [(card["id"], card["model"]) for card in node["cards"]] == [("a-0", "NVIDIA T4")]


@pytest.mark.parametrize(
    ("expression", "why"),
    [
        ("[1, 2, 3].all(a, " * 4 + "true" + ")" * 4, "too long"),
        ("cel.bind(a, 'xx', " + "cel.bind(a, a + a, " * 9 + "a == ''" + ")" * 10, "too long"),
        ("'a'.replace('a', 'aa') == ''", "replace"),
        ("device.attributes['gpu.nvidia.com'].missing == 1", "missing"),
        ("quantity('many') == quantity('1')", "many"),
        ("semver('1.0.0').isLessThan(quantity('1'))", "version"),
        ("1", "not true or false"),
        ("1 +", "Syntax error"),
    ],
)
def test_a_selector_that_is_costly_or_wrong_is_an_error(expression, why):
    [device] = read_devices(convert(gpu_node("a", NVIDIA, 16384)[1]["spec"], SliceSpec, "slice"))
    with pytest.raises(SelectorError, match=f": .*{why}"):
        Selector(expression).matches(device)


def test_explain_measures_only_the_cards_that_the_claim_matches():
    only = request(mib=8192, cores=0, where=[f"device.attributes['{HAMI}'].uuid == 'a-0'"])
    taken = allocated(claim("c", request()), "a", "gpu-0", memory="12Gi", cores="0")
    site = Site(device_class(HAMI), *gpu_node("a", HAMI, 16384, 16384), taken, template("t", only))
    [miss] = site.explain(pod("p", template="t")).nearest_misses
    assert (miss.card, miss.available, miss.needed) == ("a-0", "4096", "8192")


def test_a_claim_without_cores_shares_a_card_whose_cores_are_all_taken():
    taken = allocated(claim("c", request()), "a", "gpu-0", memory="8Gi", cores="100")
    nodes = (*gpu_node("a", HAMI, 16384), *gpu_node("b", HAMI, 16384))
    site = Site(
        device_class(HAMI), *nodes, taken, template("t", HALF), template("u", request(mib=1, cores=1))
    )
    assert site.why_not(pod("p", template="t")) == {}
    assert site.why_not(pod("p", template="u")) == {"a": "CardInsufficientCore"}


@pytest.mark.parametrize("scheduler", ["fastfit", "fastfit-dra"])
def test_a_drained_pod_gets_a_new_claim_from_its_template(scheduler):
    made = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "c"}], "phase": "Running"}
    owner = {"ownerReferences": [{"kind": "ReplicaSet", "name": "r", "uid": "r", "controller": True}]}
    running = pod("p", template="t", nodeName="a", metadata=owner, schedulerName=scheduler) | {"status": made}
    taken = allocated(claim("c", HALF), "a", "gpu-0", "p", memory="8Gi", cores="0")
    nodes = (*gpu_node("a", HAMI, 16384), *gpu_node("b", HAMI, 4096), *gpu_node("c", HAMI, 16384))
    settings = {"dra": {"allocate": scheduler == "fastfit-dra"}}
    site = Site(device_class(HAMI), *nodes, template("t", HALF), taken, running, **settings)
    imagined = asyncio.run(imagine(site.ledger, Pacer(active=False), without=["a"]))
    mover = asyncio.run(
        MoverReader(site.cluster, site.ledger, Pacer(active=False)).read(site.ledger.pods["uid-p"])
    )
    assert Statement(imagined.ledger).best(mover.successor).node == "c"


@pytest.fixture
def without_cel(monkeypatch):
    monkeypatch.setattr(cel, "_environment", cache(cel._environment.__wrapped__))
    monkeypatch.setattr(cel, "_compiled", cel._compiled.__wrapped__)
    monkeypatch.setitem(sys.modules, "cel_expr_python", None)


def test_without_the_cel_library_a_plain_request_is_left_to_kube_scheduler_or_told_why(without_cel):
    cluster = device_class(NVIDIA, builders.GPU), *gpu_node("a", NVIDIA, 16384)
    assert Site(*cluster).why_not(builders.pod("p", gpus=1)) == {}
    assert Site(*cluster).why_not(builders.pod("p", gpus=2)).keys() == {"a"}
    [cause] = (
        Site(*cluster, **ALLOCATING).explain(builders.pod("p", gpus=1, schedulerName="fastfit-dra")).causes
    )
    assert (cause.reason, "extra [dra]" in cause.message) == ("SelectorNotSupported", True)


def test_without_the_cel_library_claims_are_counted_and_refused_by_name(without_cel):
    taken = allocated(claim("c", HALF), "a", "gpu-0", memory="8Gi", cores="0")
    site = Site(device_class(HAMI), *gpu_node("a", HAMI, 16384), taken, template("t", HALF), **ALLOCATING)
    assert site.used() == {"a-0": 8192}
    assert "extra [dra]" in site.explain(pod("p", template="t", schedulerName="fastfit-dra")).message


@pytest.mark.parametrize("allocate", [False, True])
def test_a_gang_is_warned_where_kube_scheduler_chooses_its_devices(allocate):
    site = Site(
        device_class(HAMI), *gpu_node("a", HAMI, 16384), template("t", HALF), dra={"allocate": allocate}
    )
    gang = {"labels": {"fastfit.dev/gang": "g"}, "annotations": {"fastfit.dev/gang-size": "2"}}
    answer = asyncio.run(site.runtime.webhook.review(pod("p", template="t", metadata=gang), "default"))
    assert any("dra.allocate" in each for each in answer.warnings) != allocate


def test_the_takeover_check_sees_the_cards_that_a_class_serves():
    running = builders.pod("running", gpus=1, nodeName="a") | {"status": BY_CLAIM}
    cluster = device_class(NVIDIA, builders.GPU), *gpu_node("a", NVIDIA, 16384), running
    assert check(*cluster, builders.pod("p", gpus=1)) == []
    assert check(*cluster, builders.pod("p", gpus=2)) == [("Pod default/p", "NeverFits", True)]


def test_the_takeover_check_names_the_claims_that_dra_allocate_would_refuse():
    taken = allocated(claim("c", request()), "a", "gpu-0", "running", memory="16Gi", cores="100")
    templates = {
        "good": template("good", HALF),
        "nic": template("nic", request("net.example.com")),
        "odd": template("odd", HALF, constraints=[{"matchAttribute": "a/b"}]),
    }
    found = check(
        *(device_class(HAMI, builders.GPU), device_class("net.example.com"), *gpu_node("a", HAMI, 16384)),
        *templates.values(),
        *(pod(name, template=name, schedulerName="default-scheduler") for name in templates),
        *(taken, pod("running", "c", nodeName="a"), builders.pod("plain", gpus=1)),
        settings=convert(ALLOCATING, Settings, "settings"),
    )
    assert found == [("Pod default/odd", "NeverFits", True)]

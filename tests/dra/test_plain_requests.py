"""A plain request for cards, where a DeviceClass serves it and fastfit is the allocator."""

import asyncio

import msgspec
import pytest

from extender.cluster import kinds
from extender.cluster.interface import ApiError
from extender.placement.probes import Probe
from extender.scheduling.bind.binding import BindError
from tests import manifests
from tests.apps.support import World as AppWorld
from tests.apps.support import workload
from tests.dra import objects
from tests.dra.objects import HAMI, NVIDIA, device_class, gpu_node
from tests.dra.support import Site
from tests.dra.test_allocation import PROFILE, fail
from tests.e2e.builders import GPU
from tests.manifests import container


def plain(*containers, scheduler=PROFILE, **more):
    return manifests.pod("p", *(containers or [container(gpu=1)]), schedulerName=scheduler, **more)


def serving(driver, *more):
    return Site(
        device_class(driver, GPU), *gpu_node("a", driver, 16384, 16384), *more, dra={"allocate": True}
    )


def claims(site):
    return [msgspec.json.decode(each) for each in site.cluster.objects(kinds.RESOURCE_CLAIM)]


def named(site):
    return site.stored(kinds.POD, "p")["status"].get("extendedResourceClaimStatus")


@pytest.mark.parametrize("driver", [HAMI, NVIDIA])
def test_bind_makes_a_claim_and_tells_the_kubelet_which_container_has_which_device(driver):
    site = serving(driver, plain(container(gpu=1), {}, container(gpu=1)))
    site.bind("p", "a")
    [made], status = claims(site), named(site)
    assert status["resourceClaimName"] == made["metadata"]["name"]
    assert made["metadata"]["ownerReferences"][0]["uid"] == "uid-p"
    devices = {each["request"]: each["device"] for each in made["status"]["allocation"]["devices"]["results"]}
    given = {each["containerName"]: devices[each["requestName"]] for each in status["requestMappings"]}
    assert given.keys() == {"c0", "c2"} and set(given.values()) == {"gpu-0", "gpu-1"}
    assert site.holders() == {"a-0": ["default/p"], "a-1": ["default/p"]}
    assert site.used() == {"a-0": 16384, "a-1": 16384}


def test_a_failed_bind_frees_the_card_and_the_next_try_reuses_the_claim():
    site = serving(HAMI, plain())
    fail(site, "post", "binding", 403)
    with pytest.raises(BindError):
        site.bind("p", "a")
    assert not any(site.used().values()) and not claims(site)[0].get("status")
    site.bind("p", "a")
    assert len(claims(site)) == 1 and sum(site.used().values()) == 16384


def test_a_pod_that_then_goes_to_a_device_plugin_names_no_claim():
    site = serving(NVIDIA, manifests.node("b", allocatable={GPU: "1"}), plain())
    fail(site, "post", "binding", 403)
    with pytest.raises(BindError):
        site.bind("p", "a")
    assert named(site)
    site.bind("p", "b")
    assert not named(site)


def test_a_late_write_of_the_claims_name_stops_the_binding():
    site = serving(NVIDIA, manifests.node("b", allocatable={GPU: "1"}), plain())
    post = site.cluster.post

    async def overtaken(*arguments):
        site.cluster.post = post
        late = {"status": {"extendedResourceClaimStatus": {"resourceClaimName": "old"}}}
        await site.cluster.patch(kinds.POD, "default", "p", late, "status")
        raise ApiError(409, "changed")

    site.cluster.post = overtaken
    with pytest.raises(BindError):
        site.bind("p", "b")
    assert not site.stored(kinds.POD, "p")["spec"].get("nodeName")


def test_a_new_leader_undoes_the_claim_of_an_unbound_pod():
    site = serving(HAMI, plain())

    async def die(*_):
        raise asyncio.CancelledError

    site.cluster.post = die
    with pytest.raises(asyncio.CancelledError):
        site.bind("p", "a")
    after = serving(HAMI, site.stored(kinds.POD, "p"), *claims(site))
    assert sum(after.used().values()) == 16384
    asyncio.run(after.core.binder.settle_earlier_allocations())
    assert not any(after.used().values())


@pytest.mark.parametrize(
    "pod",
    [plain(scheduler="fastfit"), plain(inits=[container(gpu=1)]), plain(container(1024, gpu=0))],
    ids=["another profile", "an init container", "a share"],
)
def test_what_fastfit_would_make_no_claim_for_stays_off_the_cards(pod):
    assert serving(HAMI).why_not(pod).keys() == {"a"}


@pytest.mark.parametrize(("extended", "scheduler"), [(GPU, PROFILE), (None, "fastfit")])
def test_the_webhook_sends_it_to_the_profile_while_a_class_serves_it(extended, scheduler):
    webhook = serving(HAMI, device_class(HAMI, extended)).runtime.webhook
    assert (
        webhook.mutated(plain(scheduler="default-scheduler"), "default")["spec"]["schedulerName"] == scheduler
    )


def test_a_pod_with_another_drivers_claim_keeps_kube_schedulers_allocator():
    site = serving(
        HAMI, device_class("net.example.com"), objects.template("nic", objects.request("net.example.com"))
    )
    both = plain(
        scheduler="default-scheduler", resourceClaims=[{"name": "n", "resourceClaimTemplateName": "nic"}]
    )
    assert site.runtime.webhook.mutated(both, "default")["spec"]["schedulerName"] == "fastfit"


def test_an_apps_plain_request_is_guaranteed():
    world = AppWorld(device_class(HAMI, GPU), *gpu_node("a", HAMI, 16384), dra={"allocate": True})
    app = workload("chat", gpus=1, pod={"schedulerName": PROFILE})
    answer = world.admit(app, reserve=True)
    assert answer["guaranteed"], answer
    world.restart()
    assert world.schedule(plain()) is None
    assert world.schedule(world.create(app, "chat-1")) == "a"


@pytest.mark.parametrize("extended", [None, GPU])
@pytest.mark.parametrize("allocate", [False, True])
def test_a_share_gets_no_card_without_a_claim_though_reports_show_its_room(extended, allocate):
    site = Site(device_class(HAMI, extended), *gpu_node("a", HAMI, 16384), dra={"allocate": allocate})
    uncounted = manifests.pod("p", {"resources": {"limits": {"nvidia.com/gpumem": "100"}}})
    assert site.why_not(uncounted) == {"a": "Insufficient"}
    assert Probe(resource=GPU, cards=1, gpu_memory=16384).fits(site.ledger)


@pytest.mark.parametrize("failover", [False, True])
def test_a_pod_that_has_finished_gives_its_card_back(failover):
    site = serving(NVIDIA, plain())
    site.bind("p", "a")
    running = site.stored(kinds.POD, "p")
    site.put(done := running | {"status": running["status"] | {"phase": "Succeeded"}})
    if failover:
        site = serving(NVIDIA, done, *claims(site))
    assert sum(site.used().values()) == 16384
    asyncio.run(site.core.binder.free_ended_claims())
    assert not any(site.used().values()) and not claims(site)[0].get("status")


def test_a_running_pod_that_the_ledger_does_not_show_keeps_its_card():
    site = serving(NVIDIA, plain())
    site.bind("p", "a")
    site.ledger.remove_pod("uid-p")
    asyncio.run(site.core.binder.free_ended_claims())
    assert claims(site)[0]["status"]["allocation"]

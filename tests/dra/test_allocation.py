"""fastfit chooses the devices: what it writes, what it undoes, and what it refuses."""

import asyncio

import pytest

from extender.cluster import kinds
from extender.cluster.interface import ApiError
from extender.devices.dra.allocation import FINALIZER
from extender.model.errors import InvalidInputError
from extender.runtime.runtime import Runtime
from extender.scheduling.bind.binding import BindError
from extender.scheduling.profile import merged_config
from tests import manifests
from tests.dra import objects
from tests.dra.objects import HAMI, NVIDIA, claim, device_class, gpu_node, request, resource_slice, whole
from tests.dra.support import Site

PROFILE = "fastfit-dra"


def pod(name, claim=None, template=None, **more):
    return objects.pod(name, claim, template, schedulerName=PROFILE, **more)


def allocating(*more, **settings):
    return Site(device_class(HAMI), device_class(NVIDIA), *more, dra={"allocate": True}, **settings)


def one_card(*more, **settings):
    wanted = claim("c", request(mib=4096, cores=0))
    return allocating(*gpu_node("a", HAMI, 16384), wanted, pod("p", "c"), *more, **settings)


def results(site, name="c"):
    allocation = site.stored(kinds.RESOURCE_CLAIM, name).get("status", {}).get("allocation")
    return allocation["devices"]["results"] if allocation else []


def users(site, name="c"):
    return [each["name"] for each in site.stored(kinds.RESOURCE_CLAIM, name)["status"].get("reservedFor", ())]


def assert_untouched(site):
    stored = site.stored(kinds.RESOURCE_CLAIM, "c")
    assert not any((stored.get("status"), *map(stored["metadata"].get, ("finalizers", "annotations"))))
    assert site.used() == {"a-0": 0}


def fail(site, method, subresource, status, times=1):
    """Make such calls fail unsent. Return them, so that a test can have one land late."""
    real, caught = getattr(site.cluster, method), []

    async def call(*arguments):
        if subresource in arguments[3:] and len(caught) < times:
            caught.append(lambda: real(*arguments))
            raise ApiError(status, "injected")
        return await real(*arguments)

    setattr(site.cluster, method, call)
    return caught


def test_bind_writes_the_allocation_with_both_configurations():
    config = [{"opaque": {"driver": HAMI, "parameters": {"kind": "Some"}}}]
    site = one_card(device_class(HAMI, config=config), claim("c", request(mib=4096, cores=5), config=config))
    site.bind("p", "a")
    [result], stored = results(site), site.stored(kinds.RESOURCE_CLAIM, "c")
    assert (result["device"], result["consumedCapacity"]) == ("gpu-0", {"memory": "4Gi", "cores": "5"})
    assert (users(site), stored["metadata"]["finalizers"]) == (["p"], [FINALIZER])
    assert stored["status"]["allocation"]["devices"]["config"] == [
        config[0] | {"source": "FromClass", "requests": ["gpu"]},
        config[0] | {"source": "FromClaim"},
    ]
    assert (site.used(), site.holders()) == ({"a-0": 4096}, {"a-0": ["default/p"]})


@pytest.mark.parametrize(
    ("policy", "mib", "taken"),
    [
        ({"default": "2Gi", "validRange": {"min": "1Gi", "step": "1Gi"}}, 1025, 2048),
        ({"default": "2Gi", "validRange": {"min": "1Gi", "step": "1Gi"}}, None, 2048),
        ({"default": "2Gi", "validValues": ["2Gi", "8Gi"]}, 3000, 8192),
    ],
)
def test_a_request_is_rounded_by_the_devices_policy(policy, mib, taken):
    site = one_card(*gpu_node("a", HAMI, 16384, policy=policy), claim("c", request(mib=mib, cores=0)))
    site.place(pod("p", "c"))
    assert site.used() == {"a-0": taken}
    site.bind("p", "a")
    assert site.used() == {"a-0": taken}


def test_a_refused_binding_undoes_the_allocation():
    site = one_card()
    fail(site, "post", "binding", 403)
    with pytest.raises(BindError):
        site.bind("p", "a")
    assert_untouched(site)


@pytest.mark.parametrize(("method", "subresource"), [("post", "binding"), ("patch", "status")])
def test_a_write_whose_reply_was_lost_cannot_land_once_it_is_undone(method, subresource):
    site = one_card()
    lost = fail(site, method, subresource, 0)
    with pytest.raises(BindError):
        site.bind("p", "a")
    with pytest.raises(ApiError, match="has changed"):
        asyncio.run(lost[0]())
    assert_untouched(site)


def test_an_allocation_that_may_land_stays_charged_even_if_its_pod_goes():
    site = one_card()
    lost = fail(site, "patch", "status", 0)
    get = site.cluster.get

    async def down_after_the_write(kind, *key):
        if lost:
            raise ApiError(0, "injected")
        return await get(kind, *key)

    site.cluster.get = down_after_the_write
    with pytest.raises(BindError):
        site.bind("p", "a")
    site.cluster.drop(kinds.POD, "default", "p")
    assert site.used() == {"a-0": 4096}
    site.cluster.get = get
    asyncio.run(site.core.binder.settle_earlier_allocations())
    assert_untouched(site)


@pytest.mark.parametrize(("method", "subresource"), [("post", "binding"), ("patch", "status")])
def test_a_new_leader_shuts_out_and_undoes_what_the_old_one_began(method, subresource):
    site = one_card()
    real, in_flight = getattr(site.cluster, method), []

    async def die(*arguments):
        if subresource not in arguments[3:]:
            return await real(*arguments)
        in_flight.append(arguments)
        raise asyncio.CancelledError

    setattr(site.cluster, method, die)
    with pytest.raises(asyncio.CancelledError):
        site.bind("p", "a")
    setattr(site.cluster, method, real)
    site.core = Runtime(site.cluster, site.core.settings).core
    site.ledger = site.core.ledger
    asyncio.run(site.core.catch_up(relist=True))
    with pytest.raises(ApiError, match="has changed"):
        asyncio.run(real(*in_flight[0]))
    assert_untouched(site)


def test_pods_that_share_a_claim_follow_the_first_and_a_failed_one_leaves_it_allocated():
    site = one_card(*gpu_node("b", HAMI, 16384), pod("q", "c"), pod("r", "c"))
    [node] = site.place(pod("p", "c")).nodes()
    assert site.place(pod("q", "c")).nodes() == [node]
    site.bind("p", node)
    site.bind("q", node)
    fail(site, "post", "binding", 403)
    with pytest.raises(BindError):
        site.bind("r", node)
    assert (users(site), len(results(site)), sum(site.used().values())) == (["p", "q"], 1, 4096)


def test_selectors_choose_among_the_cards_of_a_node():
    cards = [whole("gpu-0", "T4"), whole("gpu-1", "A100", 81920, "NVIDIA A100", "8.0.0")]
    newer = f"device.attributes['{NVIDIA}'].cudaComputeCapability.compareTo(semver('8.0.0')) >= 0"
    site = allocating(manifests.node("a"), resource_slice("s", "a", NVIDIA, cards))
    site.put(
        claim("c", request(NVIDIA, where=[newer])), claim("d", request(NVIDIA, where=[newer])), pod("p", "c")
    )
    site.bind("p", "a")
    assert results(site) == [{"request": "gpu", "driver": NVIDIA, "pool": "a", "device": "gpu-1"}]
    assert site.why_not(pod("q", "d")).keys() == {"a"}


@pytest.mark.parametrize(
    ("wanted", "reason", "named"),
    [
        (claim("c", request(), constraints=[{"matchAttribute": "a/b"}]), "ClaimNotSupported", "constraints"),
        (claim("c", request(allocationMode="All")), "ClaimNotSupported", "allocationMode All"),
        (claim("c", request(adminAccess=True)), "ClaimNotSupported", "adminAccess"),
        (claim("c", request(tolerations=[{"key": "k"}])), "ClaimNotSupported", "tolerations"),
        (
            claim("c", {"name": "x", "firstAvailable": [{"deviceClassName": HAMI}]}),
            "ClaimNotSupported",
            "first",
        ),
        (claim("c", request(), request("nic", name="nic")), "ClaimNotSupported", "another driver"),
        (claim("c", request(), request(where=["false"], name="x")), "ClaimNotMatched", "selectors"),
        (claim("c"), "ClaimNotSupported", "no requests"),
        (
            claim(
                "c", request(NVIDIA, where=["device.capacity['gpu.nvidia.com'].memory == quantity('1Gi')"])
            ),
            "ClaimNotSupported",
            "taints",
        ),
        (
            claim(
                "c", request(NVIDIA, where=["device.capacity['gpu.nvidia.com'].memory == quantity('2Gi')"])
            ),
            "ClaimNotSupported",
            "consumesCounters",
        ),
        (claim("c", request(where=["url('x') == 1"])), "SelectorNotSupported", "url"),
        (claim("c", request("missing")), "DeviceClassNotFound", "missing"),
        (claim("other", request()), "ClaimNotFound", "gpu"),
    ],
)
def test_what_cannot_be_evaluated_is_refused_by_name(wanted, reason, named):
    odd = [
        whole("gpu-0", "tainted", 1024, taints=[{"key": "k", "effect": "NoSchedule"}]),
        whole("gpu-1", "divisible", 2048, consumesCounters=[{"counterSet": "s"}]),
    ]
    nic = device_class("nic")
    site = allocating(
        *gpu_node("a", HAMI, 16384), resource_slice("s", "a", NVIDIA, odd), nic, wanted, pod("p", "c")
    )
    [refusal] = site.place(pod("p", "c")).failures().values()
    assert (refusal.name, named in refusal.text) == (reason, True)
    assert named in site.explain(pod("p", "c")).message
    with pytest.raises(BindError):
        site.bind("p", "a")


def test_no_other_profile_gets_these_devices():
    site = one_card(device_class(HAMI, "nvidia.com/gpu"))
    assert site.why_not(objects.pod("q", "c")) == {"a": "ClaimForOtherProfile"}
    assert site.why_not(manifests.pod("plain", manifests.container(gpu=1))) == {"a": "CardForClaims"}
    assert site.runtime.webhook.mutated(objects.pod("q", "c"), "default")["spec"]["schedulerName"] == PROFILE
    theirs = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    with pytest.raises(InvalidInputError, match="without their devices"):
        merged_config(theirs, "http://127.0.0.1:1", site.core.settings)


def test_a_pod_is_woken_when_its_claim_appears():
    site = allocating(*gpu_node("a", HAMI, 16384), pod("p", "c"))
    assert site.place(pod("p", "c")).nodes() == []
    asyncio.run(site.runtime.waiting.retries.retry())
    assert not site.stored(kinds.POD, "p")["metadata"].get("annotations")
    site.put(claim("c", request()))
    asyncio.run(site.runtime.waiting.retries.retry())
    assert "fastfit.dev/retried-at" in site.stored(kinds.POD, "p")["metadata"]["annotations"]


def test_a_small_card_somewhere_does_not_stop_a_pod_with_a_large_and_a_small_request():
    both = claim("c", request(mib=10000, cores=0), request(mib=1000, cores=0, name="small"))
    site = allocating(*gpu_node("a", HAMI, 16384), *gpu_node("b", HAMI, 8192), both, pod("p", "c"))
    assert site.why_not(pod("p", "c")) == {"b": "ClaimNotMatched"}
    site.bind("p", "a")
    assert site.used() == {"a-0": 11000, "b-0": 0}


def test_requests_that_have_no_device_in_common_are_refused_by_name():
    own = [request(where=[f"device.attributes['{HAMI}'].uuid == 'a-{n}'"], name=f"r{n}") for n in range(2)]
    site = allocating(*gpu_node("a", HAMI, 16384, 16384), claim("c", *own))
    assert "match different devices" in site.explain(pod("p", "c")).message


def test_a_controllers_pod_waits_for_the_template_that_decides_its_scheduler():
    site = allocating(device_class("nic"))
    owner = {"ownerReferences": [{"kind": "ReplicaSet", "name": "r", "uid": "r", "controller": True}]}

    def scheduler(metadata):
        new = objects.pod("p", template="t", metadata=metadata, schedulerName="default-scheduler")
        return asyncio.run(site.runtime.webhook.review(new, "default")).pod["spec"]["schedulerName"]

    with pytest.raises(InvalidInputError, match="ResourceClaimTemplate t does not exist yet"):
        scheduler(owner)
    assert scheduler({}) == PROFILE
    site.put(objects.template("t", request("nic")))
    assert scheduler(owner) == "default-scheduler"
    site.put(objects.template("t", request()))
    assert scheduler(owner) == PROFILE

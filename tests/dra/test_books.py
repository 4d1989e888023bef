"""Slices and claims as cards and charges, while kube-scheduler chooses the devices."""

import asyncio
import itertools
import json
import subprocess
import sys

import msgspec
import pytest

from extender.cluster import kinds
from extender.cluster.export import export
from extender.reports.nodes import view_node
from tests import manifests
from tests.dra.objects import (
    HAMI,
    NVIDIA,
    allocated,
    claim,
    device_class,
    gpu_node,
    pod,
    request,
    resource_slice,
    shared,
    template,
    whole,
)
from tests.dra.support import Site
from tests.manifests import container

GPU = "nvidia.com/gpu"


def chat(*pods, node="a", device="gpu-0", mib=4096):
    return allocated(
        claim("chat", request(mib=mib, cores=0)), node, device, *pods, memory=f"{mib}Mi", cores="0"
    )


def test_only_the_newest_generation_of_a_pool_of_the_two_drivers_gives_cards():
    site = Site(
        manifests.node("a"),
        resource_slice("old", "a", NVIDIA, [whole("gpu-0", "GPU-old")]),
        resource_slice("new", "a", NVIDIA, [whole("gpu-0", "GPU-new", 24576), {"name": "gpu-1"}], 2),
        resource_slice("nic", "a", "net.example.com", [{"name": "eth0"}]),
    )
    cards = view_node(site.ledger, "a").cards
    assert [(each.id, each.memory) for each in cards] == [("GPU-new", 24576), (f"{NVIDIA}/a/gpu-1", 0)]
    site.cluster.drop(kinds.RESOURCE_SLICE, "", "new")
    assert site.used() == {"GPU-old": 0}


def test_a_claim_is_charged_once_in_whatever_order_it_is_seen():
    node, cards = gpu_node("a", HAMI, 16384)
    objects = [node, cards, chat("p", "q"), pod("p", "chat", nodeName="a"), pod("q", "chat", nodeName="a")]
    for order in itertools.permutations(objects):
        site = Site()
        site.put(*order)
        assert site.used() == {"a-0": 4096}
        assert site.ledger.gpu_used("default").memory == 4096


def test_a_claim_is_charged_for_as_long_as_it_is_allocated():
    site = Site(*gpu_node("a", HAMI, 16384), chat())
    assert site.holders() == {"a-0": ["default/claim:chat"]}
    site.put(chat("p"), pod("p", "chat", nodeName="a"))
    assert (site.used(), site.holders()) == ({"a-0": 4096}, {"a-0": ["default/p"]})
    site.cluster.drop(kinds.POD, "default", "p")
    assert site.used() == {"a-0": 4096}
    site.put(claim("chat", request()))
    assert (site.used(), site.ledger.charges("a"), site.ledger.dra.claim_books.users) == ({"a-0": 0}, {}, {})


def test_a_claim_counts_again_when_its_device_is_back():
    node, cards = gpu_node("a", HAMI, 16384)
    site = Site(node, cards, chat("p"), pod("p", "chat", nodeName="a"))
    site.cluster.drop(kinds.RESOURCE_SLICE, "", "a-0")
    assert site.used() == {}
    site.put(cards)
    assert site.used() == {"a-0": 4096}


def test_admin_access_takes_nothing_and_an_exclusive_device_is_taken_whole():
    watcher = allocated(claim("watch", request(NVIDIA)), "a", "gpu-0", driver=NVIDIA)
    watcher["status"]["allocation"]["devices"]["results"][0]["adminAccess"] = True
    user = allocated(claim("use", request(NVIDIA)), "a", "gpu-1", driver=NVIDIA)
    assert Site(*gpu_node("a", NVIDIA, 16384, 16384), watcher, user).used() == {"a-0": 0, "a-1": 16384}


def test_partitions_are_no_cards_and_are_charged_on_theirs():
    counters = {"consumesCounters": [{"counterSet": "gpu-0"}]}
    part = whole("gpu-0-1g", "MIG-1", 5120, **counters)
    part["attributes"]["parentUUID"] = {"string": "GPU-0"}
    cards = resource_slice("s", "a", NVIDIA, [whole("gpu-0", "GPU-0", 40960, **counters), part])
    site = Site(manifests.node("a"), cards)
    assert site.used() == {"GPU-0": 0}
    site.put(allocated(claim("c", request(NVIDIA)), "a", "gpu-0-1g", driver=NVIDIA))
    assert site.used() == {"GPU-0": 40960}


def test_a_card_that_hamis_plugin_lists_too_is_one_card():
    cards = resource_slice("s", "a", HAMI, [shared("gpu-0", "a-0")])
    running = manifests.pod("old", container(8192), on="a", cards="a-0,NVIDIA,8192,0:;")
    site = Site(manifests.node("a", [16384]), cards, chat(), running)
    assert site.used() == {"a-0": 12288}
    assert site.why_not(manifests.pod("p", container(4097))) == {"a": "CardInsufficientMemory"}


def test_cards_that_a_plugin_counts_too_are_counted_once():
    cards = resource_slice("s", "a", NVIDIA, [whole("gpu-0", "GPU-0"), whole("gpu-1", "GPU-1")])
    site = Site(
        manifests.node("a", allocatable={GPU: "2"}),
        cards,
        allocated(claim("c", request(NVIDIA)), "a", "gpu-0", "p", driver=NVIDIA),
        pod("p", "c", nodeName="a"),
        manifests.pod("plain", container(gpu=1), on="a"),
    )
    assert site.holders() == {"GPU-0": ["default/p"], "GPU-1": ["default/plain"]}
    assert site.why_not(manifests.pod("third", container(gpu=1))).keys() == {"a"}


@pytest.mark.parametrize(("policy", "best"), [("binpack", "a"), ("spread", "b")])
def test_a_pod_with_a_claim_is_steered_by_the_policy(policy, best):
    site = Site(
        *gpu_node("a", HAMI, 16384),
        *gpu_node("b", HAMI, 16384),
        manifests.node("plugin", [16384]),
        device_class(HAMI),
        chat(),
        template("small", request(mib=1024, cores=0)),
        gpu={"nodePolicy": policy},
    )
    assert site.place(pod("p", template="small")).nodes() == [best]


def test_a_hold_and_the_allocation_that_follows_it_are_one_charge():
    wanted = claim("chat", request(mib=12288, cores=0))
    site = Site(*gpu_node("a", HAMI, 16384, 16384), device_class(HAMI), wanted, pod("p", "chat"))
    [guess] = site.place(pod("p", "chat")).held.card_ids
    other = {"a-0": "1", "a-1": "0"}[guess]
    site.put(chat("p", device=f"gpu-{other}", mib=12288))
    assert sum(site.used().values()) == 12288
    site.bind("p", "a")
    assert site.used() == {guess: 0, f"a-{other}": 12288}
    assert not site.stored(kinds.POD, "p")["metadata"].get("annotations")


def test_a_bound_pod_keeps_its_guess_until_its_allocation_is_seen():
    wanted = claim("chat", request(mib=4096, cores=0))
    site = Site(*gpu_node("a", HAMI, 16384), device_class(HAMI), wanted, pod("p", "chat"))
    site.place(pod("p", "chat"))
    site.bind("p", "a")
    assert site.used() == {"a-0": 4096}
    site.put(chat("p"))
    assert site.used() == {"a-0": 4096}


def test_a_pod_that_joins_a_claim_needs_no_more_room_and_goes_to_its_node():
    nodes = *gpu_node("a", HAMI, 16384), *gpu_node("b", HAMI, 16384)
    site = Site(*nodes, device_class(HAMI), chat("p", mib=16384), pod("p", "chat", nodeName="a"))
    assert site.why_not(pod("q", "chat")) == {"b": "ClaimOnOtherNode"}


@pytest.mark.parametrize(
    "wanted",
    [
        claim("c", request("net.example.com")),
        claim("c", request(mib=99999), constraints=[{"matchAttribute": "a/b"}]),
        claim("c", request(where=["device.driver.unknown()"])),
    ],
)
def test_what_fastfit_cannot_follow_is_left_to_kube_scheduler(wanted):
    site = Site(*gpu_node("a", HAMI, 16384), manifests.node("b"), device_class(HAMI), wanted)
    assert site.why_not(pod("p", "c")) == {}
    assert site.explain(pod("p", "c")).left_to_kube_scheduler == ["resource claims"]


def test_a_plain_request_runs_where_a_class_serves_it():
    plain = manifests.pod("p", container(gpu=1))
    site = Site(*gpu_node("a", NVIDIA, 16384), device_class(NVIDIA), plain)
    assert site.why_not(plain) == {"a": "Insufficient"}
    site.put(device_class(NVIDIA, GPU))
    assert site.why_not(manifests.pod("share", container(1024))) == {"a": "Insufficient"}
    assert site.place(plain).nodes() == ["a"]
    status = {"extendedResourceClaimStatus": {"resourceClaimName": "made"}}
    site.put(
        allocated(claim("made", request(NVIDIA)), "a", "gpu-0", "p", driver=NVIDIA),
        plain | {"status": status},
    )
    site.bind("p", "a")
    assert (site.used(), site.holders()) == ({"a-0": 16384}, {"a-0": ["default/p"]})
    assert not site.stored(kinds.POD, "p")["metadata"].get("annotations")


def test_a_plain_request_gets_only_the_devices_that_its_class_selects():
    slice_of_card = whole("mig-0", "MIG-0", 5120)
    slice_of_card["attributes"]["type"] = {"string": "mig"}
    cards = resource_slice("s", "a", NVIDIA, [whole("gpu-0", "GPU-0"), slice_of_card])
    taken = allocated(claim("c", request(NVIDIA)), "a", "gpu-0", driver=NVIDIA)
    site = Site(manifests.node("a"), cards, device_class(NVIDIA, GPU), taken)
    assert site.why_not(manifests.pod("p", container(gpu=1))).keys() == {"a"}


def test_claims_count_against_the_namespaces_quota():
    site = Site(*gpu_node("a", HAMI, 16384), device_class(HAMI), chat(), manifests.quota("q", gpumem=5000))
    site.put(claim("more", request(mib=1024, cores=0)))
    assert site.why_not(pod("p", "more")) == {"a": "ResourceQuotaNotFit"}


def test_explain_names_the_claim_that_is_in_the_way():
    site = Site(*gpu_node("a", HAMI, 16384), device_class(HAMI), chat(mib=12288))
    site.put(claim("big", request(mib=8192, cores=0)), claim("huge", request(mib=20000, cores=0)))
    answer = site.explain(pod("p", "big"))
    assert (answer.verdict, answer.causes) == ("DoesNotFitNow", [])
    assert "claim:chat" in answer.message
    assert site.explain(pod("p", "huge")).verdict == "NeverFits"


def test_the_webhook_routes_only_pods_whose_claims_are_for_cards():
    site = Site(*gpu_node("a", HAMI, 16384), device_class(HAMI), template("gpu", request()))
    site.put(template("nic", request("net.example.com")))
    routed = {
        name: site.runtime.webhook.mutated(
            pod("p", template=name, schedulerName="default-scheduler"), "default"
        )
        for name in ("gpu", "nic", "missing")
    }
    assert [each["spec"]["schedulerName"] for each in routed.values()] == [
        "fastfit",
        *["default-scheduler"] * 2,
    ]


def test_a_snapshot_keeps_the_cards_and_their_charges():
    made = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "chat"}]}
    running = pod("p", template="t", nodeName="a") | {"status": made}
    site = Site(*gpu_node("a", HAMI, 16384), device_class(HAMI), template("t", request()), chat("p"), running)
    saved = msgspec.json.decode(msgspec.json.encode(asyncio.run(export(site.cluster, ()))))
    again = Site(*saved["items"])
    assert (again.used(), again.holders()) == ({"a-0": 4096}, {"a-0": ["default/p"]})
    assert again.why_not(pod("q", template="t")) == {"a": "CardInsufficientMemory"}


def test_top_reads_a_kubectl_dump_and_no_selector_means_no_cel_library(tmp_path):
    dump = {"apiVersion": "v1", "kind": "List", "items": [*gpu_node("a", HAMI, 16384), chat()]}
    (tmp_path / "dump.json").write_text(json.dumps(dump))
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "extender",
        "top",
        "--snapshot",
        tmp_path / "dump.json",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "claim:chat" in done.stdout
    assert "extender.devices.dra.cel" in done.stderr and "cel_expr_python" not in done.stderr

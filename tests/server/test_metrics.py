import asyncio
import re
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from extender.reports.metrics.cards import CardMetrics
from tests.e2e.builders import card, node, placed_pod, pod, quota
from tests.e2e.processes import ROOT, tool
from tests.manifests import runtime_with
from tests.server.support import Loopback

MIB = 1 << 20
ODD_MODEL = 'A "quoted"\\ model\n'


def serving(**server):
    objects = [
        node("n", [card("GPU-0", 16384, type=ODD_MODEL), card("GPU-1", 8192)]),
        placed_pod("old", "n", "GPU-0", 4096, cores=30),
        quota("gpu", {"limits.nvidia.com/gpumem": "30000"}),
    ]
    return Loopback(runtime_with(*objects, server=server))


def scrape(server):
    families = text_string_to_metric_families(server.call("GET", "/metrics").text)
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        return [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]

    return value


def ask(server, verb, manifest):
    server.call("POST", f"/{verb}", json={"Pod": manifest, "NodeNames": ["n"]}).raise_for_status()


def test_cards_appear_under_both_sets_of_names():
    value = scrape(serving())
    assert value("fastfit_card_allocated_memory_bytes", card="GPU-0", model=ODD_MODEL) == [4096 * MIB]
    assert value("fastfit_card_allocated_cores_ratio", node="n") == [0.3, 0]
    first = {"zone": "vGPU", "node": "n", "device_uuid": "GPU-0"}
    assert value("hami_gpu_memory_limit_bytes", device_index="1") == [8192 * MIB]
    assert value("hami_gpu_core_allocated_ratio", **first) == [30]
    assert value("hami_gpu_shared_count", **first) == [1]
    assert value("hami_node_gpu_memory_allocated_ratio", **first) == [0.25]
    assert value("hami_node_gpu_overview", device_memory_limit="16384", device_cores="100") == [4096 * MIB]
    assert value("hami_vgpu_memory_allocated_bytes", pod="old", container_index="0", **first) == [4096 * MIB]
    assert value("hami_resource_quota_used", quota_name="nvidia.com/gpumem", limit="30000") == [4096]
    assert value("GPUDeviceMemoryAllocated") == []


@pytest.mark.parametrize(("names", "current", "legacy"), [("none", [], []), ("both", [1], [4096 * MIB])])
def test_hami_s_names_can_be_dropped_or_joined_by_its_legacy_ones(names, current, legacy):
    value = scrape(serving(hamiMetrics=names))
    assert value("hami_gpu_shared_count", device_uuid="GPU-0") == current
    assert value("GPUDeviceMemoryAllocated", nodeid="n", deviceuuid="GPU-0") == legacy
    assert value("vGPUMemoryAllocated", podname="old") == legacy


def test_verbs_are_timed_and_counted_by_reason_and_a_cached_node_is_written_again():
    server = serving()
    scrape(server)
    ask(server, "place", pod("fits", 12000))
    ask(server, "filter", pod("huge", 99000))
    value = scrape(server)
    assert value("fastfit_card_allocated_memory_bytes", card="GPU-0") == [16096 * MIB]
    assert value("fastfit_holds", kind="provisional") == [1]
    assert [value("fastfit_decisions_total", reason=each) for each in ("Fits", "CardTooSmall")] == [[1], [1]]
    for name in ("fits", "huge"):
        server.call("POST", "/bind", json={"PodName": name, "Node": "n"})
    server.call("GET", "/v1/pools/a-tenant-s-name")
    value = scrape(server)
    assert [value("fastfit_binds_total", reason=each) for each in ("Bound", "CardTooSmall")] == [[1], [1]]
    assert value("fastfit_verb_duration_seconds_count", verb="bind") == [2]
    assert value("fastfit_request_duration_seconds_count", route="/v1/pools/{name}", code="404") == [1]


def test_prometheus_can_read_it_and_the_alerts_name_real_series():
    server = serving()
    server.call("POST", "/bind", json={"PodName": "nobody", "Node": "n"})
    text = server.call("GET", "/metrics").text
    done = subprocess.run([tool("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
    # HAMi's names are not ours to mend.
    assert [line for line in done.stderr.splitlines() if not line.startswith("hami_")] == []
    for name in set(re.findall(r"fastfit_\w+", (ROOT / "manifests/alerts.yaml").read_text())):
        assert re.search(f"^{name}[ {{]", text, re.MULTILINE), name


def test_a_scrape_is_compressed_only_for_a_client_that_asks():
    server = serving()
    plain, packed = (
        server.call("GET", "/metrics", headers={"Accept-Encoding": each}) for each in ("identity", "gzip")
    )
    assert (plain.headers.get("Content-Encoding"), packed.headers["Content-Encoding"]) == (None, "gzip")
    assert packed.num_bytes_downloaded < plain.num_bytes_downloaded
    cards = [re.findall(r"^(?:hami|fastfit_card)_.*", each.text, re.MULTILINE) for each in (plain, packed)]
    assert cards[0] == cards[1] != []


def test_nodes_may_go_during_a_scrape():
    ledger = runtime_with(*(node(f"n{index}", [8192] * 8) for index in range(100))).core.ledger

    async def both():
        async def remove():
            for name in list(ledger.nodes)[:0:-1]:
                ledger.remove_node(name)
                await asyncio.sleep(0)

        async def read():
            return b"".join([chunk async for chunk in CardMetrics(ledger, "current").chunks()])

        return (await asyncio.gather(read(), remove()))[0]

    text = asyncio.run(both())
    assert b'node="n0"' in text and b'node="n99"' not in text

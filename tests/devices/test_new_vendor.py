"""Two made-up vendors: Acme, whose plugin shares cards, and Bolt, which is one row."""

import asyncio
import json

import msgspec
import pytest

from extender.cluster.kinds import POD
from extender.devices import counted, sources
from extender.devices.asks import Terms
from extender.devices.cards import ALL_CORES, Card, Share
from extender.devices.source import SharingSource
from extender.model.errors import InvalidInputError
from extender.model.objects import Metadata
from extender.reports.takeover import KINDS, check_takeover
from extender.scheduling.mutation import DEFAULT_SHARE, mutate
from extender.scheduling.profile import merged_config
from extender.settings import Settings
from tests.cli.support import fastfit
from tests.manifests import ALLOCATED, container, node, pod, runtime_with
from tests.server.support import Loopback

NPU, NPU_MEMORY, CARDS, GIVEN = "acme.io/npu", "acme.io/npu-gib", "acme.io/cards", "acme.io/given"


class Acme(SharingSource):
    terms = Terms(NPU, NPU_MEMORY, memory_factor=1024)
    registration = CARDS
    allocated = GIVEN

    def __init__(self, settings):
        pass

    def cards(self, node, allocatable, host_mib):
        sizes = json.loads(node.annotations.get(CARDS, "{}"))
        return [Card(name, NPU, "Acme Z1", mib, ALL_CORES, slots=4) for name, mib in sizes.items()]

    def read_assignment(self, annotations, node):
        written = json.loads(annotations.get(GIVEN, "{}"))
        return tuple(tuple(Share(*share) for share in shares) for shares in written.values())

    def write_assignment(self, asks, assignment, containers, node, now):
        return {
            GIVEN: json.dumps({ask.container: shares for ask, shares in zip(asks, assignment, strict=True)})
        }


BOLT = counted.Counted("bolt.io/tpu", counted.Labels(model="bolt.io/model", memory="bolt.io/mib"))


@pytest.fixture(autouse=True)
def _vendors(monkeypatch):
    monkeypatch.setattr(sources, "SHARING", [*sources.SHARING, Acme])
    monkeypatch.setattr(sources, "COUNTED", [*counted.COUNTED, BOLT])
    sources.device_sources.cache_clear()
    sources.vendor_domains.cache_clear()
    yield
    sources.device_sources.cache_clear()
    sources.vendor_domains.cache_clear()


def acme_node(nvidia=(), card="z0", **allocatable):
    return node(
        "n", nvidia, annotations={CARDS: json.dumps({card: 8192})}, allocatable={NPU: "4"} | allocatable
    )


def npu(gib, **more):
    return container(**{NPU: 1, NPU_MEMORY: gib}, **more)


def serving(*objects):
    return Loopback(runtime_with(*objects))


def schedule(server, manifest):
    """Return the annotations of the pod once it is bound."""
    cluster, name = server.runtime.core.cluster, manifest["metadata"]["name"]
    cluster.put(manifest)
    assert server.call("POST", "/place", json={"Pod": manifest, "NodeNames": ["n"]}).json()["NodeNames"] == [
        "n"
    ]
    binding = {"PodName": name, "PodNamespace": "default", "PodUID": f"uid-{name}", "Node": "n"}
    assert not server.call("POST", "/bind", json=binding).json().get("Error")
    return json.loads(bytes(asyncio.run(cluster.get(POD, "default", name))))["metadata"].get(
        "annotations", {}
    )


def used(server):
    return {
        card["id"]: card["usedMemoryMiB"]
        for card in server.call("GET", "/v1/nodes").json()["nodes"][0]["cards"]
    }


def explained(server, manifest):
    server.runtime.core.cluster.put(manifest)
    return server.call("GET", f"/v1/pods/default/{manifest['metadata']['name']}/explain").text


def restarted(server):
    return serving(*server.call("GET", "/v1/snapshot").json()["items"])


@pytest.fixture(params=[(), (16000,)], ids=["alone", "beside NVIDIA"])
def server(request):
    server = serving(acme_node(request.param))
    assert schedule(server, pod("first", npu(6))) == {GIVEN: '{"c0": [["z0", 6144, 0]]}'}
    return server


def test_a_bound_pod_is_counted_again_after_a_restart(server):
    assert {card: mib for card, mib in used(server).items() if mib} == {"z0": 6144}
    assert used(restarted(server)) == used(server)


def test_a_shortage_is_explained_in_numbers(server):
    answer = explained(server, pod("second", npu(3)))
    assert "needs 3072 MiB on one card; the most free is 2048 on n/z0" in answer
    assert f"set {NPU_MEMORY} to 2" in answer
    whole = explained(server, pod("third", container(**{NPU: 1})))
    assert f"if part of one will do, create it again with {NPU_MEMORY}" in whole


def test_its_cards_are_shown(server, tmp_path):
    largest = server.call("GET", "/v1/summary").json()["largest"]
    assert [room["gpuMemoryMiB"] for room in largest if room["resource"] == NPU] == [2048]
    page = server.call("GET", "/").text
    assert "Acme Z1" in page and "first" in page
    (tmp_path / "saved.json").write_text(server.call("GET", "/v1/snapshot").text)
    lines = fastfit("top", "--snapshot", tmp_path / "saved.json").out.splitlines()
    (row,) = [line for line in lines if "Acme Z1" in line]
    assert "6144 / 8192 MiB" in row and "default/first" in row


def test_a_pod_may_mix_vendors():
    server = serving(acme_node([16000]))
    written = schedule(server, pod("mixed", npu(1), npu(2, mib=3000), container(500)))
    assert written[ALLOCATED] == ";n-0,NVIDIA,3000,0:;n-0,NVIDIA,500,0:;"
    assert json.loads(written[GIVEN]) == {"c0": [["z0", 1024, 0]], "c1": [["z0", 2048, 0]]}
    assert used(server) == used(restarted(server)) == {"n-0": 3500, "z0": 3072}


def test_a_pod_that_mixes_vendors_is_explained_by_the_one_that_is_short():
    server = serving(acme_node([16000]))
    schedule(server, pod("first", npu(6)))
    answer = explained(server, pod("mixed", npu(3), container(9000)))
    assert "needs 3072 MiB on one card; the most free is 2048 on n/z0" in answer


def test_a_pod_may_mix_shares_with_cards_that_the_node_only_counts():
    server = serving(acme_node(**{"nvidia.com/gpu": "2"}))
    assert schedule(server, pod("mixed", container(gpu=1), npu(2))) == {GIVEN: '{"c1": [["z0", 2048, 0]]}'}
    for each in (server, restarted(server)):
        assert used(each)["z0"] == 2048
        assert schedule(each, pod("other", container(gpu=1))) == {}


def test_one_vendors_missing_annotation_does_not_spoil_the_others():
    mixed = pod("p", npu(2), container(3000), on="n", cards=";n-1,NVIDIA,3000,0:;")
    assert used(serving(acme_node([16000, 16000]), mixed)) == {"n-0": 0, "n-1": 3000, "z0": 2048}


def test_two_vendors_may_not_use_one_id():
    (view,) = serving(acme_node([16000], card="n-0")).call("GET", "/v1/nodes").json()["nodes"]
    assert view["problem"] == "two device plugins list cards with the same id"


def test_the_webhook_routes_its_pods():
    copied = pod("p", container(**{NPU_MEMORY: 2}), annotations={GIVEN: "{}"})
    made = mutate(copied, Metadata(), Settings()).pod
    assert made["spec"]["schedulerName"] == Settings().scheduler_name
    assert made["spec"]["containers"][0]["resources"]["limits"] == {NPU: "1", NPU_MEMORY: "2"}
    assert GIVEN not in made["metadata"]["annotations"]
    with pytest.raises(InvalidInputError, match="takes no percentage"):
        mutate(pod("p", container(**{NPU: 1})), Metadata(annotations={DEFAULT_SHARE: "25%"}), Settings())


def test_kube_scheduler_is_told_of_its_resources():
    theirs = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    (entry,) = merged_config(theirs, "http://127.0.0.1:8888", Settings())["extenders"]
    ignored = {each["name"]: each["ignoredByScheduler"] for each in entry["managedResources"]}
    assert (ignored[NPU], ignored[NPU_MEMORY], ignored[BOLT.resource]) == (False, True, False)


def test_the_takeover_check_names_its_annotation():
    objects = map(msgspec.json.encode, (acme_node(), pod("p", npu(1), on="n")))
    (finding,) = check_takeover(zip(KINDS, objects, strict=False), Settings())
    assert finding.reason == "CardUnknown" and finding.message.startswith(GIVEN)


def test_a_counted_vendor_is_one_row():
    labels = {"bolt.io/model": "Bolt 9", "bolt.io/mib": "4096"}
    server = serving(node("n", labels=labels, allocatable={BOLT.resource: "2"}))
    assert schedule(server, pod("p", container(**{BOLT.resource: 1}))) == {}
    assert used(restarted(server)) == {"bolt.io/tpu#0": 4096, "bolt.io/tpu#1": 0}
    assert "Bolt 9" in server.call("GET", "/").text
    large = pod("q", container(**{BOLT.resource: 1}), annotations={"fastfit.dev/min-card-memory": "8Gi"})
    answer = explained(server, large)
    assert "needs 8192 MiB on one card; the largest has 4096" in answer

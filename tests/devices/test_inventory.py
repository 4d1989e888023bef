import pytest

from extender import Fastfit
from tests.manifests import GPU, REGISTER, card, container, node, pod, used

MINIMUM = "fastfit.dev/min-card-memory"


def registered(text, **more):
    return node("n", annotations={REGISTER: text} | more, allocatable={GPU: "20"})


def cards_of(manifest):
    return [
        (c["id"], c["memoryMiB"], c["slots"], c["state"])
        for c in Fastfit.load([manifest]).nodes()[0]["cards"]
    ]


def refusal(fit, manifest):
    return fit.filter(manifest).failed["n"]


@pytest.mark.parametrize(
    "text",
    [
        '[{"id":"b","index":1,"count":5,"devmem":15360,"devcore":100,"numa":1},'
        '{"id":"a","count":10,"devmem":24576,"devcore":100,"health":true,"unheard-of":1}]',
        "a,10,24576,100,NVIDIA-NVIDIA A10,0,true:b,5,15360,100,NVIDIA-Tesla T4,1,false:",
        "b,5,15360,100,NVIDIA-Tesla T4,1,false,1,hami-core:"
        "a,10,24576,100,NVIDIA-NVIDIA A10,0,true,0,hami-core:",
    ],
)
def test_every_encoding(text):
    assert cards_of(registered(text)) == [("a", 24576, 10, "ready"), ("b", 15360, 5, "unhealthy")]


@pytest.mark.parametrize(
    "text",
    ["[{", "{}", "a,b", '[{"id":"a","devmem":-1}]', '[{"id":"a"},{"id":"a"}]', '[{"id":"a;b"}]', "[" * 9999],
)
def test_a_corrupt_node_takes_no_gpu_pods_and_stops_no_other(text):
    fit = Fastfit.load([registered(text), node("sound", [1000])])
    result = fit.filter(pod("p", container(gpu=1)))
    assert result.nodes == ["sound"]
    assert result.failed["n"].startswith(f"CardsUnreadable: annotation {REGISTER}")
    assert fit.filter(pod("p", container(cpu="1"))).nodes == ["n", "sound"]


@pytest.mark.parametrize(
    ("manifest", "reason"),
    [
        (node("n", [card("a", health=False)]), "CardNotHealth"),
        (node("n", [card("a")], annotations={"hami.io/device-cordon": "x, a"}), "CardCordoned"),
        (node("n", [card("a", mode="mig")]), "MIG"),
        (node("n", [card("a")], allocatable={GPU: "0"}), "Insufficient nvidia.com/gpu"),
        (
            node("n", labels={"nvidia.com/gpu.product": "A100-MIG-INVALID"}, allocatable={GPU: "7"}),
            "unhealthy",
        ),
        (node("n", annotations={"hami.io/node-handshake": "Reported"}, allocatable={GPU: "10"}), "but no"),
    ],
)
def test_cards_that_nobody_may_have(manifest, reason):
    assert reason in refusal(Fastfit.load([manifest]), pod("p", container(gpu=1)))


def test_a_stock_plugins_cards_go_whole():
    fit = Fastfit.load([node("n", labels={"nvidia.com/gpu.memory": "16384"}, allocatable={GPU: "2"})])
    assert "CardTooSmall" in refusal(fit, pod("p", container(20000)))
    assert "CardTooSmall" in refusal(fit, pod("p", container(gpu=1), annotations={MINIMUM: "20Gi"}))
    assert fit.bind(pod("a", container(1000)), "n") == fit.bind(pod("b", container(gpu=1)), "n") == []
    assert list(used(fit).values()) == [16384, 16384]
    assert refusal(fit, pod("c", container(1000))) == f"Insufficient {GPU}"


def test_memory_is_not_promised_where_it_is_unknown():
    fit = Fastfit.load([node("n", allocatable={GPU: "1"})])
    assert "CardMemoryUnknown" in refusal(fit, pod("p", container(1000)))
    assert fit.filter(pod("p", container(gpu=1))).nodes == ["n"]


def test_time_sliced_replicas_are_slots():
    labels = {"nvidia.com/gpu.memory": "16384", "nvidia.com/gpu.replicas": "3"}
    sliced = node("n", labels=labels, allocatable={GPU: "6"})
    assert [slots for _, _, slots, _ in cards_of(sliced)] == [3, 3]
    fit = Fastfit.load([sliced])
    assert [fit.place(pod(f"p{n}", container(gpu=1))) for n in range(7)] == ["n"] * 6 + [None]


@pytest.mark.parametrize(
    "labels",
    [
        {"amd.com/gpu.vram": "196608"},
        {"amd.com/gpu.vram": "192G"},
        {"beta.amd.com/gpu.vram.192G": "1", "beta.amd.com/gpu.vram.256G": "1"},
        {"fastfit.dev/card-memory": "192Gi"},
    ],
)
def test_amd_sizes(labels):
    fit = Fastfit.load([node("n", labels=labels, allocatable={"amd.com/gpu": "1"}), node("nvidia", [300000])])
    asking = container(**{"amd.com/gpu": 1})
    assert fit.filter(pod("p", asking, annotations={MINIMUM: "192Gi"})).nodes == ["n"]
    assert fit.filter(pod("p", asking, annotations={MINIMUM: "193Gi"})).nodes == []


def test_unified_memory_is_charged_to_the_host_too():
    fit = Fastfit.load([node("n", [card("a", 65536, type="NVIDIA GB10")])])
    fit.bind(pod("model", container(40960, memory="4Gi")), "n")
    assert fit.nodes()[0]["requested"]["memory"] == "44Gi"
    assert refusal(fit, pod("p", container(memory="21Gi"))) == "Insufficient memory"
    assert "UnifiedMemory" in refusal(fit, pod("p", container(16385, memory="4Gi")))
    assert "UnifiedMemory" in refusal(fit, pod("p", container(11000), container(11000)))
    assert fit.filter(pod("p", container(16384, memory="4Gi"))).nodes == ["n"]


@pytest.mark.parametrize("resource", ["amd.com/apu", "nvidia.com/gb10"])
def test_a_whole_unified_card_charges_the_host_its_minimum(resource):
    fit = Fastfit.load([node("n", allocatable={resource: "1"}), pod("web", container(memory="16Gi"), on="n")])
    asking = container(**{resource: 1})
    assert "UnifiedMemory" in refusal(fit, pod("p", asking, annotations={MINIMUM: "49Gi"}))
    fit.bind(pod("p", asking, annotations={MINIMUM: "48Gi"}), "n")
    assert fit.nodes()[0]["requested"]["memory"] == "64Gi"


@pytest.mark.parametrize(("replicas", "advertised", "known"), [(1, 2, True), (1, 3, False), (4, 8, True)])
def test_labels_that_describe_only_some_cards_promise_no_size(replicas, advertised, known):
    labels = {f"{GPU}.memory": "81920", f"{GPU}.count": "2", f"{GPU}.replicas": str(replicas)}
    fit = Fastfit.load([node("n", labels=labels, allocatable={GPU: str(advertised)})])
    failed = fit.filter(pod("p", container(gpu=1), annotations={MINIMUM: "40Gi"})).failed
    assert failed == ({} if known else {"n": "CardMemoryUnknown: node does not report its GPU memory"})
    assert fit.filter(pod("p", container(gpu=1))).nodes == ["n"]


@pytest.mark.parametrize("handshake", ["Requesting_2026-12-01 10:00:00", "Deleted_2026.12.01 10:00:00"])
def test_the_handshake_of_hamis_scheduler_says_nothing_of_the_plugin(handshake):
    stock = node("n", annotations={"hami.io/node-handshake": handshake}, allocatable={GPU: "1"})
    assert [each[0] for each in cards_of(stock)] == [f"{GPU}#0"]


@pytest.mark.parametrize(
    ("advertised", "replicas", "first"),
    [(2, 1, f"{GPU}#0"), (8, 4, f"{GPU}#0"), (20, 1, "a"), (20, 10, "a"), (10, 1, "a"), (0, 1, "a")],
)
def test_a_registration_counts_until_another_plugin_advertises_the_cards(advertised, replicas, first):
    labels = {"nvidia.com/gpu.replicas": str(replicas)}
    cards = cards_of(node("n", [card("a"), card("b")], labels=labels, allocatable={GPU: str(advertised)}))
    assert (len(cards), cards[0][0]) == (2, first)

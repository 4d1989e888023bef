import pytest

from extender import Fastfit, InvalidInputError
from tests.manifests import card, container, node, pod, quota, used


def share(*containers, **gpu):
    fit = Fastfit.load([node("n", [16000, 16000])], settings={"gpu": gpu})
    fit.bind(pod("p", *containers), "n")
    return sorted((c["usedMemoryMiB"], c["usedCores"]) for c in fit.nodes()[0]["cards"] if c["pods"])


@pytest.mark.parametrize(
    ("asked", "settings", "shares"),
    [
        (container(gpu=1), {}, [(16000, 100)]),
        (container(gpu=1, cores=30), {}, [(16000, 30)]),
        (container(percent=100), {}, [(16000, 100)]),
        (container(percent=33), {}, [(5280, 0)]),
        (container("3k", percent=90), {}, [(3000, 0)]),
        (container(1000, gpu=2, cores=250), {}, [(1000, 100)] * 2),
        (container(**{"nvidia.com/gpumem": 1000}), {}, [(1000, 0)]),
        (container(1000, gpu=0), {}, []),
        (container(gpu=1), {"defaultMemory": 4000, "defaultCores": 10}, [(4000, 10)]),
        (container(3), {"memoryFactor": 1024}, [(3072, 0)]),
        (
            container(gpu=1, **{"example.com/vram": 500}),
            {"resources": {"memory": "example.com/vram"}},
            [(500, 0)],
        ),
    ],
)
def test_defaults(asked, settings, shares):
    assert share(asked, **settings) == shares


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (container("16Gi"), "its unit is MiB; write 16384"),
        (container("512Mi"), "its unit is MiB; write 512"),
        (container(percent=101), "over 100"),
        (container(gpu="500m"), "must be a whole number"),
    ],
)
def test_what_could_never_work_is_refused(asked, message):
    with pytest.raises(InvalidInputError, match=message):
        share(asked)


def nodes_for(annotations, cards, asked=None):
    result = Fastfit.load([node("n", cards)]).filter(pod("p", asked or container(1), annotations=annotations))
    return result.nodes or result.failed["n"].partition(":")[0]


@pytest.mark.parametrize(
    ("key", "value", "outcome"),
    [
        ("nvidia.com/use-gputype", "t4, a10", ["n"]),
        ("nvidia.com/use-gputype", " ", ["n"]),
        ("nvidia.com/use-gputype", "H100", "CardTypeMismatch"),
        ("nvidia.com/nouse-gputype", "A1", "CardTypeMismatch"),
        ("nvidia.com/use-gpuuuid", "GPU-a", "CardUuidMismatch"),
        ("nvidia.com/use-gpuuuid", "x,GPU-aa", ["n"]),
        ("nvidia.com/nouse-gpuuuid", "GPU-aa", "CardUuidMismatch"),
        ("nvidia.com/vgpu-mode", "mps", "CardTypeMismatch"),
        ("fastfit.dev/min-card-memory", "16Gi", ["n"]),
        ("fastfit.dev/min-card-memory", "17Gi", "CardTooSmall"),
    ],
)
def test_selection(key, value, outcome):
    assert nodes_for({key: value}, [card("GPU-aa")]) == outcome


def test_numa_binding_keeps_a_containers_cards_together():
    apart = [card("a"), card("b", numa=1)]
    bind, two = {"nvidia.com/numa-bind": "true"}, container(1, gpu=2)
    assert nodes_for(bind, apart, two) == "NumaNotFit"
    assert nodes_for({}, apart, two) == nodes_for(bind, [*apart, card("c", numa=1)], two) == ["n"]


def test_a_held_card_gives_way_to_the_pods_allow_list():
    fit = Fastfit.load([node("n", [1000, 1000])])
    fit.place(pod("p", container(1), annotations={"nvidia.com/use-gpuuuid": "n-0"}))
    assert fit.bind(pod("p", container(1), annotations={"nvidia.com/use-gpuuuid": "n-1"}), "n") == ["n-1"]


def test_too_few_cards_says_how_many():
    failed = Fastfit.load([node("n", [100, 100])]).filter(pod("p", container(gpu=4))).failed
    assert "needs 4 cards, has 2" in failed["n"]


def test_the_tightest_quota_wins_and_holds_count():
    fit = Fastfit.load([node("n", [16000, 16000]), quota("wide", gpumem=30000), quota("tight", gpumem="10k")])
    assert fit.place(pod("held", container(6000))) == "n"
    assert fit.place(pod("held", container(6000))) == "n"
    for over in (container(4001), container(2001, gpu=2), container(percent=26), container(gpu=1)):
        assert fit.filter(pod("p", over)).failed["n"].startswith("ResourceQuotaNotFit")
    assert fit.filter(pod("p", container(2000, gpu=2))).nodes == ["n"]
    assert fit.filter(pod("p", container(9000), namespace="other")).nodes == ["n"]
    fit.delete("ResourceQuota", "tight")
    assert fit.filter(pod("p", container(gpu=1))).nodes == ["n"]


def test_a_quota_picks_the_card_on_which_a_percentage_is_small_enough():
    fit = Fastfit.load([node("n", [80000, 16000]), quota("q", gpumem=9000, gpucores=0)])
    fit.bind(pod("p", container(percent=50)), "n")
    assert used(fit) == {"n-0": 0, "n-1": 8000}
    assert fit.filter(pod("q", container(1, cores=1))).nodes == []

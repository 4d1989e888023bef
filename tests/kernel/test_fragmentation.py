"""What the default policy does with what it has learnt from the cluster's pods."""

from extender import Fastfit
from tests.manifests import card, container, node, pod


def waiting(count, asked, **more):
    return [pod(f"waiting-{n}", asked, **more) for n in range(count)]


def half_full(name, used_mib):
    written = f"{name}-0,NVIDIA,{used_mib},0:;"
    return [node(name, [10000]), pod(f"on-{name}", container(used_mib), on=name, cards=written)]


def test_it_leaves_a_gap_that_the_clusters_pods_can_use():
    cluster, new = half_full("a", 5000) + half_full("b", 3000), pod("new", container(2000))
    assert Fastfit.load(cluster + waiting(50, container(3000))).place(new) == "a"
    assert Fastfit.load(cluster + waiting(50, container(2500))).place(new) == "b"


def test_it_forgets_shapes_that_have_left():
    old, new = waiting(50, container(3000)), pod("new", container(2000))
    fit = Fastfit.load(half_full("a", 5000) + half_full("b", 3000) + old)
    assert fit.place(new) == "a"
    for each in waiting(50, container(2500)):
        fit.apply(each)
    assert fit.place(new) == "b"


def test_it_keeps_idle_cards_together_for_pods_that_need_several():
    fit = Fastfit.load([node("a", [100] * 4), node("b", [100] * 5), *waiting(20, container(gpu=4))])
    assert fit.place(pod("new", container(gpu=1))) == "b"


def test_it_keeps_cpu_beside_free_cards():
    cluster = [node("a", [100, 100]), node("b", [100, 100], allocatable={"cpu": "64"})]
    fit = Fastfit.load(cluster + waiting(20, container(gpu=1, cpu="8")))
    assert fit.place(pod("web", container(cpu="12"))) == "b"
    assert fit.place(pod("greedy", container(gpu=1, cpu="14"))) == "b"


def test_it_spares_a_model_that_others_insist_on():
    cluster = [node("a", [card("a0", type="H100")]), node("b", [card("b0", type="T4")])]
    picky = waiting(20, container(gpu=1), annotations={"nvidia.com/use-gputype": "H100"})
    assert Fastfit.load(cluster + picky).place(pod("new", container(gpu=1))) == "b"


def test_a_small_share_does_not_take_a_whole_card_that_cannot_be_shared():
    counted = node("a", labels={"nvidia.com/gpu.memory": "16000"}, allocatable={"nvidia.com/gpu": "1"})
    assert Fastfit.load([counted, node("b", [16000])]).place(pod("new", container(2000))) == "b"

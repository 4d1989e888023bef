"""MIG instances that NVIDIA's own plugin advertises."""

from extender import Fastfit
from tests.manifests import GPU, container, node, pod, quota

SMALL, LARGE = "nvidia.com/mig-1g.5gb", "nvidia.com/mig-3g.20gb"
MODEL = "NVIDIA-A100-SXM4-40GB"


def described(resource, profile, memory, count):
    values = {"product": f"{MODEL}-MIG-{profile}", "memory": memory, "count": count, "replicas": 1}
    return {f"{resource}.{key}": str(value) for key, value in values.items()}


def cards(fit):
    keys = ("model", "memoryMiB", "usedMemoryMiB", "usedCores", "state")
    return [tuple(each[key] for key in keys) for each in fit.nodes()[0]["cards"]]


def test_under_single_each_instance_is_a_card():
    fit = Fastfit.load([node("n", labels=described(GPU, "3g.20gb", 19968, 2), allocatable={GPU: "2"})])
    assert fit.filter(pod("big", container(20000))).failed["n"].startswith("CardTooSmall")
    fit.bind(pod("p", container(gpu=1), annotations={"nvidia.com/vgpu-mode": "mig"}), "n")
    model = f"{MODEL}-MIG-3g.20gb"
    assert cards(fit) == [(model, 19968, 19968, 43, "ready"), (model, 19968, 0, 0, "ready")]
    assert fit.filter(pod("q", container(gpu=2))).failed == {"n": f"Insufficient {GPU}"}


def test_under_mixed_each_profile_is_counted_beside_the_whole_cards():
    labels = described(SMALL, "1g.5gb", 4864, 2) | described(LARGE, "3g.20gb", 19968, 1)
    labels |= {f"{GPU}.product": MODEL, "fastfit.dev/card-memory": "40Gi"}
    mixed = node("n", labels=labels, allocatable={GPU: "1", SMALL: "2", LARGE: "1"})
    fit = Fastfit.load([mixed, quota("q", gpumem=1)])
    fit.bind(pod("p", container(**{SMALL: 1, LARGE: 1})), "n")
    assert cards(fit) == [
        (MODEL, 40960, 0, 0, "ready"),
        (f"{MODEL}-MIG-1g.5gb", 4864, 4864, 15, "ready"),
        (f"{MODEL}-MIG-1g.5gb", 4864, 0, 0, "ready"),
        (f"{MODEL}-MIG-3g.20gb", 19968, 19968, 43, "ready"),
    ]
    assert fit.place(pod("held", container(**{SMALL: 1}))) == "n"
    assert fit.filter(pod("q", container(**{SMALL: 1}))).failed == {"n": f"Insufficient {SMALL}"}


def test_instances_without_labels_and_their_time_slices_are_counted():
    labels = described(LARGE, "3g.20gb", 19968, 1) | {f"{LARGE}.replicas": "4"}
    fit = Fastfit.load([node("n", labels=labels, allocatable={f"{SMALL}.me": "1", f"{LARGE}.shared": "4"})])
    assert [(each["memoryMiB"], each["slots"]) for each in fit.nodes()[0]["cards"]] == [(0, 1), (19968, 4)]
    assert fit.filter(pod("p", container(**{f"{SMALL}.me": 1, f"{LARGE}.shared": 2}))).nodes == ["n"]

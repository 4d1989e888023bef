"""NVIDIA's own sharing, and which cards a GPU quota counts."""

import pytest
import yaml

from extender import Fastfit
from extender.model.objects import Metadata
from extender.scheduling.mutation import mutate
from extender.settings import Settings
from tests.apps.support import workload
from tests.cli.support import fastfit
from tests.manifests import GPU, container, node, pod, quota, runtime_with, used

SHARED, AMD = f"{GPU}.shared", "amd.com/gpu"
either_name = pytest.mark.parametrize("resource", [GPU, SHARED])


def replicated(strategy, replicas, memory, resource=GPU, cards=1, **more):
    labels = {"count": cards, "memory": memory, "replicas": replicas, "sharing-strategy": strategy} | more
    labels = {f"{GPU}.{key}": str(value) for key, value in labels.items()}
    return node("n", labels=labels, allocatable={resource: str(cards * replicas)})


def asking(resource, count=1, name="p", **share):
    return pod(name, container(**{resource: count}, **{f"nvidia.com/{k}": v for k, v in share.items()}))


def reason(fit, manifest):
    return fit.filter(manifest).failed.get("n", "").partition(":")[0]


@pytest.fixture
def command(tmp_path):
    def run(verb, the_node, manifest=None):
        (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(the_node))
        given = ["-f", "-"] if manifest else []
        ran = fastfit(verb, "--snapshot", tmp_path / "cluster.yaml", *given, stdin=yaml.safe_dump(manifest))
        return ran.code, " ".join(ran.out.split())

    return run


@either_name
def test_time_slicing_grants_several_slices_of_one_card(resource):
    fit = Fastfit.load([replicated("time-slicing", 16, 16384, resource)])
    assert [fit.place(asking(resource, 5, f"p{n}")) for n in range(4)] == ["n", "n", "n", None]
    assert list(used(fit).values()) == [15 * 1024]
    assert reason(fit, asking(resource, gpumem=16384)) == ""
    assert reason(fit, asking(resource, gpumem=16385)) == "CardTooSmall"


@either_name
@pytest.mark.parametrize(
    ("count", "share", "expected"),
    [
        (1, {}, ""),
        (1, {"gpumem": 10240, "gpucores": 25}, ""),
        (1, {"gpumem-percentage": 25}, ""),
        (1, {"gpumem": 10241}, "MpsReplicaTooSmall"),
        (1, {"gpumem-percentage": 26}, "MpsReplicaTooSmall"),
        (1, {"gpucores": 26}, "MpsReplicaTooSmall"),
        (2, {}, "MpsOneReplicaOnly"),
    ],
)
def test_mps_gives_a_container_one_capped_replica(resource, count, share, expected):
    fit = Fastfit.load([replicated("mps", 4, 40960, resource, cards=2)])
    assert reason(fit, asking(resource, count, **share)) == expected


def test_a_missing_mps_replica_enlarges_no_other():
    short = replicated("mps", 4, 40960)
    short["status"]["allocatable"][GPU] = "1"
    assert reason(Fastfit.load([short]), asking(GPU, gpumem=10240)) == ""
    assert reason(Fastfit.load([short]), asking(GPU, gpumem=10241)) != ""


def test_only_time_slices_leave_memory_unenforced():
    for strategy, unenforced in (("mps", False), ("time-slicing", True)):
        (card,) = runtime_with(replicated(strategy, 4, 16384)).core.ledger.nodes["n"].cards
        assert card.time_sliced == unenforced


def test_the_webhook_routes_a_renamed_replica_and_adds_no_second_card():
    manifest = asking(SHARED, gpumem=4096)
    spec = mutate(manifest, Metadata(), Settings()).pod["spec"]
    assert (spec["schedulerName"], spec["containers"]) == ("fastfit", manifest["spec"]["containers"])


@either_name
def test_each_slice_costs_quota(resource):
    fit = Fastfit.load([replicated("time-slicing", 16, 16384, resource), quota("q", gpumem=4096)])
    assert reason(fit, asking(resource, 5)) == "ResourceQuotaNotFit"
    fit.bind(asking(resource, 3, "first"), "n")
    assert [reason(fit, asking(resource, count)) for count in (1, 2)] == ["", "ResourceQuotaNotFit"]


def test_a_card_of_unknown_size_is_not_free_under_a_quota():
    unknown = node("n", allocatable={GPU: "2"})
    assert reason(Fastfit.load([unknown, quota("q", gpumem=1000)]), asking(GPU)) == "CardMemoryUnknown"
    assert reason(Fastfit.load([unknown, quota("q", gpucores=100)]), asking(GPU)) == ""
    ledger = runtime_with(unknown, pod("running", container(3000), on="n")).core.ledger
    assert ledger.gpu_used("default").memory == 3000


def test_amd_cards_cost_no_nvidia_quota():
    both = node("n", [16384] * 3, labels={"amd.com/gpu.vram": "192G"}, allocatable={AMD: "4"})
    fit = Fastfit.load([both, quota("q", gpumem=1000, gpucores=10)])
    assert reason(fit, asking(AMD, 2)) == ""
    assert reason(fit, pod("p", container(1000), container(**{AMD: 2}))) == ""
    assert reason(fit, pod("p", container(1001, **{AMD: 2}))) == "ResourceQuotaNotFit"
    # With no annotation, it is charged on every card, but has only one.
    ledger = runtime_with(both, pod("p", container(1000, **{AMD: 2}), on="n")).core.ledger
    assert ledger.gpu_used("default").memory == 1000


def test_admit_takes_four_slices(command):
    code, out = command("admit", replicated("time-slicing", 16, 16384), workload("slices", gpus=4))
    assert (code, "3 more copies" in out) == (0, True), out


def test_admit_says_what_mps_allows(command):
    mps = replicated("mps", 4, 40960)
    code, out = command("admit", mps, workload("large", gpumem=20480))
    assert (code, "MpsReplicaTooSmall" in out) == (1, True), out


@either_name
def test_explain_names_the_cap_of_a_replica(command, resource):
    _, out = command("explain", replicated("mps", 4, 40960, resource), asking(resource, gpumem=20480))
    assert "MPS caps a replica at 10240" in out
    assert "set nvidia.com/gpumem to 10240" in out


def test_admit_counts_static_mig_instances(command):
    mig = replicated("none", 1, 4864, cards=7, product="NVIDIA-A100-PCIE-40GB-MIG-1g.5gb")
    code, out = command("admit", mig, workload("plain", gpus=1))
    assert (code, "6 more copies would fit" in out) == (0, True), out


def test_top_shows_renamed_replicas_as_one_card(command):
    renamed = replicated("time-slicing", 4, 16384, SHARED)
    assert [card["slots"] for card in Fastfit.load([renamed]).nodes()[0]["cards"]] == [4]
    _, out = command("top", renamed)
    assert ("1 card" in out, "4 GPU replicas" in out, "whole card" in out) == (True, True, False), out

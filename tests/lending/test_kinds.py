"""Lending counts the ledger's cards, whatever serves them."""

import asyncio

import pytest

from extender.cluster.kinds import RESOURCE_CLAIM
from extender.model.errors import InvalidInputError
from tests import mig
from tests.dra import objects
from tests.dra.objects import HAMI, NVIDIA, request
from tests.e2e import builders
from tests.lending.support import Teams, claim, nodes, pods, pool
from tests.vendors import ROWS, asking, card_mib, vendor_node

ALL_CARDS = "requests.fastfit.dev/cards"


@pytest.mark.parametrize(
    ("profiles", "mib", "fitting"), [(mig.A30, 5000, 4), (mig.A100, 15000, 2), (mig.A100, 40000, 1)]
)
def test_a_mig_instance_is_its_part_of_the_slices(profiles, mib, fitting):
    world = Teams(builders.node("n", [mig.mig_card(f"GPU-{at}", profiles) for at in range(2)]), pool(1))
    assert len(world.submit(*pods("a", 6, gpumem=mib))) == fitting
    assert world.balance("a") == (0, 1, 1, 0)


def test_seven_instances_are_within_a_claim_of_one_card_and_borrowed_ones_are_taken_back():
    world = Teams(builders.node("n", [mig.mig_card("GPU-0")]), pool(1), claim("a", 1))
    assert len(world.submit(*pods("b", 7, gpumem=4000))) == 7
    world.submit(*pods("a", gpumem=9000))
    assert len(world.reclaim()) == 2 and world.finish_leaving() == ["a0"]
    world.submit(*pods("aa", 5, gpumem=4000))
    assert len(world.reclaim()) == 5 and len(world.finish_leaving()) == 5


def test_static_mig_instances_are_lent_by_their_own_key():
    resource = "nvidia.com/mig-1g.5gb"
    key, labels = f"requests.{resource}", {f"{resource}.product": "NVIDIA-A100-MIG-1g.5gb"}
    node = builders.node("n", allocatable={resource: "7"}, labels=labels)
    world = Teams(node, pool({key: 7}), claim("a", {key: 2}))
    assert len(world.submit(*pods("b", 7, limits={resource: 1}))) == 7
    world.submit(*pods("a", 3, limits={resource: 1}))
    assert len(world.reclaim()) == 2 and world.balance("b", key)[1] == 7


def test_a_pod_that_mixes_vendors_counts_with_all_of_its_cards():
    node = builders.node("n", allocatable={"amd.com/gpu": "4", builders.GPU: "4"})
    world = Teams(node, pool({ALL_CARDS: 3}))
    assert len(world.submit(*pods("a", 2, limits={"amd.com/gpu": 1, builders.GPU: 1}))) == 1


def test_one_vendor_s_pool_leaves_the_cards_of_another_alone():
    world = Teams(*nodes(1), builders.node("amd", allocatable={"amd.com/gpu": "4"}), pool(1))
    assert len(world.submit(*pods("a", 2), *pods("aa", 3, limits={"amd.com/gpu": 1}))) == 4


class Claimants(Teams):
    """Each pod has a ResourceClaim of its own, which fastfit allocates."""

    def __init__(self, *given):
        classes = objects.device_class(HAMI), objects.device_class(NVIDIA)
        super().__init__(*classes, *given, dra={"allocate": True})

    def ask(self, stem, count, wanted):
        names = [f"{stem}{index}" for index in range(count)]
        for name in names:
            self.put(objects.claim(name, wanted, namespace=stem[0]))
        made = [objects.pod(name, name, namespace=stem[0], schedulerName="fastfit-dra") for name in names]
        return self.submit(*made)

    def finish(self, *names):
        for name in names:
            self.drop(name, name[0])
            self.cluster.drop(RESOURCE_CLAIM, name[0], name)
        return self.schedule()


def test_four_quarters_of_a_dra_device_are_one_card_beside_whole_devices_of_its_model():
    cluster = *objects.gpu_node("s", HAMI, 16384, 16384), *objects.gpu_node("w", NVIDIA, 16384)
    world = Claimants(*cluster, pool(1))
    assert len(world.ask("a", 6, request(mib=4096, cores=10))) == 4
    assert world.why("a5") >= {"NothingToBorrow"}


def test_a_dra_request_that_names_no_cores_takes_the_device_s_default():
    world = Claimants(*objects.gpu_node("s", HAMI, 16384, 16384, 16384), pool({ALL_CARDS: 2}))
    assert len(world.ask("a", 1, request(mib=4096, cores=10))) == 1
    assert len(world.ask("b", 2, request(mib=4096))) == 1


def test_dra_devices_are_taken_back():
    world = Claimants(*objects.gpu_node("w", NVIDIA, 16384, 16384), pool(2), claim("a", 1), claim("b", 1))
    world.ask("b", 1, request(NVIDIA))
    world.ask("bb", 1, request(NVIDIA))
    assert world.ask("a", 1, request(NVIDIA)) == []
    assert world.reclaim() == ["bb0"] and world.finish_leaving() == ["a0"]


def test_a_device_that_pods_share_fills_its_team_s_claim():
    shared = objects.claim("both", request(NVIDIA), namespace="b")
    shared = objects.allocated(shared, "w", "gpu-0", "x", "y", driver=NVIDIA)
    cluster = objects.gpu_node("w", NVIDIA, 16384, 16384)
    world = Claimants(*cluster, shared, pool(2), claim("a", 1), claim("b", 1))
    assert world.ask("b", 1, request(NVIDIA)) == ["b0"]
    world.ask("a", 1, request(NVIDIA))
    assert world.reclaim() == ["b0"]


def test_a_pod_with_a_claim_that_bypasses_fastfit_cannot_borrow():
    wanted = objects.template("two", request(NVIDIA, count=2), namespace="a")
    world = Claimants(*objects.gpu_node("w", NVIDIA, 16384, 16384), wanted, pool(2), claim("a", 1))
    pod = objects.pod("a0", template="two", namespace="a", schedulerName="other")
    with pytest.raises(InvalidInputError, match="beyond its claim"):
        asyncio.run(world.runtime.webhook.check_claim(pod, "a", dry_run=False))


@pytest.mark.parametrize("vendor", ROWS)
def test_every_vendor_s_cards_are_lent_and_taken_back(vendor):
    key = f"requests.{ROWS[vendor].count}"
    world = Teams(vendor_node("n", vendor), pool({key: 2}), claim("a", {key: 1}))
    # Enflame's pods ask for slices, and the pool still counts cards.
    whole = 6 if vendor == "Enflame" else 1

    def cards(team, count):
        made = pods(team, count)
        return [each | {"spec": each["spec"] | {"containers": [asking(vendor, whole)]}} for each in made]

    assert len(world.submit(*cards("b", 3))) == 2
    assert world.balance("b", key) == (0, 2, 2, 0)
    world.submit(*cards("a", 2))
    assert len(world.reclaim()) == 1 and world.finish_leaving() == ["a0"]


@pytest.mark.parametrize("vendor", [name for name, row in ROWS.items() if row.memory])
def test_a_share_of_any_vendor_counts_for_what_it_was_priced_at(vendor):
    row = ROWS[vendor]
    world = Teams(vendor_node("n", vendor), pool({f"requests.{row.count}": 2, f"limits.{row.memory}": 10**6}))
    (made,) = pods("a")
    made["spec"]["containers"] = [asking(vendor, memory=card_mib(vendor) // 3 // row.memory_factor)]
    world.create(made)
    (price,) = world.ledger.loans.holdings.prices(world.record("a0", "a")).values()
    assert world.schedule() == ["a0"]
    assert len(price) == 2 and world.ledger.loans.holdings.used["a"] == price


@pytest.mark.parametrize(
    ("asks", "mib", "fitting"),
    [
        ({"gpumem": 1000, "cores": 100}, 40000, 0),
        ({"gpus": 1}, 40192, 1),
        ({"gpumem": 4000, "initContainers": [builders.container("first", 4000)]}, 5000, 0),
    ],
)
def test_a_pod_is_priced_at_the_instances_that_it_gets(asks, mib, fitting):
    world = Teams(builders.node("n", [mig.mig_card("GPU-0")]), pool({"limits.nvidia.com/gpumem": mib}))
    assert len(world.submit(*pods("a", **asks))) == fitting


def test_a_vendor_s_rules_choose_no_model_that_the_team_has_used_up():
    cards = [builders.card("big", 16000, type="NVIDIA A100"), builders.card("small", 16000)]
    world = Teams(
        vendor_node("n", "DCU", 4, nvidia=cards), pool({"limits.nvidia.com/gpumem": 1000}, cardModel="A100")
    )
    world.put(builders.placed_pod("outsider", "n", "big", 5000))
    notes = {"hami.io/gpu-scheduler-policy": "binpack"}
    world.submit(*pods("a", 3, gpumem=1000, limits={ROWS["DCU"].count: 1}, annotations=notes))
    assert len(world.running()) == 4 and world.ledger.tally("n").cards["big"][0] <= 6000

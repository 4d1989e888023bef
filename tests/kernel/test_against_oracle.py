import itertools
import random
from collections import Counter

from hypothesis import given, settings

from extender import Fastfit
from extender.ledger.question import Question, make_offer
from extender.ledger.records import PodRecord
from tests import mig
from tests.kernel import oracle, strategies
from tests.manifests import GPU, card, container, node, pod, quota, record, runtime_with

KINDS = {
    "NodeUnschedulable": "cordon",
    "NodeName": "name",
    "TaintToleration": "taint",
    "NodeAffinity": "affinity",
    "NodePorts": "ports",
    "Insufficient": "resources",
}


def compare(nodes, pods, new, limits=(None, None)):
    """The scan, the single-node check and the model agree, and what is assigned is sound."""
    hard = {key: most for key, most in zip(("gpumem", "gpucores"), limits, strict=True) if most}
    ledger = runtime_with(*nodes, *pods, quota("q", **hard)).core.ledger
    question = Question(ledger, record(ledger, new))
    machines, wanted = oracle.build(nodes, pods), oracle.Wanted(new, limits)
    failed = question.scan(make_offer(ledger)).failed()
    assert question.scan(make_offer(ledger), scored=True).failed() == failed
    for name, machine in machines.items():
        assigned = question.assign(name)
        if isinstance(assigned, PodRecord):
            assert (name in failed, oracle.why_not(machine, wanted), question.failures(name)) == (
                False,
                None,
                [],
            )
            if assigned.cards and assigned.cards[0][0].instance:
                assert oracle.instances_are_sound(machine, wanted, layout_of(machine, wanted, assigned))
                assert question.assign(name, assigned.cards) == assigned
                continue
            by_id = {each["id"]: each for each in machine.cards}
            choice = tuple(tuple(by_id[share.card] for share in shares) for shares in assigned.cards)
            assert not wanted.asks or choice in oracle.choices(machine, wanted)
            assert oracle.is_sound(machine, wanted, choice)
        else:
            assert assigned == question.reason(failed[name])
            assert KINDS.get(assigned.name, "cards") == oracle.why_not(machine, wanted)
            assert assigned.name != "SearchLimitReached"
    return len(machines) - len(failed)


def layout_of(machine, wanted, assigned):
    """Raise KeyError for an instance that the model does not allow its container."""
    layout = []
    for ask, shares in zip(wanted.asks, assigned.cards, strict=True):
        allowed = {
            (card["id"], each["memoryMB"], each["core"], f"{each['name']}@{at['start']}+{at['size']}"): (
                card,
                each,
                at,
            )
            for card, each, at in oracle.instances_for(machine, wanted, ask)
        }
        assert len(shares) == ask.count
        layout.append([allowed[share] for share in shares])
    return layout


@settings(max_examples=250)
@given(strategies.plain_clusters(), strategies.plain_pods)
def test_node_predicates_agree(cluster, new):
    compare(*cluster, new)


@settings(max_examples=400)
@given(strategies.gpu_clusters(), strategies.gpu_pods)
def test_cards_agree(cluster, new):
    compare(*cluster, new)


@settings(max_examples=250)
@given(strategies.mig_clusters(), strategies.mig_pods, strategies.mig_quotas)
def test_mig_cards_agree(cluster, new, limits):
    nodes, pods = cluster
    plain = any("-plain" in str(each) for each in nodes)
    # The model has no quota on shares.
    compare(nodes, pods, new, (None, None) if plain else limits)


def test_tight_mig_layouts_agree():
    """The instances nearly fill the free slices, so HAMi's order of placements often fails."""
    rng, fitting, rounds = random.Random(4), 0, 150
    for _ in range(rounds):
        cards = [mig.mig_card(f"g{n}", index=n, numa=rng.randrange(2)) for n in range(2)]
        pods = [mig.running(f"p{n}", "n", each, "1g.5gb", rng.randrange(7)) for n, each in enumerate(cards)]
        apps = [container(rng.choice([9000, 9000, 19000]), gpu=rng.choice([1, 1, 2])) for _ in range(3)]
        selection = {"hami.io/gpu-scheduler-policy": rng.choice(["binpack", "spread", "topology-aware", ""])}
        selection |= {"nvidia.com/numa-bind": "true"} if rng.random() < 0.3 else {}
        fitting += compare([node("n", cards)], pods, pod("new", *apps, annotations=selection))
    assert rounds / 4 < fitting < rounds * 3 / 4


def test_tight_packings_agree():
    """Here the containers nearly fill the cards, so a greedy choice often fails where another works."""
    rng, fitting, rounds = random.Random(1), 0, 400
    for _ in range(rounds):
        sizes = [rng.choice([8, 10, 10, 12]) for _ in range(3)]
        cards = [card(f"g{n}", size, index=n, numa=rng.randrange(2)) for n, size in enumerate(sizes)]
        apps = [
            container(rng.randrange(3, 8), gpu=rng.choice([1, 1, 1, 2])) for _ in range(rng.randrange(3, 6))
        ]
        inits = [container(4, sidecar=True), container(rng.randrange(6, 12))] if rng.random() < 0.3 else []
        selection = {"hami.io/gpu-scheduler-policy": rng.choice(["binpack", "spread", ""])}
        selection |= {"nvidia.com/numa-bind": "true"} if rng.random() < 0.2 else {}
        fitting += compare([node("n", cards)], [], pod("new", *apps, inits=inits, annotations=selection))
    assert rounds / 4 < fitting < rounds * 3 / 4


def test_nodes_of_equal_cards_agree():
    """For these the scan reads only columns, so each limit is met from both sides."""
    rng, fitting, rounds = random.Random(2), 0, 60
    for _ in range(rounds):
        nodes = [node(f"n{n}", [rng.choice([4, 6, 8])] * 2) for n in range(7)]
        pods = []
        for number in range(12):
            on, mib, cores = f"n{rng.randrange(7)}", rng.randrange(1, 5), rng.choice([0, 40, 50, 60, 100])
            written = f"{on}-{rng.randrange(2)},NVIDIA,{mib},{cores}:;"
            pods.append(pod(f"p{number}", container(mib, cores=cores), on=on, cards=written))
        size = rng.choice([{"mib": rng.randrange(1, 9)}, {"percent": rng.choice([10, 50, 100])}])
        fitting += compare(nodes, pods, pod("new", container(**size, cores=rng.choice([0, 50, 100]))))
    assert rounds < fitting < rounds * 6


def test_counted_cards_agree():
    """Whole, time-sliced and MPS cards under either name, beside AMD's, with and without a quota."""
    rng, verdicts = random.Random(3), Counter()
    for _ in range(600):
        resource, replicas = rng.choice([GPU, f"{GPU}.shared"]), rng.choice([1, 2, 4, 4])
        labels = {f"{GPU}.replicas": str(replicas), f"{GPU}.memory": rng.choice(["0", "16", "16", "24"])}
        labels |= {f"{GPU}.sharing-strategy": rng.choice(["mps", "time-slicing"]), "amd.com/gpu.vram": "64"}
        allocatable = {resource: str(replicas * rng.randrange(1, 4)), "amd.com/gpu": "9"}
        nodes = [node("n", labels=labels, allocatable=allocatable)]
        pods = [pod("old", container(**{resource: rng.randrange(3)}), on="n", namespace="other")]
        sizes = [{}, {}, {}, {"gpumem": 4}, {"gpumem": 7}, {"gpumem-percentage": 50}, {"gpucores": 30}]
        asking = [
            container(
                **{resource: rng.choice([1, 1, 2, 3]), "amd.com/gpu": rng.choice([None, None, 2])},
                **{f"nvidia.com/{name}": size for name, size in rng.choice(sizes).items()},
            )
            for _ in range(3)
        ]
        inits = rng.choice([[], [], asking[2:], [asking[2] | {"restartPolicy": "Always"}]])
        new = pod("new", *asking[: rng.choice([1, 1, 2])], inits=inits)
        memory, cores = rng.choice([None, 8, 12, 16, 32]), rng.choice([None, None, 75, 200])
        hard = {key: most for key, most in (("gpumem", memory), ("gpucores", cores)) if most}
        ledger = runtime_with(*nodes, *pods, quota("q", **hard)).core.ledger
        question = Question(ledger, record(ledger, new))
        expected = oracle.why_not(oracle.build(nodes, pods)["n"], oracle.Wanted(new, (memory, cores)))
        assigned, failed = question.assign("n"), question.scan(make_offer(ledger), scored=True).failed()
        if isinstance(assigned, PodRecord):
            assert (expected, failed) == (None, {})
        else:
            assert (KINDS.get(assigned.name, "cards"), assigned) == (expected, question.reason(failed["n"]))
        verdicts["Fits" if expected is None else assigned.name] += 1
    for name in (
        "Fits",
        "MpsReplicaTooSmall",
        "MpsOneReplicaOnly",
        "CardMemoryUnknown",
        "ResourceQuotaNotFit",
    ):
        assert verdicts[name] > 5, verdicts


def test_five_containers_on_eight_distinct_cards_are_searched_in_full():
    # Only the four largest cards take a 60, and none takes two; the total would suffice.
    fit = Fastfit.load([node("n", [50, 51, 52, 53, 100, 101, 102, 103])])
    five = [container(60 + n) for n in range(5)]
    assert fit.filter(pod("p", *five)).failed["n"].startswith("CardsInsufficientForPod")
    assert fit.filter(pod("p", *five[:4], container(53))).nodes == ["n"]


def test_a_search_that_runs_out_says_so():
    fit = Fastfit.load([node("n", list(range(1000, 1016)))])
    crowd = [container(size) for size in itertools.islice(itertools.count(510), 17)]
    assert fit.filter(pod("p", *crowd)).failed["n"].startswith("SearchLimitReached")


def test_nothing_is_capped():
    labels = {f"key-{n}": f"value-{n}" for n in range(2000)}
    dongles = {f"example.com/dongle-{n}": "2" for n in range(300)}
    fit = Fastfit.load([node("small", [1000]), node("big", [1000] * 300, labels, allocatable=dongles)])
    wide = pod("p", container(600, gpu=300, **dongles), nodeSelector=labels)
    assert fit.filter(wide).nodes == ["big"]
    assert len(set(fit.bind(wide, "big"))) == 300
    assert fit.filter(pod("q", container(**{"example.com/dongle-299": 1}))).nodes == []


def test_masks_follow_label_changes_and_outlive_the_cache():
    fit = Fastfit.load([node("n", labels={"zone": "a"})])
    in_a = pod("p", nodeSelector={"zone": "a"})
    assert fit.filter(in_a).nodes == ["n"]
    fit.apply(node("n", labels={"zone": "b"}))
    assert fit.filter(in_a).nodes == []
    for number in range(300):
        fit.apply(node(f"m{number}", labels={"zone": str(number)}))
        assert fit.filter(pod("q", nodeSelector={"zone": str(number)})).nodes == [f"m{number}"]
    fit.delete("Node", "m0")
    fit.apply(node("reused-row", labels={"zone": "a"}))
    assert fit.filter(in_a).nodes == ["reused-row"]
    assert fit.filter(pod("q", nodeSelector={"zone": "0"})).nodes == []


def test_huge_amounts_saturate_instead_of_wrapping():
    hogs = [pod(f"hog{n}", container(memory="8Ei", cpu="1e30"), on="n") for n in range(3)]
    fit = Fastfit.load([node("n"), *hogs])
    small = pod("p", container(cpu="1"))
    assert fit.filter(small).failed == {"n": "Insufficient cpu"}
    for each in hogs:
        fit.delete("Pod", each["metadata"]["name"])
    assert fit.filter(small).nodes == ["n"]

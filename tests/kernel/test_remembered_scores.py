"""The kernel reuses a node's card scores for pods that ask alike. That must never change an answer."""

import random

from extender.ledger.question import Question, make_offer
from extender.model.decoding import convert
from extender.model.objects import Node, Pod
from tests.manifests import card, container, node, pod, record, runtime_with

ASKING = [
    pod("plain", container(2000)),
    pod("greedy", container(2000, cpu="9")),
    pod("picky", container(2000), annotations={"nvidia.com/use-gputype": "T4"}),
    pod("pair", container(1500, gpu=2)),
]


def scores(ledger, manifest, without=None):
    overlay = ledger.overlay()
    if without:
        overlay.remove(without["metadata"]["uid"], without["spec"]["nodeName"])
    return Question(ledger, record(ledger, manifest), overlay).scan(make_offer(ledger), scored=True).scores()


def forget(ledger):
    """Ask for more sizes than are remembered."""
    for mib in range(1, 70):
        scores(ledger, pod("other", container(mib)))


def test_they_equal_fresh_ones_through_every_kind_of_change():
    rng, answers = random.Random(3), set()
    remembering, forgetting = ledgers = [runtime_with().core.ledger for _ in range(2)]
    for step in range(40):
        name, mib = f"n{rng.randrange(24)}", rng.randrange(500, 7000)
        cards = [card(f"{name}-{n}", 10000, type=rng.choice(["T4", "A10"]), index=n) for n in range(3)]
        written = f"{name}-{rng.randrange(3)},NVIDIA,{mib},0:;"
        running, gone = pod(f"p{step}", container(mib), on=name, cards=written), f"n{rng.randrange(60)}"
        for ledger in ledgers:
            ledger.remove_node(gone)
            if name not in ledger.nodes or step % 5 == 0:
                ledger.apply_node(convert(node(name, cards), Node, "node"))
            ledger.apply_pod(convert(running, Pod, "pod"))
        for manifest, without in [*((each, None) for each in ASKING), (ASKING[0], running)]:
            forget(forgetting)
            fresh = scores(forgetting, manifest, without)
            assert scores(remembering, manifest, without) == fresh
            answers.add(tuple(fresh.values()))
    assert len(answers) > 100

"""The container after an init container gets that one's cards, as the kubelet would have it."""

import random
from collections import Counter

from extender.ledger.question import Question, make_offer
from extender.ledger.records import PodRecord
from tests.kernel import oracle
from tests.manifests import card, container, node, pod, record, runtime_with


def agrees_with_the_kubelet(asks, choice) -> bool:
    """Hand the cards on as the kubelet does. It picks at random where it has more than a container needs."""
    reusable = set()
    for ask, cards in zip(asks, choice, strict=True):
        if not reusable <= set(cards):
            return False
        reusable = set() if ask.lasting else set(cards)
    return True


def any_case(rng):
    def some(most, **options):
        count, cores = rng.choice([1, 1, 1, 2]), rng.choice([None, None, 60])
        return container(rng.randrange(2, most), gpu=count, cores=cores, **options)

    cards = [card(f"g{n}", rng.choice([6, 8, 10, 12]), index=n) for n in range(3)]
    inits = [some(6, sidecar=True) if rng.random() < 0.3 else some(12) for _ in range(rng.randrange(1, 4))]
    apps = [some(9) for _ in range(rng.randrange(3))]
    policy = {"hami.io/gpu-scheduler-policy": rng.choice(["binpack", "spread", ""])}
    return node("n", cards), pod("new", *apps, inits=inits, annotations=policy)


def assigned(machine, new, **gpu):
    """The ids of each container's cards, or the reason's name."""
    ledger = runtime_with(machine, gpu=gpu).core.ledger
    question = Question(ledger, record(ledger, new))
    placed = question.assign("n")
    assert question.scan(make_offer(ledger)).fitting == isinstance(placed, PodRecord)
    if isinstance(placed, PodRecord):
        return [[share.card for share in shares] for shares in placed.cards]
    return placed.name


def test_cards_are_inherited_wherever_they_can_be_and_the_setting_refuses_the_rest():
    rng, seen = random.Random(1), Counter()
    for _ in range(300):
        manifest, new = any_case(rng)
        machine, wanted = oracle.Machine(manifest), oracle.Wanted(new)
        sound = [
            [[each["id"] for each in cards] for cards in choice]
            for choice in oracle.choices(machine, wanted)
            if oracle.is_sound(machine, wanted, choice)
        ]
        inheriting = [choice for choice in sound if agrees_with_the_kubelet(wanted.asks, choice)]
        usual, strict = assigned(manifest, new), assigned(manifest, new, preferredAllocation=True)
        if inheriting:
            assert usual in inheriting and strict in inheriting
        elif sound:
            assert (usual in sound, strict) == (True, "InitCardsNotReusable")
        else:
            assert isinstance(usual, str) and strict == usual
        seen[bool(sound), bool(inheriting)] += 1
    assert len(seen) == 3 and min(seen.values()) > 20


def test_the_setting_refuses_nothing_on_cards_that_are_only_counted():
    counted = node("n", allocatable={"nvidia.com/gpu": "2"})
    new = pod("new", container(gpu=1), inits=[container(gpu=2)])
    assert assigned(counted, new, preferredAllocation=True) == []

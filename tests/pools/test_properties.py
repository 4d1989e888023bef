from collections import Counter
from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from extender.pools.cover import cover
from tests.pools.support import CPU, CPU_LIMIT, GPUMEM, RELEASE, at_once, claim, holding, ordered, pool

RESOURCES = (CPU, CPU_LIMIT, GPUMEM)
NAMES = [f"{namespace}/{name}" for namespace in "abc" for name in "wxyz"]


def lists(most, least=0):
    return st.dictionaries(st.sampled_from(RESOURCES), st.integers(least, most))


@st.composite
def cases(draw, in_order=None, fresh=False):
    """Unless it is `fresh`, the pool has a past: claims have since grown, shrunk or gone."""
    hard = {name: draw(st.integers(0, 10)) for name in RESOURCES}
    in_order = draw(st.booleans()) if in_order is None else in_order
    the_pool = pool(hard, defaults=draw(lists(2)), orderedQueue=in_order)

    def claims(released):
        wanted = draw(st.dictionaries(st.sampled_from(NAMES), lists(6), min_size=3))
        return [
            claim(name, wants, at=draw(st.integers(0, 3)), annotations=RELEASE if name in released else {})
            for name, wants in wanted.items()
        ]

    if fresh:
        return the_pool, claims(()), {}
    the_pool = after(the_pool, ordered(the_pool, claims(())))
    used = draw(st.dictionaries(st.sampled_from("abc"), lists(8)))
    return the_pool, claims(draw(st.sets(st.sampled_from(NAMES), max_size=2))), used


def after(the_pool, reply):
    held = {
        f"{each['namespace']}/{each['name']}": each["holds"] for each in reply["claims"] if each["allocated"]
    }
    return holding(the_pool, held)


def numbers(amounts):
    return Counter({name: int(size) for name, size in amounts.items()})


def held_before(the_pool):
    claims = the_pool.get("status", {}).get("claims", {})
    return {(where, each["name"]): numbers(each["claims"]) for where in claims for each in claims[where]}


@given(cases())
def test_claimed_never_exceeds_hard(case):
    reply, hard = ordered(*case), Counter(case[0]["spec"]["quota"]["hard"])
    claimed = sum((numbers(each["holds"]) for each in reply["claims"]), Counter())
    used, available = numbers(reply["allocation"]["used"]), numbers(reply["allocation"]["available"])
    assert claimed <= used <= hard
    assert used + available == hard


@given(cases())
def test_nothing_consumed_is_granted_to_another_namespace(case):
    the_pool, _, used = case
    spec, before, reply = the_pool["spec"], held_before(the_pool), ordered(*case)
    needs = {where: Counter(used.get(where, {})) - Counter(spec["defaults"]) for where in "abc"}
    holds, had = {where: Counter() for where in "abc"}, {where: Counter() for where in "abc"}
    for each in reply["claims"]:
        holds[each["namespace"]] += numbers(each["holds"])
    for (where, _), amounts in before.items():
        had[where] += amounts
    charged = sum((holds[where] | needs[where] for where in "abc"), Counter())
    for where in "abc":
        for name in holds[where] - (had[where] | needs[where]):
            assert charged[name] <= spec["quota"]["hard"][name]


@given(cases(), st.randoms())
def test_input_order_does_not_matter(case, random):
    the_pool, claims, used = case
    shuffled = [
        each | {"spec": each["spec"] | {"claim": dict(reversed(each["spec"]["claim"].items()))}}
        for each in random.sample(claims, len(claims))
    ]
    assert ordered(the_pool, shuffled, dict(reversed(used.items()))) == ordered(*case)


@settings(max_examples=200)
@given(cases())
def test_a_second_pass_changes_nothing(case):
    the_pool, claims, used = case
    first = ordered(*case)
    assert ordered(after(the_pool, first), claims, used) == first | {"warnings": []}


@given(cases(in_order=True, fresh=True))
def test_nobody_overtakes_a_claim_that_is_short_of_the_same_resource_and_nobody_else_waits(case):
    the_pool, claims, _ = case
    hard = Counter(the_pool["spec"]["quota"]["hard"])
    asked = {
        (c["metadata"]["namespace"], c["metadata"]["name"]): +Counter(c["spec"]["claim"]) for c in claims
    }
    left, contended = hard.copy(), set()
    for each in ordered(*case)["claims"]:
        wants = asked[each["namespace"], each["name"]]
        assert each["allocated"] == (wants <= left and contended.isdisjoint(wants))
        if each["allocated"]:
            left -= wants
        elif wants <= hard:
            contended |= set(wants - left)


@given(lists(20, least=1), st.lists(lists(9), max_size=8))
def test_the_cover_is_the_plain_greedy_one(need, holdings):
    left, picked = Counter(need), set()

    def score(index):
        return sum(Fraction(size, need[name]) for name, size in (left & Counter(holdings[index])).items())

    while useful := [index for index in range(len(holdings)) if index not in picked and score(index)]:
        best = max(useful, key=score)
        picked.add(best)
        left -= Counter(holdings[best])
    assert at_once(cover(need, holdings)) == picked

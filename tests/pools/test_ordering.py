import pytest

from extender.model.errors import InvalidInputError
from tests.pools.support import CPU, CPU_LIMIT, MEMORY, RELEASE, claim, holding, ordered, pool


def reasons(reply):
    return {each["name"]: each["reason"] for each in reply["claims"]}


def in_use(reply):
    return [each["name"] for each in reply["claims"] if each["inUse"]]


def test_the_order_is_time_then_name_then_namespace_with_uncreated_claims_last():
    claims = [claim("a/a", {}), claim("b/x", {}, at=5), claim("a/x", {}, at=5), claim("z/w", {}, at=5)]
    claims.append(claim("z/z", {}, creationTimestamp="2026-01-01T02:00:01+02:00"))
    reply = ordered(pool({CPU: 1}), claims)
    assert [f"{c['namespace']}/{c['name']}" for c in reply["claims"]] == ["z/z", "z/w", "a/x", "b/x", "a/a"]


def test_what_is_allocated_stays_allocated_ahead_of_an_older_claim():
    claims = [claim("a/old", {CPU: 2}, at=1), claim("b/new", {CPU: 2}, at=2)]
    reply = ordered(holding(pool({CPU: 2}), {"b/new": {CPU: "2"}}), claims)
    assert reasons(reply) == {"old": "PoolExhausted", "new": "NoExhaustions"}
    assert reply["quotas"] == {"a": {}, "b": {CPU: "2"}}


def test_a_claim_gets_all_or_nothing_and_exhaustions_add_up():
    claims = [claim(f"a/c{n}", {CPU: 3, MEMORY: "1Gi"}, at=n) for n in range(3)]
    reply = ordered(pool({CPU: 4, MEMORY: "8Gi"}), claims)
    assert reply["allocation"]["used"] == {CPU: "3", MEMORY: "1Gi"}
    assert reply["exhaustions"] == {CPU: {"available": "1", "requesting": "6"}}
    assert [each["position"] for each in reply["claims"]] == [None, 1, 2]
    message = "requested: requests.cpu=3, available: requests.cpu=1; position 2 in the queue"
    assert reply["claims"][2]["message"] == message


def test_an_ordered_queue_holds_back_only_what_an_earlier_claim_is_short_of():
    wants = [{CPU: 3}, {CPU: 2}, {CPU: 1, MEMORY: "1Gi"}, {MEMORY: "1Gi", CPU: 0}]
    claims = [claim(f"a/c{n}", each, at=n) for n, each in enumerate(wants)]
    reply = ordered(pool({CPU: 4, MEMORY: "1Gi"}, orderedQueue=True), claims)
    assert list(reasons(reply).values()) == [
        "NoExhaustions",
        "PoolExhausted",
        "QueueExhausted",
        "NoExhaustions",
    ]
    assert reply["claims"][2]["behind"] == ["a/c1"]
    assert reply["claims"][2]["message"].startswith("requested: requests.cpu=1, queued: requests.cpu=2; ")


def test_a_queued_claim_holds_back_what_it_is_itself_short_of():
    wants = [{CPU: 1, CPU_LIMIT: 1}, {CPU: 2}, {CPU: 1, CPU_LIMIT: 2}, {CPU_LIMIT: 1}]
    claims = [claim(f"a/c{n}", each, at=n) for n, each in enumerate(wants)]
    reply = ordered(pool({CPU: 2, CPU_LIMIT: 2}, orderedQueue=True), claims)
    assert reply["claims"][3]["behind"] == ["a/c2"]


@pytest.mark.parametrize(
    ("wants", "words"), [({CPU: 5}, "larger than the whole pool"), ({CPU: 1, "cpus": 1}, "cpus is unknown")]
)
def test_a_claim_that_can_never_fit_is_marked_and_blocks_nobody(wants, words):
    claims = [claim("a/big", wants, at=1), claim("a/small", {CPU: 4}, at=2)]
    big, small = ordered(pool({CPU: 4}, orderedQueue=True), claims)["claims"]
    assert (big["tooLarge"], big["reason"], small["allocated"]) == (True, "PoolExhausted", True)
    assert words in big["message"]


def test_growing_queues_in_order_and_keeps_what_it_has():
    held = holding(pool({CPU: 10}, orderedQueue=True), {"b/grown": {CPU: "5"}})
    reply = ordered(held, [claim("a/first", {CPU: 6}, at=1), claim("b/grown", {CPU: 7}, at=2)])
    grown = reply["claims"][1]
    assert (grown["allocated"], grown["reason"], grown["holds"]) == (True, "QueueExhausted", {CPU: "5"})
    assert grown["message"].startswith("requested: requests.cpu=2,")


def test_a_claim_made_again_under_the_same_name_inherits_nothing():
    held = holding(pool({CPU: 2}), {"a/c": {CPU: "2"}})
    held["status"]["claims"]["a"][0]["uid"] = "first"
    reply = ordered(held, [claim("a/c", {CPU: 2}, at=9, uid="second"), claim("b/d", {CPU: 2}, at=5)])
    assert reasons(reply) == {"d": "NoExhaustions", "c": "PoolExhausted"}


def test_defaults_cost_the_pool_nothing_and_defaults_zero_closes_the_rest():
    the_pool = pool({CPU: 2, MEMORY: "2Gi"}, defaults={CPU: "500m", "pods": 3}, defaultsZero=True)
    reply = ordered(the_pool, [claim("a/c", {CPU: 2})])
    assert reply["quotas"] == {"a": {CPU: "2500m", MEMORY: "0", "pods": "3"}}
    assert reply["allocation"]["available"] == {CPU: "0", MEMORY: "2Gi"}


def test_bytes_do_not_swamp_cores():
    """Scored in base units, `memory` would be picked first, and `both` after it for the cores."""
    wants = {"memory": {MEMORY: "8Gi"}, "both": {CPU: 4, MEMORY: "6Gi"}, "cores": {CPU: 4}}
    claims = [claim(f"a/{name}", each, at=n) for n, (name, each) in enumerate(wants.items())]
    claims.insert(0, claim("a/aside", {MEMORY: "1Gi"}, at=0))
    reply = ordered(pool({CPU: 9, MEMORY: "99Gi"}), claims, {"a": {CPU: 4, MEMORY: "7Gi"}})
    assert in_use(reply) == ["aside", "both"]


@pytest.mark.parametrize(("used", "expected"), [("1", []), ("1001m", ["c0"]), ("3", ["c0", "c1"])])
def test_defaults_are_used_up_before_any_claim(used, expected):
    claims = [claim(f"a/c{n}", {CPU: 1}, at=n) for n in range(3)]
    assert in_use(ordered(pool({CPU: 9}, defaults={CPU: 1}), claims, {"a": {CPU: used}})) == expected


def test_consumption_without_a_claim_stays_charged_and_only_its_namespace_can_claim_it():
    used = {"a": {CPU: 3}}
    reply = ordered(pool({CPU: 4}), [claim("b/other", {CPU: 4}, at=1)], used)
    assert (reasons(reply), reply["retained"]) == ({"other": "PoolExhausted"}, {"a": {CPU: "3"}})
    assert (reply["allocation"]["used"], reply["quotas"]["a"]) == ({CPU: "3"}, {CPU: "0"})
    reply = ordered(pool({CPU: 4}), [claim("b/other", {CPU: 4}, at=1), claim("a/own", {CPU: 4}, at=2)], used)
    assert (in_use(reply), reply["retained"]) == (["own"], {})


@pytest.mark.parametrize(
    ("changed", "after"), [(claim("a/c", {CPU: 1}), "1"), (claim("a/c", {CPU: 4}, annotations=RELEASE), "0")]
)
def test_a_claim_gives_nothing_back_while_it_is_in_use(changed, after):
    held = holding(pool({CPU: 4}), {"a/c": {CPU: "4"}})
    assert ordered(held, [changed], {"a": {CPU: "100m"}})["quotas"]["a"] == {CPU: "4"}
    assert ordered(held, [changed])["allocation"]["used"][CPU] == after


def test_a_pool_does_not_shrink_below_what_is_claimed():
    held = holding(pool({CPU: 1}), {"a/c": {CPU: "4", MEMORY: "1Gi"}})
    allocation = ordered(held, [claim("a/c", {CPU: 4, MEMORY: "1Gi"})])["allocation"]
    assert allocation["hard"] == allocation["used"] == {CPU: "4", MEMORY: "1Gi"}


def test_another_pools_claim_gets_nothing():
    (only,) = ordered(pool({CPU: 4}), [claim("a/c", {CPU: 1}, "other")])["claims"]
    assert (only["allocated"], only["message"]) == (False, "it claims from pool other, not from p")


@pytest.mark.parametrize(
    ("the_pool", "claims", "used", "words"),
    [
        (
            pool({CPU: 1}),
            [claim("a/c", {CPU: "-1"})],
            {},
            r"a/c: spec.claim\[requests.cpu\]: '-1' is negative",
        ),
        (pool({CPU: 1}), [claim("a/c", {CPU: 1})] * 2, {}, "a/c is a duplicate"),
        (pool({CPU: 1}), [claim("a/c", {MEMORY: "4GB"})], {}, "did you mean 4Gi"),
        (pool({"pods": 1}), [claim("a/c", {"pods": 0.5})], {}, "not a whole number"),
        (pool({CPU: 1}), [claim("a/c", {}, creationTimestamp="noon")], {}, "creationTimestamp 'noon'"),
        (pool({CPU: 1}), [{"metadata": {"name": "c"}}], {}, "spec.claim is missing"),
        (pool({CPU: 1}), [{}], {}, r"claims\[0\] has no metadata.name"),
        (pool({CPU: -1}), [], {}, r"spec.quota.hard\[requests.cpu\]"),
        ({}, [], {}, "spec.quota is missing"),
        (pool({CPU: 1}), [], {"a": {CPU: -2}}, r"used\[a\]\[requests.cpu\]"),
    ],
)
def test_bad_input_is_named(the_pool, claims, used, words):
    with pytest.raises(InvalidInputError, match=words):
        ordered(the_pool, claims, used)

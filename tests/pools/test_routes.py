import asyncio

import httpx
import pytest

from extender.server.app import make_app
from tests.e2e.builders import namespace, node, pod
from tests.pools.support import CPU, GPUMEM, MEMORY, World, claim, holding, pool


def call(world, method, path, body=None):
    async def send():
        transport = httpx.ASGITransport(make_app(world.runtime))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return await client.request(method, path, json=body)

    return asyncio.run(send())


def review(world, plural, old, new):
    body = {"request": {"uid": "1", "oldObject": old, "object": new}}
    return call(world, "POST", f"/webhooks/{plural}", body).json()["response"]


def test_capsules_objects_are_ordered_as_exported():
    capsule = {"apiVersion": "capsule.clastix.io/v1beta2"}
    held = {"name": "new", "namespace": "a", "uid": "u2", "claims": {CPU: "2"}}
    status = {"claims": {"a": [held]}, "namespaces": ["a", "b"], "exhaustions": None, "claimCount": 1}
    claims = [claim("a/new", {CPU: "2"}, at=2, uid="u2"), claim("b/old", {CPU: 4}, at=1, uid="u1")]
    extra = {"status": {"pool": {"name": "p", "uid": "u0"}, "condition": {"lastTransitionTime": None}}}
    body = {
        "pool": pool({CPU: "2"}) | capsule | {"status": status},
        "claims": [each | capsule | extra for each in claims],
        "used": {"a": {CPU: "1"}},
    }
    reply = call(World(), "POST", "/v1/claims/order", body).json()
    assert [(c["name"], c["allocated"], c["inUse"], c["reason"]) for c in reply["claims"]] == [
        ("old", False, False, "PoolExhausted"),
        ("new", True, True, "NoExhaustions"),
    ]
    assert reply["allocation"] == {"hard": {CPU: "2"}, "used": {CPU: "2"}, "available": {CPU: "0"}}
    assert reply["exhaustions"] == {CPU: {"available": "0", "requesting": "4"}}
    assert reply["quotas"] == {"a": {CPU: "2"}, "b": {}}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"claims": []}, "pool"),
        ({"pool": pool({}), "claim": []}, "claim"),
        ({"pool": pool({CPU: [1]})}, "hard"),
        ({"pool": pool({CPU: 1}), "claims": [claim("a/x", {CPU: -1})]}, "a/x"),
        ({"pool": pool({CPU: 1}), "claims": [claim("a/x", {}), claim("a/x", {}, "other")]}, "duplicate"),
        ({"pool": pool({MEMORY: 1}), "claims": [claim("a/x", {MEMORY: "Gi"})]}, "'Gi' has no number"),
        ({"pool": pool({CPU: 1}), "claims": claim("a/x", {CPU: 1})}, "claims"),
    ],
)
def test_a_request_that_makes_no_sense_gets_422(body, words):
    reply = call(World(), "POST", "/v1/claims/order", body)
    assert (reply.status_code, reply.json()["reason"]) == (422, "InvalidRequest")
    assert words in reply.json()["message"]


def test_claims_may_be_a_list_as_kubectl_writes_it():
    claims = {"apiVersion": "v1", "kind": "List", "items": [claim("a/x", {CPU: 1})], "metadata": {}}
    reply = call(World(), "POST", "/v1/claims/order", {"pool": pool({CPU: 1}), "claims": claims}).json()
    assert (reply["quotas"], reply["warnings"]) == ({"a": {CPU: "1"}}, [])


def test_an_ordering_warns_of_slips_and_of_held_claims_that_were_left_out():
    the_pool = holding(pool({MEMORY: "1Gi"}), {"a/x": {MEMORY: "1"}, "b/absent": {MEMORY: "1Gi"}})
    body = {"pool": the_pool, "claims": [claim("a/x", {MEMORY: "512m"})]}
    slip, absent = call(World(), "POST", "/v1/claims/order", body).json()["warnings"]
    assert slip == "claim a/x: requests.memory: '512m' is in thousandths of a byte; did you mean 512Mi?"
    assert absent.endswith("count as deleted: b/absent")


def test_a_list_of_too_many_resources_gets_413():
    body = {"pool": pool({CPU: 1}), "used": {"a": {f"example.com/r{n}": 1 for n in range(257)}}}
    assert call(World(), "POST", "/v1/claims/order", body).status_code == 413


def test_live_pools_are_listed_and_one_that_is_broken_hides_no_other():
    world = World(
        namespace("a", {"pool": "p"}), pool({CPU: 1}), pool({CPU: "x"}, "bad"), claim("a/x", {CPU: 1})
    )
    bad, good = call(world, "GET", "/v1/pools").json()["pools"]
    assert "'x' is not a quantity" in bad["conditions"][0]["message"]
    assert good["quotas"] == call(world, "GET", "/v1/pools/p").json()["quotas"] == {"a": {CPU: "1"}}
    assert call(world, "GET", "/v1/pools/none").status_code == 404


def test_app_admission_goes_by_the_claims():
    objects = namespace("a", {"pool": "p"}), node("n1", [16384]), pool({GPUMEM: 16384})
    world = World(*objects, claim("a/x", {GPUMEM: 4096})).settle()

    def admit(size):
        body = {"name": "chat", "namespace": "a", "requirement": {"gpu": size}}
        return call(world, "POST", "/v1/apps/admit", body)

    assert (admit("4Gi").status_code, admit("5Gi").status_code) == (200, 400)
    assert "quota" in admit("5Gi").json()["message"].lower()


def test_only_the_claim_that_is_in_use_is_guarded_and_a_wish_to_grow_can_be_taken_back():
    claims = claim("a/x", {CPU: 2}, at=1), claim("a/y", {CPU: 2}, at=2)
    pods = [pod(f"web-{number}", cpu="100m", namespace="a") for number in range(7)]
    world = World(namespace("a", {"pool": "p"}), pool({CPU: 4}), *claims, *pods).settle()
    message = review(world, "resourcepoolclaims", claims[0], None)["status"]["message"]
    assert message.endswith("in use by pods web-0, web-1, web-2, web-3, web-4 and 2 more")
    assert review(world, "resourcepoolclaims", claims[1], None)["allowed"]
    assert review(world, "resourcepoolclaims", claim("a/x", {CPU: 9}), claims[0])["allowed"]
    assert review(world, "resourcepoolclaims", claim("a/x", {CPU: 2}, uid="guess"), None)["allowed"]


def test_likely_slips_get_a_warning():
    world = World(pool({CPU: 4}))
    warnings = review(world, "resourcepoolclaims", None, claim("a/x", {"cpu": 1}))["warnings"]
    assert warnings == ["pool p has no cpu", "pool p does not select namespace a"]
    suffix, key = review(world, "resourcepools", None, pool({GPUMEM: "16Gi", "nvidia.com/gpucores": 1}))[
        "warnings"
    ]
    assert "no suffix" in suffix
    assert key == "the scheduler enforces limits.nvidia.com/gpucores, not nvidia.com/gpucores"


@pytest.mark.parametrize(
    ("wants", "metadata", "words"),
    [
        ({MEMORY: "512m"}, {}, "did you mean 512Mi?"),
        ({GPUMEM: "8Gi"}, {}, "no suffix"),
        ({}, {"finalizers": ["controller.projectcapsule.dev/finalize"]}, "deletion will hang"),
        (
            {},
            {
                "ownerReferences": [
                    {"apiVersion": "capsule.clastix.io/v1beta2", "kind": "ResourcePool", "name": "p"}
                ]
            },
            "deleted with Capsule's ResourcePool p",
        ),
    ],
)
def test_slips_in_a_claim_get_a_warning(wants, metadata, words):
    [warning] = review(World(), "resourcepoolclaims", None, claim("a/x", wants, "", **metadata))["warnings"]
    assert words in warning


def test_a_misspelt_scope_is_refused():
    assert review(World(), "resourcepools", None, pool({CPU: 1}, scopes=["NotTerminating"]))["allowed"]
    selecting = pool({CPU: 1})
    selecting["spec"]["quota"]["scopeSelector"] = {"matchExpressions": [{"scopeName": "Priority"}]}
    for wrong in (pool({CPU: 1}, scopes=["Priority"]), selecting):
        message = review(World(), "resourcepools", None, wrong)["status"]["message"]
        assert "'Priority' is not a quota scope" in message


def test_a_pool_that_got_in_broken_can_be_repaired():
    broken = pool({CPU: "lots"}) | {"status": {"claims": {"a": [{"name": "x", "claims": {CPU: "1"}}]}}}
    assert review(World(), "resourcepools", broken, pool({CPU: 2}))["allowed"]

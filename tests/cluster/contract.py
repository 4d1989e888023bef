"""What every cluster must do. The same checks run in memory and against a real API server."""

import json

from extender.cluster.kinds import DEPLOYMENT, DISRUPTION_BUDGET, LEASE, NODE, POD
from tests.cluster.support import binding, eventually, following, pod, status_of

CHECKS = []
NS = "default"


def check(function):
    CHECKS.append(function)
    return function


async def add(cluster, obj, kind=POD):
    return json.loads(await cluster.create(kind, NS, obj))


async def read(cluster, name, kind=POD):
    return json.loads(await cluster.get(kind, NS, name))


async def patch(cluster, name, body, subresource="", kind=POD):
    return json.loads(await cluster.patch(kind, NS, name, body, subresource))


@check
async def create_sets_identity_and_drops_status(cluster):
    made = await add(cluster, pod("a") | {"status": {"phase": "Running"}})
    assert made == await read(cluster, "a")
    assert all(made["metadata"][field] for field in ("uid", "resourceVersion", "creationTimestamp"))
    assert (made["metadata"]["namespace"], made["status"]["phase"]) == (NS, "Pending")


@check
async def create_checks_the_name_and_namespace(cluster):
    await add(cluster, pod("a"))
    assert await status_of(add(cluster, pod("a"))) == 409
    assert await status_of(add(cluster, pod(""))) == 422
    assert await status_of(add(cluster, pod("b", namespace="kube-system"))) == 400
    names = {(await add(cluster, pod("", generateName="g-")))["metadata"]["name"] for _ in range(2)}
    assert [name[:2] for name in names] == ["g-", "g-"]


@check
async def a_node_is_created_with_its_status(cluster):
    await cluster.create(NODE, "", {"metadata": {"name": "n"}, "status": {"allocatable": {"cpu": "4"}}})
    assert json.loads(await cluster.get(NODE, "", "n"))["status"]["allocatable"] == {"cpu": "4"}


@check
async def a_missing_object_is_404(cluster):
    assert await status_of(read(cluster, "a")) == 404
    assert await status_of(patch(cluster, "a", {})) == 404
    assert await status_of(cluster.replace(POD, NS, "a", pod("a"))) == 404
    assert await status_of(cluster.delete(POD, NS, "a")) == 404
    assert await status_of(cluster.post(POD, NS, "a", "binding", binding("a"))) == 404


@check
async def patch_merges_and_null_removes(cluster):
    await add(cluster, pod("a", labels={"keep": "1", "drop": "2"}))
    patched = await patch(cluster, "a", {"metadata": {"labels": {"drop": None, "new": "3"}}})
    assert patched["metadata"]["labels"] == {"keep": "1", "new": "3"}


@check
async def a_patch_that_changes_nothing_keeps_the_version(cluster):
    made = await add(cluster, pod("a", labels={"x": "1"}))
    same = await patch(cluster, "a", {"metadata": {"labels": {"x": "1"}, "annotations": {"gone": None}}})
    assert same["metadata"]["resourceVersion"] == made["metadata"]["resourceVersion"]


@check
async def stale_versions_and_other_uids_conflict(cluster):
    old = await add(cluster, pod("a"))
    version = {"resourceVersion": old["metadata"]["resourceVersion"]}
    await patch(cluster, "a", {"metadata": version | {"labels": {"x": "1"}}})
    assert await status_of(patch(cluster, "a", {"metadata": version | {"labels": {"x": "2"}}})) == 409
    assert await status_of(cluster.replace(POD, NS, "a", old)) == 409
    assert await status_of(patch(cluster, "a", {"metadata": {"uid": "other"}})) == 409
    assert await status_of(cluster.delete(POD, NS, "a", uid="other")) == 409
    await cluster.delete(POD, NS, "a", uid=old["metadata"]["uid"])
    assert (await add(cluster, pod("a")))["metadata"]["uid"] != old["metadata"]["uid"]


@check
async def replace_writes_the_whole_object(cluster):
    lease = await add(cluster, {"metadata": {"name": "l"}, "spec": {"holderIdentity": "a"}}, LEASE)
    await cluster.replace(LEASE, NS, "l", lease | {"spec": {"leaseDurationSeconds": 5}})
    assert (await read(cluster, "l", LEASE))["spec"] == {"leaseDurationSeconds": 5}


@check
async def status_and_spec_are_written_apart(cluster):
    template = {"metadata": {"labels": {"a": "b"}}, "spec": pod("x")["spec"]}
    spec = {"replicas": 1, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    await add(cluster, {"metadata": {"name": "d"}, "spec": spec}, DEPLOYMENT)
    both = {"spec": {"replicas": 2}, "status": {"replicas": 7}}
    new = await patch(cluster, "d", both, "status", DEPLOYMENT)
    assert (new["spec"]["replicas"], new["status"]["replicas"], new["metadata"]["generation"]) == (1, 7, 1)
    new = await patch(cluster, "d", both | {"status": {"replicas": 9}}, "", DEPLOYMENT)
    assert (new["spec"]["replicas"], new["status"]["replicas"], new["metadata"]["generation"]) == (2, 7, 2)


@check
async def a_finalizer_delays_deletion(cluster):
    await add(cluster, pod("a", finalizers=["example.com/keep"]))
    await cluster.delete(POD, NS, "a")
    assert (await read(cluster, "a"))["metadata"]["deletionTimestamp"]
    assert await status_of(cluster.post(POD, NS, "a", "binding", binding("a"))) == 409
    await patch(cluster, "a", {"metadata": {"finalizers": None}})
    assert await status_of(read(cluster, "a")) == 404


@check
async def binding_is_one_write_and_happens_once(cluster):
    await add(cluster, pod("a", annotations={"old": "1"}))
    async with following(cluster, POD) as (_, handler):
        await cluster.post(POD, NS, "a", "binding", binding("a", annotations={"cards": "GPU-0"}))
        await eventually(lambda: handler.objects["a"]["spec"].get("nodeName") == "n1")
    assert handler.events == [("apply", "a")] * 2
    assert handler.objects["a"]["metadata"]["annotations"] == {"old": "1", "cards": "GPU-0"}
    conditions = handler.objects["a"]["status"]["conditions"]
    assert [(each["type"], each["status"]) for each in conditions] == [("PodScheduled", "True")]
    assert await status_of(cluster.post(POD, NS, "a", "binding", binding("a"))) == 409


@check
async def binding_respects_preconditions_and_gates(cluster):
    version = (await add(cluster, pod("a")))["metadata"]["resourceVersion"]
    await patch(cluster, "a", {"metadata": {"labels": {"x": "1"}}})
    await add(cluster, pod("gated", {"schedulingGates": [{"name": "wait"}]}))
    for body in (binding("a", uid="other"), binding("a", resourceVersion=version), binding("gated")):
        name = body["metadata"]["name"]
        assert await status_of(cluster.post(POD, NS, name, "binding", body)) == 409
        assert "nodeName" not in (await read(cluster, name))["spec"]


@check
async def eviction_removes_a_pod_unless_a_budget_forbids(cluster):
    def evict(name):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        return cluster.post(POD, NS, name, "eviction", body)

    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    await add(cluster, {"metadata": {"name": "b"}, "spec": spec}, DISRUPTION_BUDGET)
    await patch(cluster, "b", {"status": {"disruptionsAllowed": 0}}, "status", DISRUPTION_BUDGET)
    for name in ("free", "guarded"):
        await add(cluster, pod(name, labels={"app": name}))
        await patch(cluster, name, {"status": {"phase": "Running"}}, "status")
    await evict("free")
    assert await status_of(read(cluster, "free")) == 404
    assert await status_of(evict("guarded")) == 429


@check
async def list_filters_by_namespace_and_label(cluster):
    async def names(namespace, selector=""):
        return "".join(
            json.loads(raw)["metadata"]["name"] for raw in await cluster.list(POD, namespace, selector)
        )

    for name, labels in {"c": {}, "a": {"x.io/t": "1"}, "b": {"x.io/t": "2", "u": ""}}.items():
        await add(cluster, pod(name, labels=labels))
    await cluster.create(POD, "kube-system", pod("d"))
    assert (await names(""), await names(NS), await names("kube-public")) == ("abcd", "abc", "")
    expected = {
        "x.io/t=1": "a",
        "x.io/t!=1": "bc",
        "x.io/t in (1, 2),!u": "a",
        "x.io/t notin (2)": "ac",
        "u": "b",
        "u=,x.io/t==2": "b",
    }
    assert {selector: await names(NS, selector) for selector in expected} == expected
    assert await status_of(names(NS, "a in b")) == 400


@check
async def an_informer_lists_then_follows(cluster):
    await add(cluster, pod("a"))
    async with following(cluster, POD) as (informer, handler):
        await add(cluster, pod("b"))
        await cluster.delete(POD, NS, "a")
        await eventually(lambda: set(handler.objects) == {"b"})
        assert (handler.events[:2], handler.events[-1]) == ([("apply", "a"), ("apply", "b")], ("remove", "a"))
        handler.objects["ghost"] = {}
        await informer.relist()
        assert (set(handler.objects), handler.lists) == ({"b"}, 2)
        assert (informer.synced, informer.absent, informer.problem) == (True, False, "")

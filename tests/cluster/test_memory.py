import asyncio
import copy
import json

import pytest

from extender.cluster.interface import ApiError
from extender.cluster.kinds import DEPLOYMENT, NODE, POD
from extender.cluster.live import ReadOnlyCluster
from extender.cluster.memory import MemoryCluster
from extender.model.errors import InvalidInputError
from tests.cluster.contract import CHECKS
from tests.cluster.support import Recorder, binding, pod


def finish(coroutine):
    """Run without an event loop, which works only if nothing suspends."""
    with pytest.raises(StopIteration) as done:
        coroutine.send(None)
    return done.value.value


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_contract(check):
    asyncio.run(check(MemoryCluster()))


def test_put_fills_in_identity_keeps_status_and_leaves_its_argument_alone():
    cluster, given = (
        MemoryCluster(),
        {"kind": "Deployment", "metadata": {"name": 7}, "status": {"replicas": 1}},
    )
    original = copy.deepcopy(given)
    cluster.put(given)
    assert given == original
    assert json.loads(cluster.objects(DEPLOYMENT)[0]) == given | {
        "apiVersion": "apps/v1",
        "metadata": {"name": "7", "namespace": "default", "uid": "default/7", "resourceVersion": "1"},
    }


def test_put_skips_other_projects_kinds_and_ignores_a_namespace_on_a_node():
    cluster = MemoryCluster()
    cluster.put({"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": {"name": "other"}})
    cluster.put({"kind": "Secret"})
    cluster.put({"kind": "Node", "metadata": {"name": "n", "namespace": "stray"}})
    assert [json.loads(raw)["metadata"]["uid"] for raw in cluster.objects(NODE)] == ["n"]
    assert (cluster.drop(NODE, "", "n"), cluster.drop(NODE, "", "n")) == (True, False)


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        ({"metadata": {"name": "a"}}, "no `kind`"),
        (pod("a") | {"kind": "pod"}, "write `apiVersion: v1` and `kind: Pod`"),
        (pod("a") | {"kind": "Deployment"}, "write `apiVersion: apps/v1`"),
        ({"kind": "Pod", "metadata": None}, "no `metadata.name`"),
        ({"kind": "Pod", "metadata": {"name": {}}}, "no `metadata.name`"),
        (pod("a") | {"spec": object()}, "Pod a is not JSON data"),
    ],
)
def test_put_refuses(obj, message):
    with pytest.raises(InvalidInputError, match=message):
        MemoryCluster().put(obj)


@pytest.mark.parametrize("name", ["old", "new"])
def test_a_refusal_leaves_the_store_and_every_handler_as_they_were(name):
    cluster, lenient, strict = MemoryCluster(), Recorder(), Recorder()
    cluster.put(pod("old"))
    cluster.follow(POD, lenient)
    cluster.follow(POD, strict)
    stored, seen = cluster.objects(POD), dict(lenient.objects)

    def refuse(raw):
        raise InvalidInputError("bad quantity")

    strict.apply = refuse
    with pytest.raises(InvalidInputError, match=f"^Pod default/{name}: bad quantity$"):
        cluster.put(pod(name, labels={"x": "1"}))
    assert (cluster.objects(POD), lenient.objects) == (stored, seen)


def test_a_refusal_is_422_to_an_api_write_and_names_a_stored_object_to_a_new_handler():
    cluster = MemoryCluster()
    cluster.follow(NODE, Recorder())
    with pytest.raises(ApiError) as caught:
        finish(cluster.create(NODE, "", {"metadata": {"name": "n", "labels": {"refuse": ""}}}))
    assert caught.value.status == 422
    cluster.put(pod("a", labels={"refuse": ""}))
    with pytest.raises(InvalidInputError, match="Pod default/a"):
        cluster.follow(POD, Recorder())


def test_writes_reach_the_handler_before_they_return_and_never_suspend():
    cluster, handler = MemoryCluster(clock=lambda: 0), Recorder()
    informer = cluster.follow(POD, handler)
    finish(cluster.create(POD, "default", pod("a")))
    finish(cluster.post(POD, "default", "a", "binding", binding("a")))
    assert handler.objects["a"]["spec"]["nodeName"] == "n1"
    assert handler.objects["a"]["metadata"]["creationTimestamp"] == "1970-01-01T00:00:00Z"
    finish(cluster.delete(POD, "default", "a"))
    finish(informer.relist())
    assert (handler.objects, handler.lists) == ({}, 2)


def test_a_read_only_view_reads_and_refuses_every_write():
    inner, handler = MemoryCluster(), Recorder()
    inner.put(pod("a"))
    view, before = ReadOnlyCluster(inner), inner.objects(POD)
    view.follow(POD, handler)
    for write in (
        view.create(POD, "default", pod("b")),
        view.post(POD, "default", "a", "binding", binding("a")),
        view.replace(POD, "default", "a", pod("a")),
        view.patch(POD, "default", "a", {"metadata": {"labels": {"x": "1"}}}),
        view.delete(POD, "default", "a"),
    ):
        with pytest.raises(ApiError) as caught:
            finish(write)
        assert caught.value.status == 403
    assert finish(view.list(POD)) == [finish(view.get(POD, "default", "a"))] == before
    assert (view.live, handler.events) == (False, [("apply", "a")])

import asyncio
import base64
import json

import httpx
import pytest

from extender.server.app import make_app
from tests.e2e.builders import TO_ALLOCATE, container, node, placed_pod, pod, quota
from tests.queue.support import World


def post(world, path, body):
    async def send():
        transport = httpx.ASGITransport(make_app(world.runtime))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:8888") as client:
            return await client.post(path, json=body)

    return asyncio.run(send())


def review(world, manifest, **request):
    body = {"request": {"uid": "1", "namespace": "default", "object": manifest} | request}
    answer = post(world, "/webhooks/pods", body).raise_for_status().json()["response"]
    return answer | {"patch": json.loads(base64.b64decode(answer.get("patch", "W10=")))}


def test_explain_answers_in_camel_case():
    world = World(node("n1", [16000]), placed_pod("a", "n1", "GPU-n1-0", 10000))
    answer = post(world, "/v1/pods/explain", {"pod": pod("p", 8000)}).raise_for_status().json()
    assert answer["nearestMisses"][0]["heldBy"] == ["default/a"]
    assert answer["smallestChange"] == {
        "kind": "AskForLess",
        "message": "set nvidia.com/gpumem to 6000",
        "node": "n1",
    }


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({}, "`pod`"),
        ({"pod": []}, "$.pod"),
        ({"pod": {}}, "spec.containers"),
        ({"pod": pod("p", cpu="lots")}, "cpu"),
        ({"pod": pod("p", limits={"nvidia.com/gpumem": "16Gi"})}, "write 16384"),
    ],
)
def test_explain_refuses_what_makes_no_sense(body, named):
    answer = post(World(node("n1", [16000])), "/v1/pods/explain", body)
    assert answer.status_code == 422
    assert named in answer.json()["message"]


def test_the_webhook_patches_only_what_changes_and_warns():
    annotations = {TO_ALLOCATE: ";", "hami.io/gpu-scheduler-policy": "numa"}
    answer = review(World(), pod("p", 100, schedulerName="default-scheduler", annotations=annotations))
    assert answer["patch"] == [
        {"op": "remove", "path": "/metadata/annotations/hami.io~1vgpu-devices-to-allocate"},
        {"op": "replace", "path": "/spec/schedulerName", "value": "fastfit"},
    ]
    assert "numa" in answer["warnings"][0]


def test_a_claimant_routes_a_pod_without_gpus():
    world = World()
    world.runtime.webhook.claimants.append(
        lambda namespace, labels: (namespace, labels) == ("default", {"a": "b"})
    )
    assert review(world, pod("p", schedulerName="default-scheduler"))["patch"] == []
    assert review(world, pod("p", schedulerName="default-scheduler", labels={"a": "b"}))["patch"] != []


def test_only_a_pod_that_is_over_the_quota_by_itself_is_refused():
    hard = {"limits.nvidia.com/gpumem": "8000", "limits.nvidia.com/gpucores": "100"}
    world = World(node("n1", [16000]), placed_pod("a", "n1", "GPU-n1-0", 8000), quota("q", hard))
    assert review(world, pod("p", 8000, initContainers=[container("init", 8000)]))["allowed"]
    assert "10000 MiB" in review(world, pod("p", 5000, gpus=2))["status"]["message"]
    assert "120 GPU cores" in review(world, pod("p", 100, gpus=2, cores=60))["status"]["message"]


def test_other_requests_pass_unchanged_and_a_malformed_pod_is_refused():
    stock = pod("p", 100, schedulerName="default-scheduler")
    for request in ({"operation": "UPDATE"}, {"subResource": "binding"}, {"kind": {"kind": "Job"}}):
        assert review(World(), stock, **request) == {"uid": "1", "allowed": True, "patch": []}
    for broken in (None, {"metadata": 1}, {"spec": {"containers": [1]}}):
        assert not review(World(), broken)["allowed"]

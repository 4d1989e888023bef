"""Autoscaling on a real control plane, with a stand-in for the autoscaler."""

import json

import pytest

from extender.model.autoscalers import OWN_MARKS
from extender.queue.autoscaling.placeholders import PLACEHOLDER
from tests.autoscaling.autoscaler import nodes_to_add
from tests.autoscaling.support import declared, full, quarters, typed
from tests.e2e.builders import GPU, namespace
from tests.e2e.processes import wait_until
from tests.e2e.replicas import Replicas
from tests.e2e.stack import Stack, refusal

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def test_forty_quarters_bring_ten_cards(api, control_plane, tmp_path, plugin):
    def shown():
        return stack.fastfit.http.get("/v1/autoscaling").raise_for_status().json()

    def placeholders():
        return [each for each in api.list("Pod", "fastfit") if refusal(each)]

    def wanted():
        template = typed("template", "two", 0, allocatable={GPU: "2"})
        return len(nodes_to_add(api.list("Pod"), api.list("Node"), [template]))

    api.create(namespace("fastfit", RESTRICTED))
    with Stack(control_plane, tmp_path, json.dumps({"autoscaling": {"enabled": True}})) as stack:
        stack.start_scheduler()
        stack.add(*full("old", "two", 2))
        api.create_all(quarters(40))
        wait_until(lambda: len(placeholders()) == 5, "five placeholders")
        assert wanted() == 5

        names = [f"new-{index}" for index in range(5)]
        # A node of the KWOK provider is a copy of the template, so it counts its cards before it lists them.
        api.create_all(typed(name, "two", 0, allocatable={GPU: "2"}) for name in names)
        wait_until(lambda: shown()["arriving"] == names and not placeholders(), "the nodes to be waited for")
        assert (shown()["requests"], wanted()) == ([], 0)

        for name in names:
            ready = typed(name, "two", 2)
            api.patch("Node", name, {"metadata": ready["metadata"]})
            api.patch("Node", name, {"status": ready["status"]}, subresource="status")
        wait_until(
            lambda: all(each["spec"].get("nodeName") for each in api.list("Pod")), "all pods to be bound"
        )
        assert (shown()["requests"], wanted()) == ([], 0)
        wait_until(
            lambda: OWN_MARKS in api.get("Node", "new-0")["metadata"]["annotations"], "a node to be kept"
        )


@pytest.mark.slow
def test_a_new_leader_withdraws_what_a_killed_one_asked_for(api, start):
    def placeholders():
        return {
            each["metadata"]["uid"] for each in api.list("Pod", labelSelector=PLACEHOLDER) if refusal(each)
        }

    api.create_all([*quarters(4), *quarters(4, "gone")])
    replicas = Replicas(
        api, start, lease_seconds=4, autoscaling={"enabled": True, "nodeTypes": [declared("one", 1)]}
    )
    leader, _ = replicas.roles()
    wait_until(lambda: len(placeholders()) == 2, "two placeholders")
    before = placeholders()
    leader.kill()
    for index in range(4):
        api.delete("Pod", f"gone{index}")
    wait_until(lambda: len(placeholders()) == 1, "one placeholder to be withdrawn")
    assert placeholders() < before
    for index in range(4):
        api.delete("Pod", f"q{index}")
    wait_until(lambda: not api.list("Pod"), "the other to be withdrawn")

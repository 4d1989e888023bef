"""What must hold with HAMi's device plugin. The stand-in and a real plugin are both put through these.

They need the fixtures `stack`, with kube-scheduler, `plugin`, which serves node n1, and `cards`, the ids of
that node's two cards.
"""

import json

import pytest

from tests.e2e.builders import ALLOCATED, container, pod
from tests.e2e.processes import wait_until
from tests.mig import ALLOCATIONS

CARD_MIB = 24576
# No two are alike, and together they fill both cards, so a pod with its neighbour's share shows.
QUEUE = {f"q{index}": size for index, size in enumerate((12001, 12002, 6003, 6004, 6005))}


def until_settled(plugin, *names: str) -> None:
    settled = lambda name: name in plugin.admitted or name in plugin.failed  # noqa: E731
    wait_until(lambda: all(settled(f"default/{name}") for name in names), "the kubelet's verdicts")


def until_seen(plugin, name: str) -> None:
    wait_until(lambda: f"default/{name}" in plugin.seen, f"the kubelet to see {name}")


def queue_up(stack) -> None:
    for name, size in QUEUE.items():
        stack.api.create(pod(name, size))
    wait_until(lambda: sum(queued(stack, name) for name in QUEUE) == len(QUEUE), "every bind to begin")


def queued(stack, name: str) -> bool:
    """A bind writes the monitor's label first."""
    return bool(stack.api.get("Pod", name)["metadata"].get("labels"))


def written(stack, name: str) -> list[list[tuple[str, int]]]:
    """Each GPU container's cards and MiB, as the pod's annotation has them."""
    text = stack.api.get("Pod", name)["metadata"]["annotations"][ALLOCATED]
    containers = [[each.split(",") for each in part.split(":") if each] for part in text.split(";") if part]
    return [[(uuid, int(memory)) for uuid, _, memory, _ in cards] for cards in containers]


def given(plugin, name: str) -> list[list[tuple[str, int]]]:
    return [
        [(each.uuid, each.memory) for each in cards] for cards in plugin.given[f"default/{name}"].values()
    ]


def assert_each_has_its_own(stack, plugin, names) -> None:
    served = [name for name in names if f"default/{name}" not in plugin.failed]
    assert {name: given(plugin, name) for name in served} == {name: written(stack, name) for name in served}
    assert max(load.memory for load in plugin.most_given.values()) <= CARD_MIB


class PluginCases:
    def test_each_container_is_given_what_was_written_for_it(self, stack, plugin):
        containers = [container("plain"), container("one", 1000, cores=30), container("two", 2000, gpus=2)]
        stack.api.create(pod("mixed", containers=containers))
        stack.api.create(pod("small", 3000))
        until_settled(plugin, "mixed", "small")
        assert not plugin.failed
        assert_each_has_its_own(stack, plugin, ["mixed", "small"])
        assert plugin.given["default/mixed"]["one"][0].cores == 30

    def test_a_force_deleted_pod_takes_nobodys_share(self, stack, plugin):
        plugin.pause()
        stack.api.create(pod("doomed", 1000))
        until_seen(plugin, "doomed")
        queue_up(stack)
        stack.api.delete("Pod", "doomed")
        stack.catch_up()
        plugin.resume()
        until_settled(plugin, *QUEUE)
        assert_each_has_its_own(stack, plugin, QUEUE)
        # Only a machine that stalls for the whole wait lets it cost the next pod its start.
        assert set(plugin.failed) in ({"default/doomed"}, {"default/q0"})

    def test_a_force_deleted_pod_that_comes_late_fails_one_pod_and_shifts_no_other(self, stack, plugin):
        plugin.pause()
        stack.api.create(pod("doomed", 1000))
        until_seen(plugin, "doomed")
        queue_up(stack)
        stack.api.delete("Pod", "doomed")
        wait_until(lambda: stack.lock_owner("n1") in QUEUE, "the lock to move on")
        robbed = stack.lock_owner("n1")
        until_seen(plugin, robbed)
        plugin.resume()
        until_settled(plugin, *QUEUE)
        assert_each_has_its_own(stack, plugin, QUEUE)
        assert list(plugin.failed) == [f"default/{robbed}"]

    def test_a_pod_from_another_scheduler_takes_nobodys_share(self, stack, plugin):
        plugin.pause()
        stack.add(pod("foreign", 100, nodeName="n1"))
        queue_up(stack)
        plugin.resume()
        until_settled(plugin, "foreign", *QUEUE)
        assert_each_has_its_own(stack, plugin, QUEUE)
        assert len(plugin.failed) == 1

    def test_a_share_that_a_foreign_pod_took_is_not_given_again(self, stack, plugin, cards):
        plugin.pause()
        stack.add(pod("foreign", 100, nodeName="n1"))
        stack.api.create(pod("robbed", 20000))
        until_seen(plugin, "robbed")
        for name in ("a", "b"):
            stack.api.create(pod(name, 20000))
        plugin.resume()
        until_settled(plugin, "foreign", "robbed")
        assert list(plugin.failed) == ["default/robbed"]
        assert given(plugin, "foreign") == written(stack, "robbed")
        wait_until(lambda: stack.used() == dict.fromkeys(cards, 20000) and not stack.held(), "a true ledger")
        (winner,) = (name for name in "ab" if stack.node_of(name))
        until_settled(plugin, winner)
        assert_each_has_its_own(stack, plugin, ["foreign", winner])

    def test_a_queue_is_served_while_its_images_are_still_being_pulled(self, stack, plugin):
        plugin.pull_images = False
        stack.add(pod("foreign", 100, nodeName="n1"))
        until_settled(plugin, "foreign")
        queue_up(stack)
        until_settled(plugin, *QUEUE)
        assert list(plugin.failed) == ["default/foreign"]
        assert {stack.api.get("Pod", name)["status"]["phase"] for name in QUEUE} == {"Pending"}
        assert_each_has_its_own(stack, plugin, QUEUE)

    def test_a_dead_plugin_costs_one_pod_and_the_rest_run_when_it_is_back(self, stack, plugin):
        plugin.pause()
        queue_up(stack)
        plugin.crash("n1")
        plugin.resume()
        wait_until(
            lambda: "DevicePluginDown" in stack.why_not(pod("probe", 1), "n1"), "the node to be paused"
        )
        assert stack.why_not(pod("plain", cpu="1"), "n1") == ""
        wait_until(lambda: not stack.held() and not stack.lock_owner("n1"), "the queue to be given back")
        plugin.report_crash("n1")
        plugin.restart("n1")
        until_settled(plugin, *QUEUE)
        assert len(plugin.failed) == 1
        assert_each_has_its_own(stack, plugin, QUEUE)

    def test_a_pod_made_while_the_plugin_was_down_runs_when_it_is_back(self, stack, plugin):
        """Left to itself, kube-scheduler 1.34 waits five minutes, which is longer than any wait here."""
        plugin.crash("n1")
        plugin.report_crash("n1")
        stack.api.create(pod("early", 1000))
        assert "Insufficient nvidia.com/gpu" in stack.until_refused("early")
        plugin.restart("n1")
        until_settled(plugin, "early")
        assert not plugin.failed

    @pytest.mark.parametrize("preferred_allocation", [True])
    def test_an_app_container_is_written_on_the_card_that_it_inherits(self, stack, plugin, cards):
        stack.api.create(pod("tenant", 16000, annotations={"nvidia.com/use-gpuuuid": cards[0]}))
        until_settled(plugin, "tenant")
        # The app container would fill the tenant's card, on which the init container has no room.
        packing = {"hami.io/gpu-scheduler-policy": "binpack"}
        stack.api.create(pod("warm", 8000, initContainers=[container("load", 20000)], annotations=packing))
        until_settled(plugin, "warm")
        assert not plugin.failed
        assert_each_has_its_own(stack, plugin, ["tenant", "warm"])


class MigCases:
    """Here n1's two cards are A100s of 40 GB in MIG mode, and the plugin refuses instances that overlap."""

    def test_the_cards_are_filled_with_instances_and_divided_anew(self, stack, plugin):
        containers = [container("plain"), container("two", 4000, gpus=2), container("half", 19000)]
        stack.api.create(pod("mixed", containers=containers, initContainers=[container("load", 9000)]))
        until_settled(plugin, "mixed")
        stack.api.create(pod("whole", gpus=1))
        until_settled(plugin, "whole")
        stack.api.create(pod("next", 30000))
        assert "CardMigTopologyInfeasible" in stack.until_refused("next")
        assert not plugin.failed
        entries = json.loads(stack.api.get("Pod", "mixed")["metadata"]["annotations"][ALLOCATIONS])
        assert [each["profile"] for each in entries] == ["2g.10gb", "1g.5gb", "1g.5gb", "3g.20gb"]
        instances = [uuid for cards in given(plugin, "mixed") for uuid, _ in cards]
        assert instances == [each["migUUID"] for each in entries] and len(set(instances)) == 4
        assert sorted(stack.used().values()) == [9856 + 2 * 4864 + 19968, 40192]
        stack.api.delete("Pod", "mixed")
        until_settled(plugin, "next")
        assert not plugin.failed

"""More pods at once than there is room for, under a real kube-scheduler."""

import pytest

from tests.e2e.builders import node, placed_pod, pod
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.processes import wait_until
from tests.e2e.stack import Stack, promised_memory, refusal

CARD, SHARE, ROOM = 16384, 4000, 120


@pytest.mark.parametrize(("verb", "killed"), [("place", False), ("filter", False), ("place", True)])
def test_exactly_the_pods_that_fit_are_bound(api, control_plane, tmp_path, verb, killed):
    # Slots, cores and CPU would admit all 200, so only card memory holds them to 120.
    nodes = [node(f"n{index}", [CARD, CARD]) for index in range(15)]
    # This node has 12 GiB free in all, but only 6 on each card.
    split = node("split", [CARD, CARD], taints=[{"key": "split", "effect": "NoSchedule"}])
    tenants = [placed_pod(f"tenant-{index}", "split", f"GPU-split-{index}", 10240) for index in range(2)]
    large = pod(
        "large", 10240, nodeSelector={"kubernetes.io/hostname": "split"}, tolerations=[{"operator": "Exists"}]
    )
    api.create_all([*nodes, split, *tenants, large, *(pod(f"p{index}", SHARE) for index in range(200))])

    with Stack(control_plane, tmp_path) as stack, DevicePlugin(control_plane) as plugin:
        stack.start_scheduler(filterVerb=verb)
        if killed:
            wait_until(lambda: len(plugin.given) >= 10, "the burst to be under way")
            plugin.pause()
            assert len(plugin.given) < ROOM
            stack.fastfit.kill()
            plugin.resume()
            stack.fastfit.restart()

        def settled():
            if len(plugin.given) + len(plugin.failed) < ROOM or stack.held():
                return None
            pods = api.list("Pod")
            return all(each["status"]["phase"] != "Pending" or refusal(each) for each in pods) and pods

        pods = {each["metadata"]["name"]: each for each in wait_until(settled, "the burst to settle")}
        assert not plugin.failed
        assert "CardInsufficientMemory" in refusal(pods.pop("large"))
        expected = {f"GPU-n{index}-{card}": 4 * SHARE for index in range(15) for card in range(2)}
        expected |= {"GPU-split-0": 10240, "GPU-split-1": 10240}
        assert promised_memory(list(pods.values())) == expected
        assert len(plugin.given) == ROOM
        for name, given in plugin.given.items():
            (device,) = given["main"]
            assert device.uuid.startswith(f"GPU-{pods[name.removeprefix('default/')]['spec']['nodeName']}-")
            assert device.memory == SHARE
        assert stack.used() == expected
        if killed:
            before = stack.nodes()
            stack.fastfit.restart()
            assert stack.nodes() == before

"""400 pods onto one node, which HAMi's lock lets through one at a time."""

import time

from tests.e2e.builders import node, pod
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.processes import wait_until
from tests.e2e.stack import Stack

PODS = 400


def test_a_burst_onto_one_node(api, control_plane, tmp_path, report):
    api.create(node("n1", [81920] * 8, slots=PODS // 8))
    api.create_all(pod(f"p{index}", 1024) for index in range(PODS))
    with Stack(control_plane, tmp_path) as stack, DevicePlugin(control_plane) as plugin:
        stack.start_scheduler()
        began = time.perf_counter()
        wait_until(
            lambda: len(plugin.started) + len(plugin.failed) == PODS, "every pod to start", timeout=600
        )
        seconds = time.perf_counter() - began
        failed_binds = stack.scheduler.log.count("Error scheduling pod")
    assert (len(plugin.given), plugin.failed) == (PODS, {})
    report("node lock: 400 pods onto one node", seconds, "s")
    report("node lock: the plugin stand-in's own time", plugin.busy_seconds, "s")
    report("node lock: total over the stand-in's own time", seconds / plugin.busy_seconds, "x", at_most=1.5)
    report("node lock: failed binds", failed_binds, "binds", at_most=0)

"""The faults of a node's plugin and kubelet, with the stand-ins for both."""

import pytest

from tests.e2e.builders import node
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.plugin_cases import CARD_MIB, PluginCases
from tests.e2e.stack import Stack


@pytest.fixture(scope="module")
def running(_shared_control_plane, tmp_path_factory):
    with Stack(_shared_control_plane, tmp_path_factory.mktemp("plugin")) as stack:
        stack.start_scheduler()
        yield stack


@pytest.fixture
def stack(running, control_plane):
    running.add(node("n1", [CARD_MIB, CARD_MIB]))
    yield running
    running.clear()


@pytest.fixture
def preferred_allocation():
    return False


@pytest.fixture
def plugin(stack, control_plane, preferred_allocation):
    with DevicePlugin(control_plane, preferred_allocation=preferred_allocation) as stand_in:
        yield stand_in


@pytest.fixture
def cards():
    return ["GPU-n1-0", "GPU-n1-1"]


class TestTheStandIn(PluginCases):
    pass

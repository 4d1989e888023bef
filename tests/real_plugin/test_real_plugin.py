"""A real HAMi device plugin on mock cards, under a stand-in kubelet: `make test-plugin PLUGIN=path`."""

from contextlib import ExitStack

import pytest

from tests.e2e.builders import node
from tests.e2e.conftest import _shared_control_plane, control_plane  # noqa: F401
from tests.e2e.plugin_cases import CARD_MIB, MigCases, PluginCases
from tests.e2e.stack import Stack
from tests.real_plugin.sandbox import CARDS, Sandbox

pytestmark = pytest.mark.real_plugin


@pytest.fixture(scope="module")
def running(_shared_control_plane, tmp_path_factory):  # noqa: F811
    with Stack(_shared_control_plane, tmp_path_factory.mktemp("real-plugin")) as stack:
        stack.start_scheduler()
        yield stack


@pytest.fixture
def stack(running, control_plane):  # noqa: F811
    running.add(node("n1"))
    yield running
    running.clear()


@pytest.fixture
def preferred_allocation():
    return False


@pytest.fixture
def mig():
    return False


@pytest.fixture
def plugin(stack, control_plane, preferred_allocation, mig, pytestconfig, tmp_path):  # noqa: F811
    # Imported here, since ordinary runs collect this file and have no grpcio.
    from tests.real_plugin.plugin import RealPlugin

    with ExitStack() as closing:
        sandbox = Sandbox(pytestconfig.getoption("--plugin"), control_plane, "n1", preferred_allocation, mig)
        closing.callback(sandbox.remove)
        real = closing.enter_context(RealPlugin(control_plane, sandbox, tmp_path))
        real.restart("n1")
        stack.catch_up()
        yield real


@pytest.fixture
def cards():
    return CARDS


class TestARealPlugin(PluginCases):
    def test_its_cards_are_read(self, stack, plugin):
        listed = {card["id"]: card["memoryMiB"] for card in stack.nodes()["n1"]["cards"]}
        assert listed == dict.fromkeys(CARDS, CARD_MIB)


@pytest.mark.parametrize("mig", [True])
class TestARealPluginInMigMode(MigCases):
    """These need plugin 2.10 or later."""

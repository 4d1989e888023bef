"""One control plane serves the whole run, and is emptied after each test."""

import pytest

from tests.e2e.control_plane import ControlPlane
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.processes import release_ports
from tests.e2e.programs import Programs


@pytest.fixture(scope="session")
def _shared_control_plane(tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("control-plane"))
    try:
        plane.start()
        yield plane
    finally:
        plane.close()
        release_ports()


@pytest.fixture
def control_plane(_shared_control_plane):
    yield _shared_control_plane
    _shared_control_plane.wipe()


@pytest.fixture
def api(control_plane):
    return control_plane.api


@pytest.fixture
def start(control_plane, tmp_path):
    """Starts fastfit, kube-scheduler, kube-controller-manager and fault proxies."""
    programs = Programs(control_plane, tmp_path)
    yield programs
    programs.close()


@pytest.fixture
def plugin(control_plane):
    with DevicePlugin(control_plane) as stand_in:
        yield stand_in

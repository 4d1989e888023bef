"""No test may find a real cluster by default, and every run draws the same examples."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.cluster.contract", "tests.e2e.plugin_cases")

settings.register_profile(
    "fastfit", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("fastfit")


@pytest.fixture(scope="session", autouse=True)
def _no_default_cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "KUBERNETES_MASTER"):
            patch.delenv(name, raising=False)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--plugin", type=Path, help="a HAMi device plugin, for the tests marked real_plugin")


def pytest_collection_modifyitems(config, items):
    for option, marker in (("--slow", "slow"), ("--plugin", "real_plugin")):
        if not config.getoption(option):
            config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]

"""No test may find a real cluster by default, and every run draws the same examples."""

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.cluster.contract")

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


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]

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

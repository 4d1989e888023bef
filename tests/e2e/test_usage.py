"""The record of usage outlives its leader, and counts no second twice."""

import json
import time

import pytest

from extender.model.timing import parse_time
from extender.model.wording import timestamp
from tests.cli.support import fastfit
from tests.e2e.builders import namespace, node, placed_pod
from tests.e2e.processes import wait_until
from tests.e2e.replicas import Replicas, leads, metric
from tests.e2e.test_install import HOME, Release, accepted
from tests.reports.test_usage import pool

HOUR = 3600
# Each hour is stored to a tenth of a GPU-second. A failover that was counted twice would add 2.
ROUNDING = 0.3


def stored_until(api, home: str) -> float:
    maps = api.request("GET", f"/api/v1/namespaces/{home}/configmaps")["items"]
    stamps = (each["metadata"].get("annotations", {}).get("fastfit.dev/counted-until") for each in maps)
    return max(filter(None, map(parse_time, stamps)), default=0)


def test_usage_across_a_failover(api, start):
    api.create(node("n", [16000]))
    began = int(time.time()) - 2 * HOUR
    for name, mib in (("lasting", 8000), ("ended", 4000)):
        api.create(placed_pod(name, "n", "GPU-n-0", mib))
        api.patch("Pod", name, {"status": {"startTime": timestamp(began)}}, subresource="status")
    started = time.time()
    leader, follower = Replicas(api, start, lease_seconds=4).roles()

    wait_until(lambda: stored_until(api, "default") >= int(started), "the first leader to store its count")
    leader.kill()
    api.delete("Pod", "ended")
    killed = time.time()
    wait_until(
        lambda: leads(follower) and stored_until(api, "default") > killed,
        "the next leader to store its count",
    )

    ran = fastfit("usage", "--kubeconfig", follower.proxy.kubeconfig, "-o", "json")
    for report in (follower.http.get("/v1/usage").json(), json.loads(ran.out)):
        (row,) = report["namespaces"]
        # The pod that ended is known only from the record, and the one that lasts has no gap.
        least = 0.5 * (killed - began) + 0.25 * (started - began)
        most = 0.5 * (time.time() - began) + 0.25 * (killed - began)
        assert least - ROUNDING <= row["gpuHours"] * HOUR <= most + ROUNDING


@pytest.mark.slow
def test_the_chart_s_account_keeps_the_record_and_a_kubeconfig_reads_it(
    control_plane, api, start, tmp_path, monkeypatch
):
    api.create_all([namespace(HOME), node("n", [16000])])
    api.create(placed_pod("p", "n", "GPU-n-0", 8000))
    began = int(time.time()) - 2 * HOUR
    release = Release(control_plane, start, tmp_path)
    first = release.start_fastfit()
    wait_until(lambda: stored_until(api, HOME), "the first leader to store its count")
    wait_until(lambda: metric(first, "fastfit_gpu_seconds_total", namespace="default"), "the counter")
    first.stop()
    stopped = time.time()
    second = release.start_fastfit()
    wait_until(lambda: stored_until(api, HOME) >= int(stopped), "the next leader to store its count")
    assert second.http.get("/v1/usage").json()["warnings"] == []
    assert second.http.post("/v1/what-if", json={"without": ["n"]}).json()["warnings"] == []
    assert 403 not in release.replies

    # Without the record, the command estimates from the pods, and must still know their pools.
    api.create(pool("gpus", "limits.nvidia.com/gpumem"))
    wait_until(lambda: api.get("ResourcePool", "gpus").get("status", {}).get("namespaces"), "its status")
    api.patch("Pod", "p", {"status": {"startTime": timestamp(began)}}, subresource="status")
    asking = "usage", "--kubeconfig", control_plane.kubeconfig, "-o", "json"
    ran = fastfit(*asking)
    assert [(each["pool"], round(each["gpuHours"])) for each in ran.data["rows"]] == [("gpus", 1)]
    assert "set FASTFIT_SERVER_NAMESPACE" in ran.err
    monkeypatch.setenv("FASTFIT_SERVER_NAMESPACE", HOME)
    ran = fastfit(*asking)
    assert ran.data["warnings"] == [] and 0 < ran.data["gpuHours"] < 0.5

    release.helm("uninstall", "fastfit", "--no-hooks")
    wait_until(
        lambda: accepted(api, placed_pod("q", "n", "GPU-n-0", 1000)), "the webhooks and the policy to go"
    )
    assert stored_until(api, HOME)

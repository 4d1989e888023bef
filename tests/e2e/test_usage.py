"""The record of usage outlives its leader, and counts no second twice."""

import json
import time

from extender.model.timing import parse_time
from extender.model.wording import timestamp
from tests.cli.support import fastfit
from tests.e2e.builders import node, placed_pod
from tests.e2e.processes import wait_until
from tests.e2e.replicas import Replicas, leads

HOUR = 3600


def test_usage_across_a_failover(api, start):
    api.create(node("n", [16000]))
    began = int(time.time()) - 2 * HOUR
    for name, mib in (("lasting", 8000), ("ended", 4000)):
        api.create(placed_pod(name, "n", "GPU-n-0", mib))
        api.patch("Pod", name, {"status": {"startTime": timestamp(began)}}, subresource="status")
    started = time.time()
    leader, follower = Replicas(api, start, lease_seconds=4).roles()

    def stored_until() -> float:
        maps = api.request("GET", "/api/v1/namespaces/default/configmaps")["items"]
        stamps = (each["metadata"].get("annotations", {}).get("fastfit.dev/counted-until") for each in maps)
        return max(filter(None, map(parse_time, stamps)), default=0)

    wait_until(lambda: stored_until() >= int(started), "the first leader to store its count")
    leader.kill()
    api.delete("Pod", "ended")
    killed = time.time()
    wait_until(lambda: leads(follower) and stored_until() > killed, "the next leader to store its count")

    ran = fastfit("usage", "--kubeconfig", follower.proxy.kubeconfig, "-o", "json")
    for report in (follower.http.get("/v1/usage").json(), json.loads(ran.out)):
        (row,) = report["namespaces"]
        # The pod that ended is known only from the record, and the one that lasts has no gap.
        least = 0.5 * (killed - began) + 0.25 * (started - began)
        most = 0.5 * (time.time() - began) + 0.25 * (killed - began)
        assert least <= row["gpuHours"] * HOUR <= most

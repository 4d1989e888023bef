"""The manual's example of sharing, installed by the chart and run under the chart's account."""

import subprocess
import sys

import pytest
import yaml

from tests.chart.helm import CHART
from tests.e2e.api import ApiFailure
from tests.e2e.builders import GPU, namespace, node, pod
from tests.e2e.processes import TIMEOUT, wait_until
from tests.e2e.test_install import HOME, PLAIN, Release, accepted
from tests.pools.support import condition

CARDS = f"requests.{GPU}"


def test_cards_are_lent_and_taken_back(control_plane, api, start, tmp_path):
    def pods(team):
        return api.list("Pod", team)

    def running(team):
        return [each for each in pods(team) if each["spec"].get("nodeName")]

    def evicted():
        return [
            each["metadata"]["name"] for each in pods("vision") if "deletionTimestamp" in each["metadata"]
        ]

    def status(team):
        return api.get("ResourcePoolClaim", "cards", team)

    def cli(*words):
        command = [sys.executable, "-m", "extender", *words, "--server", server.url]
        return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT).stdout

    api.create_all([namespace(HOME), *(node(f"n{at}", allocatable={GPU: "4"}) for at in range(2))])
    release = Release(
        control_plane, start, tmp_path, {"preemption": {"enabled": False}}, sharing={"enabled": True}
    )
    server = release.start_fastfit()
    release.start_scheduler(server)
    for manifest in yaml.safe_load_all((CHART / "examples/pool-sharing.yaml").read_text()):
        api.create(manifest)
    wait_until(lambda: status("vision").get("status", {}).get("sharing"), "the claims to be allocated")

    # No label gets a pod past the check, and a generated name is not counted twice.
    stray = pod("stray", gpus=2, namespace="vision", labels={"fastfit.dev/webhook": "ignore"}, **PLAIN)
    large = pod("large", gpus=3, namespace="vision", labels={"fastfit.dev/webhook": "ignore"}, **PLAIN)
    wait_until(lambda: accepted(api, stray) and not accepted(api, large), "the webhook to be called")
    with pytest.raises(ApiFailure, match="beyond its claim"):
        api.create(pod("pinned", gpus=3, namespace="vision", nodeName="n0", schedulerName="other"))
    nameless = pod("", gpus=2, namespace="vision", schedulerName="other")
    nameless["metadata"] = {"namespace": "vision", "generateName": "other-"}
    api.delete("Pod", api.create(nameless)["metadata"]["name"], "vision")

    api.create_all(pod(f"train-{at}", gpus=2, namespace="vision", **PLAIN) for at in range(5))
    wait_until(lambda: len(running("vision")) == 4, "vision to borrow")
    wait_until(lambda: status("speech")["status"]["sharing"]["lent"] == {CARDS: "4"}, "the status")
    assert "the pool has too little to lend" in cli("queue")
    assert CARDS not in api.get("ResourceQuota", "fastfit-pool-shared", "vision")["spec"].get("hard", {})
    table = (CHART.parent / "docs/sharing.md").read_text().split("```text\n")[1].partition("```")[0]
    assert cli("claims", "shared").endswith(table)

    api.create(pod("serve", gpus=2, namespace="speech", **PLAIN))
    wait_until(lambda: "AwaitingMinRuntime" in str(api.list("Event", "speech")), "the owner to be told")
    assert "vision/train-" in cli("explain", "serve", "-n", "speech")

    guard = {"selector": {}, "minAvailable": 5}
    api.create(
        {"kind": "PodDisruptionBudget", "metadata": {"name": "all", "namespace": "vision"}, "spec": guard}
    )
    wait_until(lambda: condition(status("speech"), "ReclaimBlocked"), "the owner's condition")
    wait_until(lambda: condition(status("vision"), "BorrowingBarred"), "the borrower's condition")
    api.patch("ResourcePool", "shared", {"spec": {"sharing": {"minRuntimeSeconds": 0}}})
    assert evicted() == []

    api.delete("PodDisruptionBudget", "all", "vision")
    (victim,) = wait_until(evicted, "the eviction")
    api.delete("Pod", victim, "vision")
    wait_until(lambda: running("speech"), "the owner to start")
    assert len(running("vision")) == 3 and evicted() == []
    wait_until(lambda: not condition(status("speech"), "ReclaimBlocked"), "the condition to go")
    assert "fastfit_reclaimed_pods_total 1.0" in server.http.get("/metrics").text
    assert 403 not in release.replies, [line for line in server.log.splitlines() if "forbidden" in line]

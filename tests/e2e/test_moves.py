"""Moves under the chart's own account, with real controllers, budgets and kube-scheduler."""

import pytest

from tests.chart.helm import CHART
from tests.cli.support import fastfit, refusal
from tests.e2e.builders import ALLOCATED, namespace, node, pod
from tests.e2e.processes import wait_until
from tests.e2e.replicas import leads, metric
from tests.e2e.test_install import HOME, Release, accepted, trusted_plugin  # noqa: F401
from tests.queue.gang_support import CARD, members


def deployment(name: str, mib: int) -> dict:
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod(name, mib)["spec"]}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def running(api) -> dict[str, dict]:
    """By app, or else by name."""
    pods = [each for each in api.list("Pod", "default") if "deletionTimestamp" not in each["metadata"]]
    return {
        each["metadata"].get("labels", {}).get("app", each["metadata"]["name"]): each
        for each in pods
        if each["status"]["phase"] == "Running"
    }


@pytest.mark.usefixtures("trusted_plugin")
def test_a_gang_gets_its_room_across_a_restart(control_plane, api, start, tmp_path):
    api.create(namespace(HOME))
    settings = {"moves": {"minAgeSeconds": 0}}
    release = Release(control_plane, start, tmp_path, settings)
    start.controller_manager("deployment", "replicaset", "disruption")
    server = release.start_fastfit()
    release.start_scheduler(server)
    wait_until(lambda: accepted(api, pod("p", 1024)), "the API server to trust the certificate")
    for name in "abc":
        api.create(node(name, [CARD]))
        # It fills the node until its neighbour has had to go elsewhere.
        api.create_all([deployment(name, 4000), pod(f"filler-{name}", CARD - 4000)])
        wait_until(lambda name=name: {name, f"filler-{name}"} <= running(api).keys(), "the pods to run")
    for name in "abc":
        api.delete("Pod", f"filler-{name}")
    guard = {"selector": {"matchLabels": {"app": "a"}}, "minAvailable": 1}
    api.create({"kind": "PodDisruptionBudget", "metadata": {"name": "a"}, "spec": guard})
    before = {name: each["metadata"] for name, each in running(api).items()}
    api.create_all(members("job", 2))

    def plan():
        answer = server.http.post("/v1/defrag", json={}).raise_for_status().json()
        return len(answer["moves"]) == 2 and answer

    moves = [(each["from"], each["to"]) for each in wait_until(plan, "a plan")["moves"]]
    assert sorted(moves) == [("b", "a"), ("c", "a")]
    assert fastfit("defrag", "--kubeconfig", control_plane.kubeconfig).code == 1, "the pods are young"
    assert 403 not in release.replies
    assert "allowMoves=true" in refusal("defrag", "--apply", "--server", server.url)

    release.helm("upgrade", "fastfit", CHART, values=release.values | {"allowMoves": True})
    first = before[moves[0][0]]["name"]
    api.patch("Pod", first, {"metadata": {"finalizers": ["example.com/slow"]}})
    release.replies.clear()
    assert fastfit("defrag", "job-0", "--apply", "--server", server.url).code == 0
    wait_until(lambda: "deletionTimestamp" in api.get("Pod", first)["metadata"], "the first eviction")
    wait_until(lambda: metric(server, "fastfit_moves_total") == 1, "the eviction to be counted")
    server.stop()
    server.restart()
    wait_until(lambda: leads(server), "fastfit to lead again")
    # Only the destination's spare room and the gang's room are free.
    stranger = pod("stranger", 5000) | {"metadata": {"name": "stranger", "namespace": "default", "uid": "s"}}
    asked = server.http.post("/filter", json={"Pod": stranger, "NodeNames": list("abc")}).json()
    assert asked["NodeNames"] == []
    assert running(api)[moves[1][0]]["metadata"]["uid"] == before[moves[1][0]]["uid"]

    api.patch("Pod", first, {"metadata": {"finalizers": None}})
    ran = fastfit("defrag", "--wait", "--server", server.url, "-o", "json")
    assert (ran.code, ran.data["reason"]) == (0, "Completed")
    wait_until(lambda: running(api).keys() == {*"abc", "job-0", "job-1"}, "all pods to run")
    now = running(api)
    assert {now[name]["metadata"]["annotations"][ALLOCATED].partition(",")[0] for name in "abc"} == {
        "GPU-a-0"
    }
    assert now["a"]["metadata"]["uid"] == before["a"]["uid"]
    assert (metric(server, "fastfit_moves_total"), 403 in release.replies) == (1, False)

"""kube-scheduler as the judge: of fastfit's predicates, and of the configurations that fastfit prints."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from tests.e2e.builders import container, node, pod
from tests.e2e.processes import wait_until
from tests.e2e.stack import Stack, refusal, scheduler_config

LABELS = {"zone": ["a", "b", "c"], "disk": ["ssd", "hdd"], "rank": ["1", "5", "12", "high"]}
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]


@pytest.fixture
def recorder():
    """An extender that turns every pod away. `offers` has the pod and the nodes of each first call."""
    offers = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            args = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            offers[args["Pod"]["metadata"]["name"]] = set(args["NodeNames"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.offers = offers
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def some(draw: random.Random, make, chance: float, most: int = 2) -> list:
    return [make(draw) for _ in range(most) if draw.random() < chance]


def any_labels(draw, chance):
    return {key: draw.choice(values) for key, values in LABELS.items() if draw.random() < chance}


def any_node(draw, name):
    taints = [
        {"key": key, "value": draw.choice(["", "x"]), "effect": draw.choice(EFFECTS)}
        for key in ("gpu", "spot")
        if draw.random() < 0.25
    ]
    extra = {"example.com/dongle": "3", "hugepages-2Mi": "64Mi", "ephemeral-storage": "2Gi"}
    return node(
        name,
        cpu=draw.choice(["1", "2500m", "4", "8"]),
        memory=draw.choice(["2G", "2Gi", "8Gi"]),
        pods=draw.choice([1, 3, 110, 110]),
        allocatable={key: amount for key, amount in extra.items() if draw.random() < 0.6},
        labels=any_labels(draw, 0.75),
        taints=taints,
        unschedulable=draw.random() < 0.1,
    )


def any_container(draw, name, port=0):
    amounts = {
        "cpu": draw.choice(["100m", "0.5", "1", "1500m"]),
        "memory": draw.choice(["1e8", "512Mi", "1G", "1Gi"]),
    }
    rare = {"example.com/dongle": "2", "hugepages-2Mi": "40Mi", "ephemeral-storage": "1500Mi"}
    amounts |= {key: amount for key, amount in rare.items() if draw.random() < 0.08}
    where = {"hostIP": draw.choice(["", "127.0.0.1", "127.0.0.2"]), "protocol": draw.choice(["TCP", "UDP"])}
    return container(name, limits=amounts, ports=[{"containerPort": 80, "hostPort": port} | where])


def any_term(draw):
    def requirement(draw):
        key, operator = (
            draw.choice(list(LABELS)),
            draw.choice(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]),
        )
        if operator in ("Gt", "Lt"):
            return {"key": "rank", "operator": operator, "values": [draw.choice(["1", "5", "20"])]}
        return {
            "key": key,
            "operator": operator,
            "values": draw.sample(LABELS[key], 2) if "In" in operator else [],
        }

    def name(draw):
        operator = draw.choice(["In", "NotIn"])
        return {"key": "metadata.name", "operator": operator, "values": [f"n{draw.randrange(30)}"]}

    return {"matchExpressions": some(draw, requirement, 0.7), "matchFields": some(draw, name, 0.15, 1)}


def any_toleration(draw):
    match = draw.choice([{"operator": "Exists"}, {"value": "x"}, {"value": ""}])
    key = draw.choice(
        ["gpu", "spot", "node.kubernetes.io/unschedulable", *([""] if "operator" in match else [])]
    )
    return {"key": key, "effect": draw.choice(["", *EFFECTS])} | match


def any_pod(draw, name, **spec):
    inits = [
        any_container(draw, f"init-{index}") | draw.choice([{}, {"restartPolicy": "Always"}])
        for index in range(draw.choice([0, 0, 1, 3]))
    ]
    apps = [any_container(draw, "main", draw.choice([0, 0, 8080]))]
    apps += some(draw, lambda draw: any_container(draw, "second"), 0.3, 1)
    if terms := some(draw, any_term, 0.3):
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = {"nodeAffinity": required}
    constraints = {"nodeSelector": any_labels(draw, 0.1), "tolerations": some(draw, any_toleration, 0.5, 3)}
    return pod(name, containers=apps, initContainers=inits, **constraints, **spec)


def test_filter_passes_the_nodes_that_kube_scheduler_offers(api, control_plane, tmp_path, recorder):
    draw, names = random.Random(1), [f"n{index}" for index in range(30)]
    api.create_all([any_node(draw, name) for name in names])
    api.create_all([any_pod(draw, f"bound-{index}", nodeName=draw.choice(names)) for index in range(25)])
    pods = api.create_all([any_pod(draw, f"p{index}") for index in range(150)])
    with Stack(control_plane, tmp_path) as stack:
        url = f"http://127.0.0.1:{recorder.server_port}"
        stack.programs.scheduler(scheduler_config(url, control_plane.kubeconfig, preemptVerb=""))
        waiting = lambda: api.list("Pod", fieldSelector="spec.nodeName=")  # noqa: E731
        wait_until(lambda: all(map(refusal, waiting())), "kube-scheduler to try every pod")
        passed = {
            each["metadata"]["name"]: set(stack.ask("filter", each, *names)["NodeNames"]) for each in pods
        }
    # Where no node passes, kube-scheduler calls no extender.
    assert passed == {name: recorder.offers.get(name, set()) for name in passed}
    assert len({frozenset(each) for each in passed.values()}) > 50


def test_the_printed_configuration_works_with_whole_nodes_too(api, start, plugin):
    api.create_all([node("small", [8192]), node("large", [16384])])
    config = yaml.safe_load(start.scheduler_config(start.fastfit().url))
    for extender in config["extenders"]:
        extender["nodeCacheCapable"] = False
    start.scheduler(yaml.safe_dump(config))
    api.create_all([pod("fits", 10240), pod("plain", cpu="1"), pod("huge", 20480)])
    wait_until(lambda: len(plugin.started) == 2, "two pods to start")
    assert plugin.given["default/fits"]["main"][0].uuid == "GPU-large-0"
    assert "2 CardTooSmall" in wait_until(lambda: refusal(api.get("Pod", "huge")), "the third to be refused")


def test_the_printed_backoff_does_not_keep_a_pod_from_room_that_has_come(api, start, plugin):
    api.create(node("n1", [8192]))
    config = yaml.safe_load(start.scheduler_config(start.fastfit().url, "--all-nodes"))
    long = int(api.request("GET", "/version")["minor"]) >= 34
    assert ("podInitialBackoffSeconds" in config) == long
    # Longer than any wait here, so only a scheduler that does not sit it out can pass.
    config |= {"podInitialBackoffSeconds": 3600, "podMaxBackoffSeconds": 3600} if long else {}
    start.scheduler(yaml.safe_dump(config))
    api.create(pod("first", 6000))
    wait_until(lambda: plugin.started, "the first to start")
    api.create(pod("second", 6000))
    wait_until(lambda: refusal(api.get("Pod", "second")), "the second to be refused")
    api.request("DELETE", "/api/v1/namespaces/default/pods/first", gracePeriodSeconds=0)
    wait_until(lambda: "default/second" in plugin.started, "the second to start")


def test_a_merged_configuration_serves_gpu_pods_and_spares_the_rest(api, start, plugin, tmp_path):
    """Kubernetes 91489: fastfit's own pod must be placed while fastfit is down."""
    theirs = tmp_path / "theirs.yaml"
    packing = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    profiles = [{"schedulerName": "default-scheduler"}, {"schedulerName": "batch", "pluginConfig": [packing]}]
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    theirs.write_text(yaml.safe_dump(header | {"profiles": profiles}))
    api.create(node("n1", [16384]))
    server = start.fastfit()
    start.scheduler(start.scheduler_config(server.url, "--merge", str(theirs)))
    schedulers = ["default-scheduler", "batch", "fastfit", "hami-scheduler"]
    api.create_all(pod(name, 1024, schedulerName=name) for name in schedulers)
    wait_until(lambda: len(plugin.started) == 4, "a GPU pod of each profile to start")
    assert (len(plugin.given), plugin.failed) == (4, {})
    server.kill()
    api.create(pod("gpu", 1024, schedulerName="default-scheduler"))
    api.create(pod("plain", cpu="1", schedulerName="default-scheduler"))
    wait_until(lambda: "default/plain" in plugin.started, "a pod without GPUs to start")
    assert "nodeName" not in api.get("Pod", "gpu")["spec"]

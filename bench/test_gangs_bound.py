"""How soon a gang is bound on a real control plane of 1,000 nodes, alone and beside Volcano."""

import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from bench import clusters
from bench.rounds import BindWatch, clear, for_api, scheduler_config, unversioned
from extender.model.membership import GANG, SIZE
from tests.e2e.builders import namespace
from tests.e2e.processes import wait_until
from tests.e2e.stack import refusal

NODES = 1000
SIZES = (8, 64, 512)
ROUNDS = 3
WHERE = "training"
_CRDS = ("podgroups", "queues", "hypernodes", "numatopologies")
_VOLCANO = "scheduling.volcano.sh/v1beta1"
# Those of Volcano's own chart.
_PLUGINS = (
    ("priority", "gang", "conformance"),
    ("overcommit", "drf", "predicates", "proportion", "nodeorder", "binpack"),
)


@pytest.fixture
def cluster(api):
    api.create_all(unversioned(clusters.node(index, shared=False)) for index in range(NODES))
    api.create(namespace(WHERE))


@pytest.fixture
def fastfit(api, start):
    """A context manager that runs it, and yields what makes the pods of a gang."""

    def gang(name, size):
        return members(name, size, {GANG: name}, {SIZE: str(size)})

    @contextmanager
    def running():
        server = start.fastfit()
        scheduler = start.scheduler(scheduler_config(api.kubeconfig, server.url))
        yield gang
        scheduler.kill()
        server.kill()

    return running


@pytest.fixture
def volcano(api, start, tmp_path):
    """The same for Volcano's scheduler. It opens no port unless it is told to serve metrics or health."""
    for plural in _CRDS:
        (path,) = Path(os.environ["VOLCANO_CRDS"]).glob(f"*_{plural}.yaml")
        api.create(yaml.safe_load(path.read_text()))
    for name, spec in (("root", {}), ("default", {"parent": "root"})):
        api.create(
            {
                "apiVersion": _VOLCANO,
                "kind": "Queue",
                "metadata": {"name": name},
                "spec": {"weight": 1} | spec,
            }
        )
        api.patch("Queue", name, {"status": {"state": "Open"}}, subresource="status")
    tiers = [{"plugins": [{"name": name} for name in tier]} for tier in _PLUGINS]
    config = tmp_path / "volcano" / "scheduler.yaml"
    config.parent.mkdir()
    config.write_text(yaml.safe_dump({"actions": "enqueue, allocate, backfill", "tiers": tiers}))
    command = [
        os.environ["VOLCANO_SCHEDULER"],
        f"--kubeconfig={api.kubeconfig}",
        f"--scheduler-conf={config}",
    ]
    command += ["--leader-elect=false", "--listen-address=127.0.0.1:0", "--healthz-address=127.0.0.1:0"]

    def gang(name, size):
        metadata, spec = {"name": name, "namespace": WHERE}, {"minMember": size, "queue": "default"}
        api.create({"apiVersion": _VOLCANO, "kind": "PodGroup", "metadata": metadata, "spec": spec})
        return members(name, size, {}, {"scheduling.k8s.io/group-name": name}, schedulerName="volcano")

    @contextmanager
    def running():
        # The path of a socket must be short.
        with tempfile.TemporaryDirectory() as sockets:
            process = start.run("volcano", command, {"DEBUG_SOCKET_DIR": sockets})
            yield gang
            process.kill()
        api.request("DELETE", f"/apis/{_VOLCANO}/namespaces/{WHERE}/podgroups")

    return running


def members(name, size, labels, notes, **spec):
    pods = []
    for index in range(size):
        pod = clusters.plain(clusters.pod(f"{name}-{index}", WHERE, "2", "8Gi", {"nvidia.com/gpu": "8"}))
        pod["metadata"]["labels"] |= labels
        pod["metadata"]["annotations"] |= notes
        pods.append(for_api(pod, WHERE, **spec))
    return pods


def seconds_until_bound(control_plane, pods, cause):
    """From the return of `cause` until a watch shows the last of the pods bound."""
    names = {pod["metadata"]["name"] for pod in pods}
    with BindWatch(control_plane, WHERE) as watch:
        cause()
        began = time.perf_counter()
        wait_until(lambda: names <= watch.times.copy().keys(), "the gang to be bound", 600)
    return max(watch.times[name] for name in names) - began


@pytest.mark.parametrize("size", SIZES)
def test_from_room_to_the_last_binding(api, control_plane, cluster, fastfit, report, size):
    """The gang may use only as many nodes as it has members, and one pod is in its way."""
    pool, waits = {"example.com/pool": "training"}, []
    for index in range(size):
        api.patch("Node", clusters.node_name(index), {"metadata": {"labels": pool}})
    with fastfit() as gang:
        for turn in range(ROUNDS):
            api.create_all(members("blocker", 1, {}, {}, nodeName=clusters.node_name(0)))
            pods = [pod | {"spec": pod["spec"] | {"nodeSelector": pool}} for pod in gang(f"g{turn}", size)]
            api.create_all(pods)
            wait_until(
                lambda: sum(map(bool, map(refusal, api.list("Pod", WHERE)))) == size, "the refusals", 600
            )
            waits.append(
                seconds_until_bound(control_plane, pods, lambda: api.delete("Pod", "blocker-0", WHERE))
            )
            clear(api, WHERE)
    report(f"gang of {size}: from room to the last Binding", statistics.median(waits), "s", at_most=2)


def test_beside_volcano(api, control_plane, cluster, fastfit, volcano, report):
    waits = {(name, size): [] for name in ("fastfit", "Volcano") for size in SIZES}
    for turn in range(ROUNDS):
        for name, running in (("fastfit", fastfit), ("Volcano", volcano)):
            with running() as gang:
                # The first gang only shows that the scheduler is ready.
                for size in (2, *SIZES):
                    pods = gang(f"g{turn}x{size}", size)
                    # Volcano works once a second. The rounds meet it at even steps of that period.
                    time.sleep(1 + turn / ROUNDS)
                    wait = seconds_until_bound(control_plane, pods, lambda pods=pods: api.create_all(pods))
                    waits.get((name, size), []).append(wait)
                    clear(api, WHERE)
    medians = {key: statistics.median(each) for key, each in waits.items()}
    for size in SIZES:
        for name in ("fastfit", "Volcano"):
            report(
                f"gang of {size}: from the last member to the last Binding: {name}", medians[name, size], "s"
            )
        ratio = medians["fastfit", size] / medians["Volcano", size]
        report(f"gang of {size}: fastfit over Volcano", ratio, "x", at_most=0.5)

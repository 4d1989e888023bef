"""A cluster in memory behind the real routes, and manifests to send to them."""

import asyncio
import copy
from itertools import count

import httpx
import msgspec

from extender.cluster.kinds import APP, POD, kind_named
from extender.cluster.memory import MemoryCluster
from extender.cluster.pacing import run_now
from extender.ledger.question import make_offer
from extender.model.decoding import convert
from extender.model.objects import Pod
from extender.runtime.runtime import Runtime
from extender.server.app import make_app
from extender.settings import Settings
from tests.e2e import builders

INSTANCE = "app.kubernetes.io/instance"
START = 1_800_000_000
STARTED = "2027-01-15T08:00:00Z"


def workload(name, replicas=1, gpumem=None, *, kind="Deployment", pod=None, spec=None, labels=None, **asks):
    """`pod` and `spec` add fields to the pod's spec and to the workload's; `asks` go to its container."""
    labels = labels or {"app": name}
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": [builders.container("main", gpumem, **asks)]} | (pod or {}),
    }
    body = {"template": template, "selector": {"matchLabels": labels}, "replicas": replicas}
    if kind == "DaemonSet":
        del body["replicas"]
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        body = {"template": template, "parallelism": replicas}
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": body | (spec or {})}


def thing(kind, name, version="v1", namespace="default", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}} | fields


def node_metrics(name, cpu, memory):
    return thing("NodeMetrics", name, "metrics.k8s.io/v1beta1", usage={"cpu": cpu, "memory": memory})


def apart(app, key="kubernetes.io/hostname"):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def reasons(answer):
    return [failure["reason"] for failure in answer.get("failures", ())]


def nodes_of(answer):
    assert answer["admitted"], answer
    return sorted(each["node"] for each in answer["placements"])


def warned(answer, text):
    return any(text in warning for warning in answer["warnings"])


class World:
    def __init__(self, *objects, **settings):
        self.now = START
        self.cluster = MemoryCluster(lambda: self.now)
        self._settings = convert(settings, Settings, "settings")
        self._serial = count()
        self.add(builders.namespace("default"), *objects)
        self.restart()

    def restart(self):
        run_now(self.cluster.close())
        self.runtime = Runtime(self.cluster, self._settings, lambda: self.now)
        self.ledger, self.apps = self.runtime.core.ledger, self.runtime.apps
        self._app = make_app(self.runtime)

    def add(self, *objects):
        for each in objects:
            self.cluster.put(each)

    def get(self, kind, name, namespace="default"):
        return msgspec.json.decode(run_now(self.cluster.get(kind_named(kind), namespace, name)))

    def client(self):
        return httpx.AsyncClient(transport=httpx.ASGITransport(self._app), base_url="http://fastfit")

    def call(self, method, path, body=None):
        async def send():
            async with self.client() as client:
                return await client.request(method, path, json=body)

        response = asyncio.run(send())
        assert response.json().get("code", 200) == response.status_code
        return response.json()

    def admit(self, *manifests, name="chat", **fields):
        body = {"name": name, "namespace": "default"} | ({"manifests": manifests} if manifests else {})
        return self.call("POST", "/v1/apps/admit", body | fields)

    def need(self, **requirement):
        return self.admit(requirement=requirement, dryRun=True)

    def status(self, name="chat"):
        return self.call("GET", f"/v1/apps/default/{name}")

    def act(self, verb, name="chat", **body):
        return self.call("POST", f"/v1/apps/default/{name}/{verb}", body or None)

    def tend(self):
        run_now(self.apps.tend())

    def create(self, manifest, name=None, namespace="default", routed=True):
        """One of a workload's pods, as its controller and our webhook would make it."""
        pod = copy.deepcopy(manifest["spec"]["template"]) | {"apiVersion": "v1", "kind": "Pod"}
        owner = manifest["metadata"]["name"]
        name = name or f"{owner}-x{next(self._serial)}"
        pod["metadata"] |= {"name": name, "namespace": namespace, "creationTimestamp": STARTED}
        if manifest["kind"] == "Job":
            pod["metadata"]["labels"]["job-name"] = owner
        self.add(self.runtime.webhook.mutated(pod, namespace) if routed else pod)
        return self.get("Pod", name, namespace)

    def place(self, pod, nodes=None):
        record = self.ledger.read(convert(pod, Pod, "pod"))
        return self.runtime.core.scheduler.place(record, make_offer(self.ledger, nodes)).best()

    def schedule(self, pod):
        """Return its node, or None after marking it as kube-scheduler would."""
        self.add(pod)
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        pod = self.get("Pod", name, namespace)
        if node := self.place(pod):
            run_now(self.runtime.core.binder.bind(namespace, name, pod["metadata"]["uid"], node))
        else:
            self.turn_away(pod)
        return node

    def turn_away(self, pod):
        self.add(pod | {"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}})

    def run(self, manifest, namespace="default"):
        """Install a workload, and return the names of its running pods."""
        self.add(manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}})
        names = []
        for _ in range(manifest["spec"].get("replicas", 1)):
            pod = self.create(manifest, namespace=namespace)
            pod["spec"]["schedulerName"] = "fastfit"
            assert self.schedule(pod)
            names.append(pod["metadata"]["name"])
            bound = self.get("Pod", names[-1], namespace)
            self.add(bound | {"status": builders.running_status(bound)})
        return names

    def delete(self, *names, namespace="default"):
        for name in names:
            assert self.cluster.drop(POD, namespace, name)

    def slots(self):
        self.tend()
        self.ledger.refresh()
        return sorted(hold.pod.node for hold in self.ledger.holds if hold.kind == "reserved")

    def stored(self):
        return self.cluster.objects(APP)

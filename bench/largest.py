"""For each route, the largest requests that its limits allow, and some that are just past them."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from bench import clusters
from extender.apps.manifests.reader import MAX_OBJECTS, MAX_PODS
from extender.apps.render.renderer import MAX_SERVICES, MAX_VARIABLES
from extender.model.width import MAX_CONTAINERS, MAX_ENTRIES, MAX_RULES
from extender.server.limits import API_BYTES, MAX_KEYS, MAX_VALUES
from tests.apps.support import apart, thing, workload
from tests.e2e.builders import container

NODES = 1000
NAMES = [clusters.node_name(index) for index in range(NODES)]
# It has pods of other apps, and the workload webhook is on in it.
HOME = clusters.NAMESPACES[0]
APP = "/v1/apps/{namespace}/{name}"
ADMIT = "POST /v1/apps/admit"
SMALL = {"cpu": "10m", "memory": "16Mi"}
# As many workloads as one object in etcd can record, even while they are resumed.
STORED = 1500
POOLED = {"pool": "large"}


class Case(NamedTuple):
    route: str
    title: str
    body: Callable[[], object] = lambda: None
    status: int = 200
    # The requests that bring the app into the state that this one needs.
    after: tuple["Case", ...] = ()


def workloads(count, **fields):
    return [workload(f"w{at}", **SMALL, **fields) for at in range(count)]


def app(manifests, **fields):
    return {"name": "large", "namespace": HOME, "manifests": manifests} | fields


def question(manifests):
    return app(manifests, dryRun=True)


def reservation(manifests):
    return app(manifests, reserve=True)


def ruled(at):
    selector = {"matchLabels": {"app": f"w{at}"}}
    spread = {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "labelSelector": selector}
    return workload(f"w{at}", 5, pod=apart(f"w{at}") | {"topologySpreadConstraints": [spread]}, **SMALL)


def variables(count):
    """Three values each."""
    return [{"name": f"V{at}", "value": "x"} for at in range(count)]


def long_spec(values=MAX_VALUES):
    return {"containers": [container("main", 256, env=variables(values // 3 - 100), **SMALL)]}


def wide_spec(containers=MAX_CONTAINERS):
    """No term matches but the last, so each is tried on each node."""
    count = MAX_RULES // 2 - 4
    values = [f"zone-x{at}" for at in range((MAX_ENTRIES - 4 * MAX_CONTAINERS) // count)]
    zone = {"key": "topology.kubernetes.io/zone", "operator": "In"}
    terms = [{"matchExpressions": [zone | {"values": values}]}] * count
    terms.append({"matchExpressions": [zone | {"operator": "Exists"}]})
    affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {
        "containers": [container(f"c{at}", 256 if at < 8 else None, **SMALL) for at in range(containers)],
        "affinity": {"nodeAffinity": affinity},
    }


def pod(spec):
    return thing("Pod", "large", namespace=HOME, spec=spec)


def verb(**fields):
    return {"Pod": pod(wide_spec()), "NodeNames": NAMES} | fields


def whole_nodes():
    images = [{"names": ["x" * 1000], "sizeBytes": 1}] * 46
    nodes = [clusters.node(index) for index in range(NODES)]
    items = [node | {"status": node["status"] | {"images": images}} for node in nodes]
    return {"Pod": pod({"containers": [container("main", 256)]}), "Nodes": {"items": items}}


def victims():
    def on(index):
        return {"Pods": [{"UID": each["metadata"]["uid"]} for each in clusters.pods_on(index, 10)]}

    # kube-scheduler offers a tenth of the nodes.
    return verb(NodeNameToMetaVictims={NAMES[index]: on(index) for index in range(NODES // 10)})


def review(obj, group="", old=None):
    kind, operation = {"group": group, "kind": obj["kind"]}, "UPDATE" if old else "CREATE"
    request = {"uid": "1", "kind": kind, "namespace": HOME, "operation": operation}
    return {"request": request | {"object": obj, "oldObject": old}}


def as_text(objects):
    """YAML in flow style, with quotes that a JSON string need not escape."""
    documents = (msgspec.json.encode(each).decode().replace('"', "'") for each in objects)
    return "# app\n" + "\n---\n".join(documents)


def claim(at, **fields):
    spec = {"pool": "large", "claim": {"requests.cpu": "1"}}
    return (
        thing(
            "ResourcePoolClaim",
            f"c{at}",
            "fastfit.dev/v1alpha1",
            clusters.NAMESPACES[at % len(clusters.NAMESPACES)],
            spec=spec,
        )
        | fields
    )


def pool(**fields):
    spec = {"selectors": [{"matchLabels": POOLED}], "quota": {"hard": {"requests.cpu": "50000"}}}
    return thing("ResourcePool", "large", "fastfit.dev/v1alpha1", "", spec=spec) | fields


def service_group(variables=MAX_VARIABLES):
    service = {
        "image": "app",
        "resources": {"cpu": "1", "memory": "1Gi"},
        "env": {f"V{at}": "x" for at in range(variables // MAX_SERVICES)},
    }
    return {"name": "large", "services": [service] * MAX_SERVICES}


def _many(count):
    return Case(ADMIT, f"{count:,} workloads", lambda: question(workloads(count, gpumem=256)))


def _filler(values):
    return {"junk": variables(values // 3)}


def _config(data):
    return question([*workloads(1), thing("ConfigMap", "c", data=data)])


_KEYS = MAX_KEYS - 1
# A webhook's 8 MiB hold fewer values than the limit on those.
_REVIEWED = 750_000
_SHARES = Case(ADMIT, "reserve 5,000 shares", lambda: reservation([workload("w", MAX_PODS, 1024, cpu="4")]))
_RESERVE = Case(ADMIT, "reserve 1,500 workloads", lambda: reservation(workloads(STORED, replicas=2)))
_STOP = Case(f"POST {APP}/stop", "1,500 workloads", dict, after=(_RESERVE,))
FORGET = Case(f"DELETE {APP}", "1,500 workloads", after=(_RESERVE,))
CASES = [
    Case(ADMIT, "15 MB of YAML", lambda: question(as_text(workloads(1000, env=variables(525))))),
    *map(_many, (500, 1000, 2000, MAX_OBJECTS)),
    Case(ADMIT, "4,999 DaemonSets", lambda: question(workloads(4999, kind="DaemonSet")), 413),
    Case("POST /v1/apps/copies", "two shared cards", lambda: app([workload("w", 50, 9000, gpus=2)])),
    Case(ADMIT, "1,000 workloads kept apart and spread", lambda: question([*map(ruled, range(1000))])),
    Case(
        ADMIT,
        "one YAML scalar of 15 MiB",
        lambda: question(as_text(_config({"text": "x" * (15 << 20)})["manifests"])),
    ),
    Case(ADMIT, "a pod of 1,000,000 values", lambda: question([pod(long_spec())])),
    Case(ADMIT, "the widest pod", lambda: question([pod(wide_spec())])),
    Case(ADMIT, "9 maps of 100,000 keys", lambda: _config([dict.fromkeys(map(str, range(_KEYS)), "")] * 9)),
    Case(ADMIT, "5 DaemonSets", lambda: question(workloads(MAX_PODS // NODES, kind="DaemonSet"))),
    Case(ADMIT, "refused at the last pod", lambda: question([workload("w", MAX_PODS, 20_000)]), 400),
    Case(ADMIT, "too many bytes", lambda: _config({"text": "x" * API_BYTES}), 413),
    Case(ADMIT, "too many containers", lambda: question([pod(wide_spec(50_000))]), 413),
    Case(ADMIT, "too many values", lambda: _config(variables(MAX_VALUES // 3 + 1)), 413),
    Case(ADMIT, "16 MiB of text", lambda: _config({"text": "x" * (API_BYTES - 1000)})),
    Case(ADMIT, "too large for etcd", lambda: reservation(workloads(MAX_OBJECTS)), 413),
    _SHARES,
    Case(f"DELETE {APP}/reservation", "5,000 slots", after=(_SHARES,)),
    _RESERVE,
    _RESERVE._replace(title="the same 1,500 again", after=(_RESERVE,)),
    *(
        Case(f"GET {path}", "an app of 1,500 workloads", after=(_RESERVE,))
        for path in (APP, "/", "/metrics", "/v1/nodes", "/v1/summary")
    ),
    _STOP,
    Case(f"POST {APP}/resume", "1,500 workloads", dict, after=(_RESERVE, _STOP)),
    FORGET,
    Case("POST /v1/apps/explain", "500 workloads", lambda: {"manifests": workloads(500), "namespace": HOME}),
    Case("POST /v1/workloads/render", "500 services", service_group),
    Case("POST /v1/workloads/render", "too many variables", lambda: service_group(950_000), 413),
    Case("POST /v1/pods/explain", "1,000,000 values", lambda: {"pod": pod(long_spec())}),
    Case("POST /v1/pods/explain", "the widest pod", lambda: {"pod": pod(wide_spec() | {"nodeSelector": {}})}),
    Case("POST /v1/pods/admit", "1,000,000 values", lambda: {"pod": pod(long_spec()), "node": NAMES[0]}),
    Case("GET /v1/pods/{namespace}/{name}/explain", "the widest pod"),
    Case("GET /v1/pods/waiting", "all"),
    Case("GET /v1/queue", "nothing waiting"),
    Case("POST /v1/what-if", "10 nodes fewer", lambda: {"without": NAMES[:10]}),
    Case("POST /v1/what-if", "100 nodes more", lambda: {"add": 100, "like": NAMES[0]}),
    Case("POST /v1/defrag", "for the first in line", dict),
    Case("POST /v1/moves/stop", "no plan", dict),
    *(Case(f"GET /v1/{path}", "30,000 pods") for path in ("usage", "holders", "autoscaling", "moves")),
    Case("GET /v1/snapshot", "30,000 pods"),
    Case(
        "POST /v1/claims/order",
        "50,000 claims",
        lambda: {"pool": pool(), "claims": [*map(claim, range(50_000))]},
    ),
    Case("POST /page/ask", "1 MiB", lambda: {"manifest": as_text(workloads(3000)), "namespace": HOME}),
    Case("POST /webhooks/pods", "8 MiB", lambda: review(pod(long_spec(_REVIEWED)))),
    Case("POST /webhooks/bypassing-pods", "8 MiB", lambda: review(pod(long_spec(_REVIEWED)))),
    Case(
        "POST /webhooks/workloads",
        "8 MiB",
        lambda: review(workload("w", MAX_PODS, pod=long_spec(_REVIEWED)), "apps"),
    ),
    Case("POST /webhooks/resourcepools", "8 MiB", lambda: review(pool(), old=pool(**_filler(_REVIEWED)))),
    Case("POST /webhooks/resourcepoolclaims", "8 MiB", lambda: review(claim(0, **_filler(_REVIEWED)))),
    Case("POST /filter", "the widest pod", verb),
    Case("POST /filter", "1,000 whole Nodes of 50 KiB", whole_nodes),
    Case("POST /place", "the widest pod", verb),
    Case("POST /prioritize", "the widest pod", verb),
    Case("POST /preempt", "the widest pod", victims),
    Case(
        "POST /bind", "the widest pod", lambda: {"PodName": "large", "PodNamespace": HOME, "Node": NAMES[1]}
    ),
    *(
        Case(f"GET {path}", "fixed")
        for path in ("/healthz", "/readyz", "/openapi.json", "/page/page.css", "/page/page.js")
    ),
    # Last, because the server goes on writing the claims' statuses for long.
    Case("GET /v1/pools", "a pool of 2,000 claims"),
    Case("GET /v1/pools/{name}", "2,000 claims"),
]

"""What the release was asked. Its answers are stored under these names, so leave each question as it is."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.compatibility.support import lasting, run, serving
from tests.compatibility.surface import metrics
from tests.e2e.builders import container, pod

NODES = ["big", "cpu", "odd", "small"]


class Question(NamedTuple):
    route: str
    body: object = None
    # Keys whose values are fastfit's choice among several right ones.
    free: tuple[str, ...] = ()


def on(node: str) -> dict:
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


def deployment(name: str, replicas: int, gpumem: int, node: str) -> dict:
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [container("main", gpumem, cpu="1", memory="2Gi")]} | on(node),
    }
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def app(name: str, *manifests: dict, **fields) -> dict:
    body = {"name": name, "namespace": "team-a"} | fields
    return body | {"manifests": list(manifests)} if manifests else body


def member(name: str, gpumem: int, node: str) -> dict:
    """A pod of the deployment whose name it begins with."""
    labels = {"app": name.rpartition("-")[0]}
    return pod(name, gpumem, cpu="1", memory="2Gi", namespace="team-a", labels=labels, **on(node))


def offer(subject: dict) -> dict:
    subject["metadata"].setdefault("uid", f"uid-{subject['metadata']['name']}")
    return {"Pod": subject, "NodeNames": NODES}


def review(subject: dict, operation: str = "CREATE") -> dict:
    group, _, version = subject["apiVersion"].rpartition("/")
    request = {
        "uid": "1",
        "operation": operation,
        "kind": {"group": group, "version": version, "kind": subject["kind"]},
        "name": subject["metadata"]["name"],
        "namespace": subject["metadata"].get("namespace", "team-a"),
        "oldObject" if operation == "DELETE" else "object": subject,
    }
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def custom(kind: str, name: str, spec: dict, **metadata) -> dict:
    head = {"apiVersion": "fastfit.dev/v1alpha1", "kind": kind}
    return head | {"metadata": {"name": name} | metadata, "spec": spec}


def claim(namespace: str, name: str, cpu: int, gpumem: int, **spec) -> dict:
    amounts = {"requests.cpu": str(cpu), "limits.nvidia.com/gpumem": str(gpumem)}
    return custom("ResourcePoolClaim", name, {"claim": amounts} | spec, namespace=namespace)


def group(workspace: str) -> dict:
    service = {
        "name": "db-0",
        "image": "postgres:17",
        "resources": {"cpu": "1", "memory": "512Mi"},
        "binds": [
            {"hostPath": "data", "containerPath": "/data"},
            {"hostPath": "{{.STORAGE}}/db", "containerPath": "/shared"},
        ],
    }
    return {"name": "db", "namespace": "team-a", "workspace": workspace, "services": [service]}


def explain(subject: dict) -> Question:
    return Question("POST /v1/pods/explain", {"pod": subject}, ("smallestChange", "changes"))


def admit(body: dict, free: tuple[str, ...] = ()) -> Question:
    return Question("POST /v1/apps/admit", body, free)


def wishing(key: str, value: str) -> Question:
    return Question("POST /filter", offer(pod("wish", 1000, annotations={key: value})))


HOUR = {"reserve": True, "reserveSeconds": 3600}
CHAT = app("chat", deployment("chat", 1, 10000, "big"), **HOUR)
TRAIN = app("train", deployment("train", 2, 30000, "big"), **HOUR)
NOTES = app("notes", requirement={"cpu": "2", "memory": "4Gi", "gpu": "12000Mi"}, **HOUR)
BATCH = app("batch", deployment("batch", 2, 1000, "small"), stopWhenUnschedulable=True)
POOL = custom(
    "ResourcePool",
    "research",
    {
        "selectors": [{"matchLabels": {"pool": "research"}}],
        "quota": {"hard": {"requests.cpu": "10", "limits.nvidia.com/gpumem": "8000"}},
        "defaults": {"requests.cpu": "500m"},
        "config": {"orderedQueue": True, "defaultsZero": True, "deleteBoundResources": True},
    },
)
CLAIMS = [
    claim("speech", "a-serving", 4, 3000, pool="research"),
    claim("vision", "b-spare", 2, 1000),
    claim("vision", "c-training", 6, 2000, pool="research"),
    claim("speech", "d-behind", 1, 500, pool="research"),
]

# In order: the last ones change what is stored.
ROUTES = {
    "nodes": Question("GET /v1/nodes"),
    "summary": Question("GET /v1/summary"),
    "waiting pods": Question("GET /v1/pods/waiting?namespace=team-b"),
    "explain a waiting pod": Question(
        "GET /v1/pods/team-b/stranger/explain", free=("smallestChange", "changes")
    ),
    "explain a bound pod": Question("GET /v1/pods/team-a/chat-0/explain"),
    "explain a pod that never fits": explain(pod("huge", 90000)),
    "explain a pod over its claim": explain(pod("more", 2000, namespace="speech", **on("small"))),
    "filter a share": Question("POST /filter", offer(pod("share", 3000))),
    "filter what only reserved room would fit": Question("POST /filter", offer(pod("large", 20000))),
    "filter all cores": Question("POST /filter", offer(pod("alone", 1000, cores=100))),
    "filter many cores": Question("POST /filter", offer(pod("busy", 1000, cores=80))),
    "filter many cards": Question("POST /filter", offer(pod("many", 1000, gpus=3))),
    "filter by model": wishing("nvidia.com/use-gputype", "A100"),
    "filter by excluded model": wishing("nvidia.com/nouse-gputype", "A100"),
    "filter by card": wishing("nvidia.com/use-gpuuuid", "GPU-small-0"),
    "filter by excluded card": wishing("nvidia.com/nouse-gpuuuid", "GPU-small-0"),
    "filter by mode": wishing("nvidia.com/vgpu-mode", "mps"),
    "filter by size": wishing("fastfit.dev/min-card-memory", "24Gi"),
    "prioritize": Question("POST /prioritize", offer(pod("p", 1000)) | {"NodeNames": ["small"]}, ("Score",)),
    "preempt": Question(
        "POST /preempt",
        {"Pod": offer(pod("p", 1000))["Pod"], "NodeNameToMetaVictims": {"cpu": {"Pods": []}}},
    ),
    "preempt with whole victims": Question(
        "POST /preempt",
        {
            "Pod": offer(pod("p", 1000))["Pod"],
            "NodeNameToVictims": {"small": {"Pods": [offer(pod("v"))["Pod"]]}},
        },
    ),
    "the kubelet's verdict": Question("POST /v1/pods/admit", {"pod": pod("p", cpu="64"), "node": "big"}),
    "a running app": Question("GET /v1/apps/team-a/chat"),
    "a half-arrived app": Question("GET /v1/apps/team-a/train"),
    "a reserved requirement": Question("GET /v1/apps/team-a/notes"),
    "a stopped app": Question("GET /v1/apps/team-a/batch"),
    "an unknown app": Question("GET /v1/apps/team-a/none"),
    "admit what fits": admit(app("new", deployment("new", 1, 2000, "small"), dryRun=True)),
    "admit into reserved room": admit(app("new", deployment("new", 1, 20000, "big"), dryRun=True)),
    "admit too much": admit(app("new", requirement={"cpu": "500", "memory": "5Ti", "disk": "9Ti"})),
    "admit nonsense": admit(app("new", requirement={"memory": "4GB"})),
    "copies": Question("POST /v1/apps/copies", app("new", deployment("new", 1, 1000, "small"))),
    "pools": Question("GET /v1/pools", free=("conditions",)),
    "one pool": Question("GET /v1/pools/research"),
    "order claims": Question("POST /v1/claims/order", {"pool": POOL, "claims": [CLAIMS[0], CLAIMS[2]]}),
    "webhook for a pod": Question("POST /webhooks/pods", review(pod("p", 1000, schedulerName=""))),
    "webhook for a workload": Question("POST /webhooks/workloads", review(deployment("w", 1, 90000, "big"))),
    "webhook for a pool": Question("POST /webhooks/resourcepools", review(POOL)),
    "webhook for a claim": Question("POST /webhooks/resourcepoolclaims", review(claim("speech", "n", -1, 0))),
    "admit a reserved app again": admit(TRAIN),
    "admit a reserved requirement again": admit(NOTES),
    "place a reserved pod": Question("POST /place", offer(member("train-2", 30000, "big"))),
    "resume a running app": Question("POST /v1/apps/team-a/chat/resume", {}),
    "resume a stopped app": Question("POST /v1/apps/team-a/batch/resume", {}),
    "release a reservation": Question("DELETE /v1/apps/team-a/notes/reservation"),
    "stop an app": Question("POST /v1/apps/team-a/chat/stop", {}),
    "forget an app": Question("DELETE /v1/apps/team-a/chat"),
}

# Each is given --snapshot and -o json, and its body on standard input.
COMMANDS = {
    "top": Question("top"),
    "explain": Question("explain -n team-b", free=("smallestChange", "changes")),
    "claims": Question("claims", free=("conditions",)),
    "check": Question("check"),
    "admit": Question("admit -n team-a -f -", deployment("new", 1, 2000, "small")),
    "app status": Question("app status team-a/batch"),
}

_RENAMED = {"example.com/gpu": 1, "example.com/gpumem": 4000, "example.com/priority": 1}
_SIDECAR = {"containers": [container(limits={"example.com/gpumem-percentage": 10}), container("helper")]}
UNDER_SETTINGS = {
    "renamed resources": Question("POST /filter", offer(pod("p", limits=_RENAMED))),
    "webhook": Question("POST /webhooks/pods", review(pod("p", schedulerName="notebooks", **_SIDECAR))),
    "webhook for a priority": Question(
        "POST /webhooks/pods", review(pod("p", limits=_RENAMED, schedulerName=""))
    ),
    "memory factor": explain(pod("p", limits=_RENAMED | {"example.com/gpumem": 15000}, **on("small"))),
    "default share": Question("POST /place", offer(pod("p", limits={"example.com/gpu": 1}))),
    "what the default share holds": Question("GET /v1/summary", free=("largest", "stranded")),
    "headroom": admit(app("new", requirement={"cpu": "45", "memory": "450Gi", "disk": "45Gi"}, dryRun=True)),
    "owner": admit(app("new", requirement={"cpu": "6", "memory": "20Gi"}, dryRun=True)),
    "longest reservation": admit(app("new", requirement={"cpu": "1"}, reserve=True, reserveSeconds=901)),
    "render": Question("POST /v1/workloads/render", group("dev")),
    **{
        f"ratios of {name}": Question(
            "POST /v1/workloads/render", group(name), ("env", "affinity", "tolerations", "metadata")
        )
        for name in ("test", "staging", "other")
    },
}
# A server on a snapshot can keep no certificate in a Secret.
WITHOUT_TLS = {"FASTFIT_SERVER_TLS_LISTEN": "", "FASTFIT_SERVER_CERT_SECRET": ""}


def ask(http, question: Question) -> dict:
    method, path = question.route.split()
    reply = http.request(method, path, json=question.body)
    body = reply.json()
    if path.startswith("/webhooks/") and "patch" in body["response"]:
        patch = json.loads(base64.b64decode(body["response"]["patch"]))
        body["response"]["patch"] = {each["path"]: each.get("value") for each in patch}
    return {"status": reply.status_code, "body": lasting(body, question.free)}


def ask_routes(http) -> dict:
    return {name: ask(http, question) for name, question in ROUTES.items()}


def ask_commands(snapshot: Path) -> dict:
    def answer(question: Question) -> dict:
        done = run(
            *question.route.split(), "--snapshot", snapshot, "-o", "json", stdin=json.dumps(question.body)
        )
        output = lasting(json.loads(done.stdout), question.free) if done.stdout else done.stderr
        return {"exit": done.returncode, "output": output}

    with ThreadPoolExecutor(2) as pool:
        return dict(zip(COMMANDS, pool.map(answer, COMMANDS.values()), strict=True))


def ask_under_settings(folder: Path, snapshot: Path, *arguments, env: dict | None = None) -> dict:
    """`arguments` and `env` give the settings."""
    done = run("scheduler-config", "--url", "http://127.0.0.1:8888", *arguments, env=env)
    assert done.returncode == 0, done.stderr
    with serving(folder, "--snapshot", snapshot, *arguments, env=(env or {}) | WITHOUT_TLS) as http:
        answers = {name: ask(http, question) for name, question in UNDER_SETTINGS.items()}
    return answers | {"scheduler-config": yaml.safe_load(done.stdout)}


def provoke_metrics(folder: Path, snapshot: Path) -> dict:
    """A metric shows its labels only once it has a series."""
    (folder / "metrics").mkdir()
    env = {"FASTFIT_SERVER_HAMI_METRICS": "both", "FASTFIT_PREEMPTION_ENABLED": "true"}
    with serving(folder / "metrics", "--snapshot", snapshot, env=env) as http:
        http.post("/filter", json=offer(pod("p", 1000)))
        http.post("/bind", json={"PodName": "p", "PodNamespace": "default", "PodUID": "uid-p", "Node": "cpu"})
        http.get("/v1/nodes", headers={"Host": "elsewhere.invalid"})
        return metrics(http.get("/metrics").text)

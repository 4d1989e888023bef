"""Apps on a real control plane, with real controllers making their pods."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from extender.apps.admission import webhook
from tests.apps.support import INSTANCE, apart, warned, workload
from tests.apps.test_render import SETTINGS, binds, group, service
from tests.chart.helm import webhooks
from tests.e2e import builders
from tests.e2e.api import ApiFailure
from tests.e2e.processes import ROOT, wait_until
from tests.e2e.stack import promised_memory, scheduler_config

CARD = 16_000
APPS = 100


@pytest.fixture
def fastfit(api, start):
    api.create(yaml.safe_load((ROOT / "manifests/crds/apps.yaml").read_text()))
    return start.fastfit(yaml.safe_dump(SETTINGS), tls=True)


def add_nodes(api, fastfit, nodes):
    api.create_all(nodes)
    wait_until(lambda: len(fastfit.http.get("/v1/nodes").json()["nodes"]) == len(nodes), "the nodes")


def admit(fastfit, name, *manifests, **fields):
    return fastfit.http.post("/v1/apps/admit", json={"name": name, "manifests": manifests} | fields).json()


def generated_app(rng, name):
    def part(suffix, *args, **fields):
        return workload(
            f"{name}-{suffix}", *args, labels={"app": f"{name}-{suffix}", INSTANCE: name}, **fields
        )

    kind = rng.choice(["Deployment", "StatefulSet", "ReplicaSet", "Job"])
    spec = {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
    rules = apart(f"{name}-gpu") if rng.random() < 0.2 else {}
    parts = [part("gpu", rng.choice([1, 1, 2]), 1000 * rng.randint(1, 9), kind=kind, spec=spec, pod=rules)]
    return parts + [part("web", cpu=f"{rng.randint(1, 3)}")] * (rng.random() < 0.5)


def test_every_reserved_app_gets_all_of_its_pods_bound(api, start, control_plane, fastfit, plugin):
    rng, names = random.Random(4), [f"n{index}" for index in range(24)]
    add_nodes(api, fastfit, [builders.node(name, [CARD] * 3, cpu="6") for name in names])
    start.webhooks(fastfit, "Mutating", webhooks("/webhooks/pods"))
    start.scheduler(scheduler_config(fastfit.url, control_plane.kubeconfig))
    start.controller_manager("deployment", "replicaset", "statefulset", "job")

    def rivals(prefix, count):
        spread = {"hami.io/node-scheduler-policy": "spread"}
        return [
            builders.pod(f"{prefix}{n}", 1000 * rng.randint(2, 12), annotations=spread) for n in range(count)
        ]

    def bound():
        return [pod for pod in api.list("Pod") if pod["spec"].get("nodeName")]

    api.create_all(rivals("fragment", 40))
    wait_until(lambda: len(plugin.started) == 40, "the cards to be fragmented")
    manifests, promised, refused = [], Counter(), 0
    for name in (f"app{index}" for index in range(3 * APPS)):
        app = generated_app(rng, name)
        answer = admit(fastfit, name, *app, reserve=True)
        if answer["admitted"]:
            assert answer["guaranteed"], answer
            manifests += app
            promised.update((name, each["node"]) for each in answer["placements"])
        elif (refused := refused + 1) >= 10 and len({app for app, _ in promised}) >= APPS:
            break
    assert len({app for app, _ in promised}) >= APPS
    assert refused >= 10, "the cluster must be so full that the rivals want the reserved room"

    arrivals = manifests + rivals("rival", 30)
    rng.shuffle(arrivals)
    api.create_all(arrivals[: len(arrivals) // 2])
    wait_until(lambda: len(plugin.started) > 40 + promised.total() // 3, "the first pods")
    api.create_all(arrivals[len(arrivals) // 2 :])

    def placed():
        labelled = [
            (pod["metadata"].get("labels", {}).get(INSTANCE), pod["spec"]["nodeName"]) for pod in bound()
        ]
        return Counter(each for each in labelled if each[0])

    def started():
        return sum(name.startswith("default/app") for name in list(plugin.started))

    wait_until(lambda: started() == promised.total(), "every reserved pod to start")
    assert placed() == promised
    on_cards = [pod for pod in bound() if builders.ALLOCATED in pod["metadata"].get("annotations", {})]
    assert max(promised_memory(on_cards).values()) <= CARD
    assert any(
        pod["metadata"]["name"].startswith("rival") and not pod["spec"].get("nodeName")
        for pod in api.list("Pod")
    )

    def done():
        apps = api.list("App")
        return all(
            a.get("status", {}).get("state") == "Running" and "reservation" not in a["spec"] for a in apps
        )

    wait_until(done, "every app to run")

    # The same controllers take one app down and bring it back.
    name = next(each for each in manifests if each["kind"] == "Deployment")["metadata"]["name"].partition(
        "-"
    )[0]
    path, own = f"/v1/apps/default/{name}", {"labelSelector": f"{INSTANCE}={name}"}
    for pod in api.list("Pod"):
        if pod["metadata"]["name"].startswith("rival"):
            api.delete("Pod", pod["metadata"]["name"])
    assert fastfit.http.post(f"{path}/stop").json()["notStopped"] == []
    wait_until(
        lambda: not [p for p in api.list("Pod", **own) if p["status"]["phase"] == "Running"], "the stop"
    )
    assert fastfit.http.get(path).json()["state"] == "Stopped"
    assert fastfit.http.post(f"{path}/resume").json()["admitted"]
    wait_until(lambda: fastfit.http.get(path).json()["state"] == "Running", "the app to run again")


def test_simultaneous_reservations_get_exactly_the_room_and_keep_it_over_a_restart(api, fastfit):
    add_nodes(api, fastfit, [builders.node("a", [CARD] * 3), builders.node("b", [CARD] * 2)])

    def reserve(index):
        return admit(fastfit, f"app{index}", workload(f"app{index}", 2, CARD // 2), reserve=True)

    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(reserve, range(20)))
    assert Counter(each["code"] for each in answers) == {200: 5, 400: 15}
    assert len(api.list("App")) == 5
    winner = next(index for index, each in enumerate(answers) if each["admitted"])
    assert warned(answers[winner], "pod webhook was not found")
    fastfit.restart()
    assert wait_until(lambda: (answer := reserve(99))["code"] != 503 and answer)["code"] == 400
    assert reserve(winner) == answers[winner]
    api.delete("App", f"app{winner}")
    wait_until(lambda: reserve(99)["admitted"], "the room to come back")


def test_the_api_server_takes_what_is_rendered_and_obeys_the_workload_webhook(api, start, fastfit):
    add_nodes(api, fastfit, [builders.node("a", [CARD])])
    full = binds(("{{.STORAGE}}/db", "/data"), ("wal_log", "/wal")) | {"cmd": "run", "ports": [80, 80, 81]}
    groups = [
        group(name="plain"),
        group(full | {"env": {"A": 1}}, service(env={"A": True}), name="full", workspace="dev"),
        group(service(gpu="4Gi", healthCheck={"http": {"port": 80}}), name="gpu", host="a"),
        group(service(healthCheck={"exec": "true"}), name="n" * 52, annotations={"example.com/a": "b"}),
        yaml.safe_load((ROOT / "manifests/examples/service-group.yaml").read_text())
        | {"namespace": "default"},
    ]
    for body in groups:
        manifests = fastfit.http.post("/v1/workloads/render", json=body).json()["manifests"]
        assert admit(fastfit, body["name"], *manifests)["admitted"]
        for root, each in zip(("apis/apps", "api"), manifests, strict=True):
            path = f"/{root}/v1/namespaces/default/{each['kind'].lower()}s"
            api.request("POST", path, each, fieldValidation="Strict")
        template = manifests[0]["spec"]["template"]
        for claim in manifests[0]["spec"].get("volumeClaimTemplates", ()):
            template["spec"].setdefault("volumes", []).append(claim["metadata"] | {"emptyDir": {}})
        bare = template | {"metadata": template["metadata"] | {"name": "probe"}}
        api.request("POST", "/api/v1/namespaces/default/pods", bare, dryRun="All")

    start.webhooks(fastfit, "Validating", webhooks("/webhooks/workloads"))
    api.create(workload("unwatched", 2, CARD))
    api.create(builders.namespace("strict", {webhook.MODE_LABEL: "enforce"}))
    api.create(workload("llm", 1, CARD) | {"metadata": {"name": "llm", "namespace": "strict"}})
    with pytest.raises(ApiFailure, match="no node takes pod 2 of 2 of Deployment/llm"):
        api.patch("Deployment", "llm", {"spec": {"replicas": 2}}, "strict")
    missing = admit(fastfit, "x", workload("x"), namespace="nowhere", reserve=True)
    assert (missing["code"], "nowhere does not exist" in missing["message"]) == (422, True)


@pytest.mark.parametrize("workloads", [40, 55, 90], ids=["etcd", "its client", "the API server"])
def test_a_reservation_too_large_to_store_gets_413_and_holds_nothing(api, fastfit, workloads):
    add_nodes(api, fastfit, [builders.node("n", [CARD])])
    labels = {f"l{at:059}": "v" * 63 for at in range(70)}
    parts = [workload(f"w{at}", labels=labels | {"app": f"w{at}"}) for at in range(workloads)]
    answer = admit(fastfit, "large", workload("gpu", 1, CARD), *parts, reserve=True)
    assert (answer["code"], answer["reason"]) == (413, "TooLarge"), answer
    assert "split it" in answer["message"]
    assert fastfit.http.get("/v1/apps/default/large").status_code == 404
    assert admit(fastfit, "small", workload("gpu", 1, CARD), reserve=True)["admitted"]

"""fastfit, and perhaps kube-scheduler, kept running from test to test, with the questions that tests ask."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import yaml

from extender.scheduling.profile import own_config
from extender.scheduling.refusals import SENT_ON_AT_ONCE
from extender.settings import Settings
from tests.e2e import builders
from tests.e2e.builders import ALLOCATED, GPU_MEMORY, LOCK
from tests.e2e.processes import wait_until
from tests.e2e.programs import Programs

_MARKER = "marker"


def scheduler_config(url: str, kubeconfig, **deciding) -> str:
    """The shipped configuration, with short backoff. `deciding` changes the entry that filters."""
    config = own_config(url, Settings(), str(kubeconfig))
    config["extenders"][0] |= deciding
    return yaml.safe_dump(json.loads(json.dumps(config)) | {"podMaxBackoffSeconds": 1})


def promised_memory(pods: list[dict]) -> Counter:
    """MiB by card, from the specs of one-container pods and the cards that they were given."""
    total = Counter()
    for pod in pods:
        if pod["spec"].get("nodeName"):
            asked = pod["spec"]["containers"][0]["resources"]["limits"][GPU_MEMORY]
            total[pod["metadata"]["annotations"][ALLOCATED].partition(",")[0]] += int(
                asked.replace("k", "000")
            )
    return total


def refusal(pod: dict) -> str:
    """Why kube-scheduler found no node for it, or ""."""
    conditions = pod["status"].get("conditions", ())
    message = next((each["message"] for each in conditions if each.get("reason") == "Unschedulable"), "")
    return "" if SENT_ON_AT_ONCE in message else message


class Stack:
    def __init__(self, control_plane, folder, settings: str = "", *, proxied: bool = False) -> None:
        self.api = control_plane.api
        self.programs = Programs(control_plane, folder)
        self.pool = ThreadPoolExecutor(16)
        try:
            self.proxy = self.programs.proxy() if proxied else None
            self.fastfit = self.programs.fastfit(settings, kubeconfig=self.proxy and self.proxy.kubeconfig)
        except BaseException:
            self.programs.close()
            raise
        self._kubeconfig = control_plane.kubeconfig
        self._marks = 0

    def __enter__(self) -> "Stack":
        return self

    def __exit__(self, *_) -> None:
        self.programs.close()
        self.pool.shutdown()

    def start_scheduler(self, **deciding) -> None:
        self.scheduler = self.programs.scheduler(
            scheduler_config(self.fastfit.url, self._kubeconfig, **deciding)
        )

    def add(self, *objects: dict) -> list[dict]:
        """Create them in order, and return once the ledger shows the nodes and pods among them."""
        made = [self.api.create(each) for each in objects]
        self.catch_up()
        return made

    def catch_up(self) -> None:
        """A watch keeps order, so a node and a pod made now show that all earlier events have arrived."""
        self._marks += 1
        name = f"{_MARKER}-{self._marks}"
        self.api.create(builders.node(name, unschedulable=True))
        self.api.create(builders.pod(name, nodeName=name))
        wait_until(lambda: self._nodes().get(name, {}).get("requested", {}).get("pods") == "1", "the ledger")

    def clear(self) -> None:
        """Call between tests. The wipe removes many objects in one version, and a watch that ends among
        them resumes after them all, so a process that lives on would keep some.
        """
        for namespace in {each["metadata"]["namespace"] for each in self.api.list("Pod")}:
            self.api.request("DELETE", f"/api/v1/namespaces/{namespace}/pods", {"gracePeriodSeconds": 0})
        self.api.request("DELETE", "/api/v1/nodes")

    def nodes(self) -> dict[str, dict]:
        return {name: each for name, each in self._nodes().items() if not name.startswith(_MARKER)}

    def used(self) -> dict[str, int]:
        """MiB by card, for the cards in use."""
        cards = [card for node in self.nodes().values() for card in node["cards"]]
        return {card["id"]: card["usedMemoryMiB"] for card in cards if card["usedMemoryMiB"]}

    def held(self) -> list[str]:
        return [pod for node in self.nodes().values() for card in node["cards"] for pod in card["heldBy"]]

    def ask(self, verb: str, pod: dict, *nodes: str) -> dict:
        reply = self.fastfit.http.post(f"/{verb}", json={"Pod": pod, "NodeNames": nodes}).raise_for_status()
        assert not reply.json()["Error"]
        return reply.json()

    def why_not(self, pod: dict, node: str) -> str:
        """Empty if it fits."""
        reply = self.ask("filter", pod, node)
        reason = (reply["FailedNodes"] | reply["FailedAndUnresolvableNodes"]).get(node, "")
        assert reply["NodeNames"] == ([] if reason else [node])
        return reason

    def bind(self, pod: dict, node: str, **options) -> str:
        """Return the error, or "" for a success."""
        meta = pod["metadata"]
        body = {
            "PodName": meta["name"],
            "PodNamespace": meta["namespace"],
            "PodUID": meta["uid"],
            "Node": node,
        }
        return self.fastfit.http.post("/bind", json=body, **options).raise_for_status().json()["Error"]

    def start_bind(self, pod: dict, node: str):
        """Return a future, once the pod's room is held."""
        future = self.pool.submit(self.bind, pod, node)
        name = f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
        wait_until(lambda: name in self.held() or future.done(), f"the bind of {name} to begin")
        return future

    def node_of(self, name: str, namespace: str = "default") -> str:
        return self.api.get("Pod", name, namespace)["spec"].get("nodeName", "")

    def until_bound(self, name: str, namespace: str = "default") -> str:
        return wait_until(lambda: self.node_of(name, namespace), f"{name} to be bound")

    def until_refused(self, name: str, namespace: str = "default") -> str:
        def outcome():
            pod = self.api.get("Pod", name, namespace)
            assert not pod["spec"].get("nodeName"), f"{name} was bound"
            return refusal(pod)

        return wait_until(outcome, f"{name} to be refused")

    def lock_owner(self, node: str) -> str:
        return self.api.get("Node", node)["metadata"].get("annotations", {}).get(LOCK, "").rpartition(",")[2]

    def _nodes(self) -> dict[str, dict]:
        return {
            each["name"]: each
            for each in self.fastfit.http.get("/v1/nodes").raise_for_status().json()["nodes"]
        }

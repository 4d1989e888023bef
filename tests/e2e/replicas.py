"""Two fastfit replicas that share a Lease, each behind a fault proxy of its own."""

import json

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.processes import wait_until

LEASE = "fastfit"


def metric(server, name: str, **labels) -> float:
    """The sum of the series that match."""
    families = text_string_to_metric_families(server.http.get("/metrics").raise_for_status().text)
    samples = (each for family in families for each in family.samples if each.name == name)
    return sum(each.value for each in samples if labels.items() <= each.labels.items())


def leads(server) -> bool:
    try:
        return "\nfastfit_leader 1" in server.http.get("/metrics", timeout=2).text
    except httpx.TransportError:
        return False


class Replicas:
    def __init__(self, api, start, lease_seconds: int, **settings) -> None:
        self._api = api
        settings |= {
            "server": {"namespace": "default"} | settings.get("server", {}),
            "leadership": {"lease": LEASE, "leaseSeconds": lease_seconds},
        }
        self.all = []
        for _ in range(2):
            proxy = start.proxy()
            server = start.fastfit(json.dumps(settings), kubeconfig=proxy.kubeconfig, tls=True, wait=False)
            server.proxy = proxy
            self.all.append(server)
        for server in self.all:
            wait_until(server.ready, "both replicas to be ready")

    def holder(self):
        """The replica that the Lease names, or None."""
        lease = self._api.get("Lease", LEASE) or {"metadata": {}}
        url = lease["metadata"].get("annotations", {}).get("fastfit.dev/url")
        return next((each for each in self.all if each.tls_url == url), None)

    def roles(self):
        """The leader and the follower, once the first grants and the second forwards to it."""

        def settled():
            leader = self.holder()
            if leader is None or not leads(leader):
                return None
            follower = self.other(leader)
            before = metric(follower, "fastfit_forwarded_requests_total")
            follower.http.get("/v1/nodes")
            return metric(follower, "fastfit_forwarded_requests_total") > before and (leader, follower)

        return wait_until(settled, "a leader and a follower")

    def other(self, server):
        return self.all[1 - self.all.index(server)]


def bind(server, pod: dict, node: str) -> str:
    """Return the error, or "" for a success."""
    meta = pod["metadata"]
    body = {"PodName": meta["name"], "PodNamespace": meta["namespace"], "PodUID": meta["uid"], "Node": node}
    return server.http.post("/bind", json=body).raise_for_status().json()["Error"]


def place(server, pod: dict, *nodes: str) -> dict:
    return server.http.post("/place", json={"Pod": pod, "NodeNames": nodes}).raise_for_status().json()

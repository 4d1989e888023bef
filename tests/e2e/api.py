"""A small synchronous client for the test API server, on plain dicts."""

import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx

from tests.e2e.processes import TIMEOUT, wait_until

_RESENDS = 3


class ApiFailure(Exception):
    def __init__(self, response: httpx.Response) -> None:
        super().__init__(f"{response.request.method} {response.url.path}: {response.text}")
        self.status = response.status_code


def trusting(certificate: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=certificate)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class Api:
    """A `kind` is a name such as "Pod". Cluster-wide kinds ignore `namespace`."""

    def __init__(self, url: str, certificate: Path, token: str, kubeconfig: Path) -> None:
        self.kubeconfig = kubeconfig
        self._resources: dict[str, tuple[str, str, bool]] = {}
        self._http = httpx.Client(
            base_url=url,
            verify=trusting(certificate),
            headers={"Authorization": f"Bearer {token}"},
            timeout=TIMEOUT,
            trust_env=False,
        )

    def request(self, method: str, path: str, body=None, **params) -> dict:
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        response = self._http.request(method, path, json=body, params=params, headers=headers)
        if response.is_error:
            raise ApiFailure(response)
        return response.json()

    def answers(self, path: str) -> bool:
        try:
            return self._http.get(path).is_success
        except httpx.TransportError:
            return False

    def create(self, obj: dict) -> dict:
        """For a CRD, returns once its kind is served."""
        kind = obj["kind"]
        made = self.request("POST", self._path(kind, obj["metadata"].get("namespace", "default")), obj)
        if kind == "CustomResourceDefinition":
            spec = obj["spec"]
            path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}"
            resource = (path, spec["names"]["plural"], spec["scope"] == "Namespaced")
            self._resources[spec["names"]["kind"]] = resource
            wait_until(lambda: self.answers(f"{path}/{resource[1]}"), f"{resource[1]} to be served")
        return made

    def create_all(self, objects) -> list[dict]:
        """Create concurrently, so in no particular order."""
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self._create_stubbornly, objects))

    def get(self, kind: str, name: str, namespace: str = "default") -> dict | None:
        """None if there is no such object."""
        try:
            return self.request("GET", self._path(kind, namespace, name))
        except ApiFailure as failure:
            if failure.status != 404:
                raise
            return None

    def patch(
        self, kind: str, name: str, body: dict, namespace: str = "default", subresource: str = ""
    ) -> dict:
        return self.request("PATCH", self._path(kind, namespace, name, subresource), body)

    def post(self, kind: str, name: str, subresource: str, body: dict, namespace: str = "default") -> dict:
        return self.request("POST", self._path(kind, namespace, name, subresource), body)

    def delete(self, kind: str, name: str, namespace: str = "default", grace: int = 0) -> None:
        """With no kubelet, a bound pod that is given a grace period terminates forever."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        self.request("DELETE", self._path(kind, namespace, name), options)

    def list(self, kind: str, namespace: str = "", **params) -> list[dict]:
        """All namespaces unless one is given. `params` are such as labelSelector and fieldSelector."""
        return self.request("GET", self._path(kind, namespace), **params)["items"]

    def close(self) -> None:
        self._http.close()

    def _create_stubbornly(self, obj: dict) -> dict:
        """Among thousands of calls, a busy API server may drop one, before or after it has taken effect."""
        meta = obj["metadata"]
        for _ in range(_RESENDS if "name" in meta else 0):
            with suppress(httpx.TransportError):
                return self.create(obj)
            with suppress(httpx.TransportError):
                if made := self.get(obj["kind"], meta["name"], meta.get("namespace", "default")):
                    return made
        return self.create(obj)

    def _path(self, kind: str, namespace: str, *rest: str) -> str:
        if kind not in self._resources:
            wait_until(lambda: kind in self._discover(), f"the kind {kind} to be served", timeout=30)
        root, plural, namespaced = self._resources[kind]
        scope = f"namespaces/{namespace}" if namespaced and namespace else ""
        return "/".join(filter(None, (root, scope, plural, *rest)))

    def _discover(self) -> dict:
        groups = self.request("GET", "/apis")["groups"]
        for root in ["/api/v1", *(f"/apis/{each['preferredVersion']['groupVersion']}" for each in groups)]:
            for each in self._http.get(root).json().get("resources", ()):
                if "/" not in each["name"]:
                    self._resources.setdefault(each["kind"], (root, each["name"], each["namespaced"]))
        return self._resources

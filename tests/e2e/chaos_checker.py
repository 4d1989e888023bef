"""Judges a run by what the API server says alone. It shares no code with fastfit."""

import json
import threading
import time
from collections import Counter

import httpx

from tests.e2e.api import trusting

_PODS = "/api/v1/namespaces/default/pods"


def share_of(pod: dict) -> tuple[str, int]:
    """The card that a one-container pod was given, and the MiB that its spec asks for."""
    asked = pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpumem"]
    written = pod["metadata"].get("annotations", {}).get("hami.io/vgpu-devices-allocated", "")
    return written.partition(",")[0], int(asked.replace("k", "000"))


def charged(pods) -> Counter:
    total = Counter()
    for pod in pods:
        if pod["spec"].get("nodeName") and pod["status"]["phase"] not in ("Succeeded", "Failed"):
            card, memory = share_of(pod)
            total[card] += memory
    return total


class Checker:
    """Sees every revision of the pods: by a watch or, across a restart, by listing at each one."""

    def __init__(self, control_plane, cards: dict[str, int]) -> None:
        self.violations: list[str] = []
        self.pods: dict[str, dict] = {}
        self.bound: set[str] = set()
        self.revisions = 0
        self._cards = cards
        self._http = httpx.Client(
            base_url=control_plane.url,
            verify=trusting(control_plane.certificate),
            headers={"Authorization": f"Bearer {control_plane.token}"},
            timeout=60,
            trust_env=False,
        )
        self.revision = self._list()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()
        self._http.close()

    def _follow(self) -> None:
        while not self._stopping.is_set():
            try:
                if not self._watch():
                    self._step_through_gap()
            except httpx.HTTPError:
                time.sleep(0.1)

    def _watch(self) -> bool:
        """False if the server no longer has the events that come next."""
        query = {"watch": "true", "resourceVersion": self.revision, "timeoutSeconds": 1}
        with self._http.stream("GET", _PODS, params=query) as reply:
            for line in reply.raise_for_status().iter_lines():
                event = json.loads(line)
                if event["type"] == "ERROR":
                    return False
                pod = event["object"]
                others = {uid: each for uid, each in self.pods.items() if uid != pod["metadata"]["uid"]}
                self.pods = others | ({} if event["type"] == "DELETED" else {pod["metadata"]["uid"]: pod})
                self._judge(int(pod["metadata"]["resourceVersion"]))
        return True

    def _step_through_gap(self) -> None:
        newest = self._http.get(_PODS, params={"limit": 1}).raise_for_status().json()
        for revision in range(self.revision + 1, int(newest["metadata"]["resourceVersion"]) + 1):
            self._judge(self._list(resourceVersion=revision, resourceVersionMatch="Exact"))

    def _list(self, **query) -> int:
        listed = self._http.get(_PODS, params=query).raise_for_status().json()
        self.pods = {each["metadata"]["uid"]: each for each in listed["items"]}
        return int(listed["metadata"]["resourceVersion"])

    def _judge(self, revision: int) -> None:
        self.bound.update(uid for uid, pod in self.pods.items() if pod["spec"].get("nodeName"))
        self.violations += [
            f"revision {revision}: card {card!r} is charged {memory} MiB"
            for card, memory in charged(self.pods.values()).items()
            if memory > self._cards.get(card, 0)
        ]
        self.revision = revision
        self.revisions += 1

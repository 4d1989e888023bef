"""Rounds of pods through a real kube-scheduler, timed by a watch of their own."""

import json
import re
import socket
import threading
import time
from contextlib import suppress

import httpx
import yaml

from bench import clusters
from extender.scheduling.profile import own_config
from extender.settings import Settings
from tests.e2e.api import trusting
from tests.e2e.processes import wait_until

_NAME = re.compile(r'"name":"([^"]+)"')


def scheduler_config(kubeconfig, url=None, **changes):
    """The shipped configuration, or with no `url` the same with no extender. A change to None drops a key."""
    config = own_config(url or "http://127.0.0.1:1", Settings(), str(kubeconfig), minor=34, sample=True)
    config |= changes | ({} if url else {"extenders": None})
    return yaml.safe_dump(
        json.loads(json.dumps({key: each for key, each in config.items() if each is not None}))
    )


def for_api(pod, namespace, **spec):
    """Strip from a generated pod what the API server sets itself."""
    kept = {key: pod["metadata"][key] for key in ("name", "annotations", "labels") if key in pod["metadata"]}
    return {"kind": "Pod", "metadata": kept | {"namespace": namespace}, "spec": pod["spec"] | spec}


def asking(name, where, gpu, **spec):
    return for_api(clusters.plain(clusters.pod(name, where, "2", "8Gi", gpu)), where, **spec)


def unversioned(node):
    return node | {"metadata": node["metadata"] | {"resourceVersion": ""}}


def clear(api, namespace):
    api.request("DELETE", f"/api/v1/namespaces/{namespace}/pods", gracePeriodSeconds=0)


class BindWatch:
    """`times` says when each pod of a namespace was first seen bound."""

    def __init__(self, control_plane, namespace):
        self.times = {}
        self._client = httpx.Client(
            base_url=control_plane.url,
            verify=trusting(control_plane.certificate),
            headers={"Authorization": f"Bearer {control_plane.token}"},
            timeout=None,
            trust_env=False,
        )
        # Without a version, the API server ends the watch if its cache of pods is behind etcd.
        query = "watch=true&resourceVersion=0&fieldSelector=spec.nodeName!%3D"
        self._path = f"/api/v1/namespaces/{namespace}/pods?{query}"
        self._open = threading.Event()
        self._closing = False

    def __enter__(self):
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()
        self._open.wait()
        return self

    def __exit__(self, *_):
        self._closing = True
        # Closing does not wake a reader, which would then take the data of the next socket with that number.
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        self._thread.join()
        self._client.close()

    def rate(self, count, timeout=600):
        """Wait for `count` pods, and return pods a second from the first to the last."""
        wait_until(lambda: len(self.times) >= count, f"{count} pods to be bound", timeout)
        times = sorted(self.times.values())
        return (count - 1) / (times[count - 1] - times[0])

    def _follow(self):
        # The API server ends a watch that falls behind. The next one begins with the pods that it missed.
        while not self._closing:
            self._watch()

    def _watch(self):
        try:
            with self._client.stream("GET", self._path) as response:
                self._socket = response.extensions["network_stream"].get_extra_info("socket")
                self._open.set()
                for line in () if self._closing else response.iter_lines():
                    assert not line.startswith('{"type":"ERROR"'), line
                    if line.startswith('{"type":"ADDED"'):
                        self.times.setdefault(_NAME.search(line)[1], time.perf_counter())
        except httpx.TransportError:
            self._closing = True
            self._open.set()

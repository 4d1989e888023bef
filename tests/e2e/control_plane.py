"""A real etcd and kube-apiserver on loopback. There is no kubelet: tests write nodes and pod status."""

import base64
import json
import secrets
import subprocess
from functools import cache
from pathlib import Path

import httpx

from tests.e2e.api import Api, ApiFailure
from tests.e2e.builders import placed_pod
from tests.e2e.processes import TIMEOUT, Process, free_port, tool, wait_until

_BATCH = 100
# What the API server goes on writing for itself after it has become ready.
_SERVERS_OWN = (b"/registry/leases/kube-system/apiserver-", b"/registry/ranges/", b"/registry/masterleases/")
DRA_GATES = "--feature-gates=DRAConsumableCapacity=true,DRAExtendedResource=true"


@cache
def has_dra() -> bool:
    version = subprocess.run(
        [tool("kube-apiserver"), "--version"], check=True, capture_output=True, text=True
    )
    return int(version.stdout.split(".")[1]) >= 34


class ControlPlane:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.url = f"https://127.0.0.1:{free_port()}"
        self.token = secrets.token_hex(16)
        self.certificate = folder / "certs/apiserver.crt"
        self.key = folder / "certs/apiserver.key"
        self.kubeconfig = self.write_kubeconfig(folder / "kubeconfig")
        self._etcd_url = f"http://127.0.0.1:{free_port()}"
        self._etcd = httpx.Client(base_url=self._etcd_url, timeout=TIMEOUT, trust_env=False)
        self._closers = [self._etcd.close]

    def start(self) -> None:
        etcd, apiserver = self._etcd_command(), self._apiserver_command()
        self._closers.append(Process("etcd", etcd, self.folder).kill)
        self.apiserver = Process("kube-apiserver", apiserver, self.folder)
        self._closers.append(self.apiserver.kill)
        wait_until(lambda: self.key.exists() and self.key.stat().st_size, "the API server's certificate")
        self.api = Api(self.url, self.certificate, self.token, self.kubeconfig)
        self._closers.append(self.api.close)
        self._wait_until_ready()
        self._built_in = self._keys()

    def close(self) -> None:
        while self._closers:
            self._closers.pop()()

    def write_kubeconfig(self, path: Path, user: dict | None = None, url: str = "") -> Path:
        """For the administrator, unless `user` is another, such as {"token": ...}."""
        cluster = {"server": url or self.url, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user or {"token": self.token}}],
        }
        path.write_text(json.dumps(config))
        return path

    def token_for(self, account: str, namespace: str = "default") -> str:
        """A token of this service account, which is created, with no rights, if it is missing."""
        if self.api.get("ServiceAccount", account, namespace) is None:
            metadata = {"name": account, "namespace": namespace}
            self.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        return self.api.post("ServiceAccount", account, "token", {"spec": {}}, namespace)["status"]["token"]

    def stop_apiserver(self) -> None:
        self.apiserver.kill()

    def restart_apiserver(self, *flags: str) -> None:
        """Kill it if it runs, then start it on the same port and data. `flags` last for this run only."""
        self.apiserver.kill()
        usual = self.apiserver.command
        self.apiserver.command = [*usual, *flags]
        self.apiserver.start()
        self.apiserver.command = usual
        self._wait_until_ready()

    def compact(self, revision: int = 0) -> None:
        """Make etcd forget its history, which expires old versions and continue tokens."""
        revision = revision or self._ask_etcd("range", {"key": _encode(b"/")})["header"]["revision"]
        self._ask_etcd("compaction", {"revision": revision})

    def wipe(self) -> None:
        """Remove all that tests created. Going through etcd passes by finalizers and dead webhooks."""
        if self.apiserver.exited:
            self.restart_apiserver()
        extra = sorted(key for key in self._keys() - self._built_in if not key.startswith(_SERVERS_OWN))
        for start in range(0, len(extra), _BATCH):
            batch = [{"requestDeleteRange": {"key": _encode(key)}} for key in extra[start : start + _BATCH]]
            self._ask_etcd("txn", {"success": batch})
        # Version 0 reads the server's caches, which lag behind etcd.
        for kind in ("Pod", "Node", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
            wait_until(lambda kind=kind: not self.api.list(kind, resourceVersion="0"), f"every {kind} to go")
        if any(b"/validatingadmissionpolicybindings/" in key for key in extra):
            wait_until(self._has_no_policy, "the admission policy to lapse")

    def _has_no_policy(self) -> bool:
        """The server goes on applying a deleted policy for about a second."""
        try:
            probe = placed_pod("probe", "n", "GPU-n-0", 1)
            self.api.request("POST", "/api/v1/namespaces/default/pods", probe, dryRun="All")
        except ApiFailure as failure:
            return "ValidatingAdmissionPolicy" not in str(failure)
        return True

    def _wait_until_ready(self) -> None:
        for path in ("/readyz", "/api/v1/namespaces/default/services/kubernetes"):
            wait_until(lambda path=path: self.api.answers(path), "the API server")

    def _keys(self) -> set[bytes]:
        query = {"key": _encode(b"/registry/"), "range_end": _encode(b"/registry0"), "keys_only": True}
        return {base64.b64decode(each["key"]) for each in self._ask_etcd("range", query)["kvs"]}

    def _ask_etcd(self, verb: str, body: dict) -> dict:
        return self._etcd.post(f"/v3/kv/{verb}", json=body).raise_for_status().json()

    def _etcd_command(self) -> list[str]:
        peer = f"http://127.0.0.1:{free_port()}"
        return [
            tool("etcd"),
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        ]

    def _apiserver_command(self) -> list[str]:
        tokens, signing_key = self.folder / "tokens.csv", self.folder / "service-accounts.key"
        tokens.write_text(f"{self.token},admin,1,system:masters\n")
        subprocess.run(
            [tool("openssl"), "genrsa", "-out", signing_key, "2048"], check=True, capture_output=True
        )
        return [
            tool("kube-apiserver"),
            f"--etcd-servers={self._etcd_url}",
            f"--cert-dir={self.certificate.parent}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.url.rpartition(':')[2]}",
            "--endpoint-reconciler-type=none",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={signing_key}",
            f"--service-account-signing-key-file={signing_key}",
            f"--service-account-issuer={self.url}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--allow-privileged",
            *([DRA_GATES] if has_dra() else []),
        ]


def _encode(key: bytes) -> str:
    return base64.b64encode(key).decode()

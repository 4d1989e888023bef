"""The programs that a test starts around the API server. All end with the test."""

import base64
import re
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import httpx

from extender.server.tls.issuing import issue, new_authority
from tests.e2e.api import ApiFailure, trusting
from tests.e2e.control_plane import ControlPlane
from tests.e2e.fault_proxy import FaultProxy
from tests.e2e.processes import ROOT, TIMEOUT, Process, free_port, tool, wait_until

_FASTFIT = [sys.executable, "-m", "extender"]


class Fastfit(Process):
    """`fastfit serve`. `http` is a client for it. With TLS it also has `tls_url` and `cert_dir`."""

    def __init__(self, name: str, arguments: list, folder: Path, env: dict[str, str] | None = None) -> None:
        super().__init__(name, [*_FASTFIT, "serve", *arguments, "--listen", "127.0.0.1:0"], folder, env)

    def find_url(self) -> None:
        # A kubeconfig's own address, should the server print it, is https.
        found = wait_until(lambda: re.search(r"http://(127\.0\.0\.1:[1-9]\d*)\D", self.log), "fastfit's port")
        self.url = f"http://{found[1]}"
        self.command[-1] = found[1]
        self.http = httpx.Client(
            base_url=self.url,
            timeout=TIMEOUT,
            trust_env=False,
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    def client_config(self, path: str) -> dict:
        """For a webhook served at `path`."""
        authority = base64.b64encode((self.cert_dir / "ca.crt").read_bytes()).decode()
        return {"url": self.tls_url + path, "caBundle": authority}

    def https(self, token: str = "") -> httpx.Client:
        """A client for the TLS port, to use in a `with`."""
        return httpx.Client(
            base_url=self.tls_url,
            verify=trusting(self.cert_dir / "ca.crt"),
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=TIMEOUT,
            trust_env=False,
        )

    def ready(self) -> bool:
        try:
            return self.http.get("/readyz").status_code == 200
        except httpx.TransportError:
            return False

    def restart(self, wait: bool = True) -> None:
        """Kill it if it runs, then start it on the same port."""
        self.kill()
        self.start()
        if wait:
            wait_until(self.ready, "fastfit to be ready")


class Programs:
    """Each starter uses the administrator's kubeconfig unless it is given another."""

    def __init__(self, control_plane: ControlPlane, folder: Path) -> None:
        self._control_plane = control_plane
        self._folder = folder
        self._closers = []

    def fastfit(
        self,
        config: str = "",
        *,
        kubeconfig: Path | None = None,
        arguments=(),
        wait: bool = True,
        tls: bool = False,
        env: dict[str, str] | None = None,
    ) -> Fastfit:
        """`config` is the text of a settings file."""
        name = self._name("fastfit")
        arguments = ["--kubeconfig", kubeconfig or self._control_plane.kubeconfig, *arguments]
        if config:
            arguments += ["--config", self._write(name, config)]
        if tls:
            address = f"127.0.0.1:{free_port()}"
            arguments += ["--tls-listen", address, "--cert-dir", self.cert_dir]
        server = Fastfit(name, arguments, self._folder, env)
        if tls:
            server.tls_url, server.cert_dir = f"https://{address}", self.cert_dir
        self._closers.append(server.kill)
        server.find_url()
        self._closers.append(server.http.close)
        if wait:
            wait_until(server.ready, "fastfit to be ready")
        return server

    @cached_property
    def authority(self):
        return new_authority()

    @cached_property
    def cert_dir(self) -> Path:
        """Shared by all of this test's replicas."""
        folder = self._folder / "fastfit-certificates"
        folder.mkdir()
        issue(self.authority, ["fastfit.test", "127.0.0.1"]).write(folder)
        return folder

    def webhooks(self, server: Fastfit, kind: str, webhooks: list[dict]) -> None:
        """Register "Mutating" or "Validating" webhooks, and return once the API server calls them.

        Each has a `path` on `server`, which was started with `tls=True`, or its own `clientConfig`.
        """
        api, name = self._control_plane.api, self._name("webhooks")
        self._closers.append(lambda: None)
        # The API server loads a configuration whole, so when this entry acts, so do the others.
        canary = {
            "name": "canary.fastfit.dev",
            "path": "/no-such-webhook",
            "objectSelector": {"matchLabels": {"canary": name}},
            "rules": [
                {
                    "apiGroups": [""],
                    "apiVersions": ["v1"],
                    "resources": ["configmaps"],
                    "operations": ["CREATE"],
                }
            ],
        }
        complete = [
            {"admissionReviewVersions": ["v1"], "sideEffects": "None"}
            | ({"clientConfig": server.client_config(each["path"])} if "path" in each else {})
            | {key: value for key, value in each.items() if key != "path"}
            for each in (*webhooks, canary)
        ]
        api.create({"kind": f"{kind}WebhookConfiguration", "metadata": {"name": name}, "webhooks": complete})

        def refused() -> bool:
            probe = {"metadata": {"name": "canary", "labels": {"canary": name}}}
            try:
                api.request("POST", "/api/v1/namespaces/default/configmaps", probe, dryRun="All")
            except ApiFailure as failure:
                return "canary.fastfit.dev" in str(failure)
            return False

        wait_until(refused, "the API server to call the webhooks")

    def scheduler_config(self, url: str, *arguments: str) -> str:
        """What `fastfit scheduler-config` prints for an extender at `url`."""
        command = [
            *_FASTFIT,
            "scheduler-config",
            "--url",
            url,
            "--kubeconfig",
            self._control_plane.kubeconfig,
        ]
        done = subprocess.run(
            [*command, *arguments], capture_output=True, text=True, cwd=ROOT, timeout=TIMEOUT
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def scheduler(self, config: str, *flags: str) -> Process:
        """`config` is the text of a KubeSchedulerConfiguration. Returns once its caches are full."""
        assert "kubeconfig" in config, "without clientConnection.kubeconfig it would look for a cluster"
        name = self._name("kube-scheduler")
        command = [tool("kube-scheduler"), f"--config={self._write(name, config)}", "--secure-port=0"]
        process = self.run(name, [*command, "--leader-elect=false", "--vmodule=server=3", *flags])
        wait_until(lambda: "Handlers synced" in process.log, "kube-scheduler")
        return process

    def controller_manager(self, *controllers: str) -> Process:
        """Such as "deployment", "replicaset", "job", "resourcequota" or "garbagecollector"."""
        command = [
            tool("kube-controller-manager"),
            f"--kubeconfig={self._control_plane.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        ]
        process = self.run(self._name("kube-controller-manager"), command)
        wait_until(lambda: "Started controller" in process.log, "kube-controller-manager")
        return process

    def token_for(self, account: str, namespace: str = "default") -> str:
        return self._control_plane.token_for(account, namespace)

    def proxy(self) -> FaultProxy:
        """Its `kubeconfig` leads through it."""
        plane, port = self._control_plane, free_port()
        kubeconfig = plane.write_kubeconfig(
            self._folder / self._name("proxy"), url=f"https://127.0.0.1:{port}"
        )
        proxy = FaultProxy(port, plane.url, plane.certificate, plane.key, kubeconfig)
        self._closers.append(proxy.close)
        return proxy

    def run(self, name: str, command: list, env: dict[str, str] | None = None) -> Process:
        process = Process(name, command, self._folder, env)
        self._closers.append(process.kill)
        return process

    def close(self) -> None:
        while self._closers:
            self._closers.pop()()

    def _name(self, program: str) -> str:
        return f"{program}-{len(self._closers)}"

    def _write(self, name: str, text: str) -> Path:
        path = self._folder / f"{name}.yaml"
        path.write_text(text)
        return path

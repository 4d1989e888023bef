"""The programs that a test starts around the API server. All end with the test."""

import re
import subprocess
import sys
from pathlib import Path

import httpx

from tests.e2e.control_plane import ControlPlane
from tests.e2e.fault_proxy import FaultProxy
from tests.e2e.processes import ROOT, TIMEOUT, Process, free_port, tool, wait_until

_FASTFIT = [sys.executable, "-m", "extender"]


class Fastfit(Process):
    """`fastfit serve`. `http` is a client for it."""

    def __init__(self, name: str, arguments: list, folder: Path) -> None:
        super().__init__(name, [*_FASTFIT, "serve", *arguments, "--listen", "127.0.0.1:0"], folder)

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
        self, config: str = "", *, kubeconfig: Path | None = None, arguments=(), wait: bool = True
    ) -> Fastfit:
        """`config` is the text of a settings file."""
        name = self._name("fastfit")
        arguments = ["--kubeconfig", kubeconfig or self._control_plane.kubeconfig, *arguments]
        if config:
            arguments += ["--config", self._write(name, config)]
        server = Fastfit(name, arguments, self._folder)
        self._closers.append(server.kill)
        server.find_url()
        self._closers.append(server.http.close)
        if wait:
            wait_until(server.ready, "fastfit to be ready")
        return server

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

    def scheduler(self, config: str) -> Process:
        """`config` is the text of a KubeSchedulerConfiguration. Returns once its caches are full."""
        assert "kubeconfig" in config, "without clientConnection.kubeconfig it would look for a cluster"
        name = self._name("kube-scheduler")
        command = [tool("kube-scheduler"), f"--config={self._write(name, config)}", "--secure-port=0"]
        process = self.run(name, [*command, "--leader-elect=false", "--vmodule=server=3"])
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

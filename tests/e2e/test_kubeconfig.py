"""One kubeconfig makes fastfit and kubectl the same user, by the same route."""

import asyncio
import json
import select
import socket
import socketserver
import subprocess
import sys
import threading

import pytest

from extender.cluster.interface import ApiError
from extender.cluster.kinds import Kind
from extender.cluster.live import connect
from tests.e2e.processes import TIMEOUT, tool

REVIEW = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", namespaced=False)
PLUGIN = """#!{python}
import json, os
asked = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
print(json.dumps(asked), file=open(os.environ["LOG"], "a"))
print(json.dumps(dict(asked, status={{"token": os.environ["TOKEN"]}})))
"""


def by_kubectl(kubeconfig):
    command = [tool("kubectl"), "--kubeconfig", kubeconfig, "auth", "whoami", "-o", "json"]
    printed = subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=TIMEOUT)
    return json.loads(printed)["status"]["userInfo"]


def by_fastfit(kubeconfig):
    async def ask():
        cluster = await connect(kubeconfig)
        try:
            return await cluster.create(REVIEW, "", {"apiVersion": REVIEW.api_version, "kind": REVIEW.name})
        finally:
            await cluster.close()

    return json.loads(asyncio.run(ask()))["status"]["userInfo"]


@pytest.fixture
def write(control_plane, tmp_path, monkeypatch):
    for name in ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)

    def write(user=None, cluster=None):
        path = control_plane.write_kubeconfig(tmp_path / "config", user)
        config = json.loads(path.read_text())
        config["clusters"][0]["cluster"] |= cluster or {}
        path.write_text(json.dumps(config))
        return path

    return write


@pytest.fixture
def proxy(control_plane):
    """Tunnels to the API server whatever is asked for, if the password is u:secret."""
    api_port = int(control_plane.url.rpartition(":")[2])

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(self.rfile.readline, b"\r\n"))
            if b"Basic dTpzZWNyZXQ=" not in head:
                self.wfile.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
                return
            self.server.asked.append(head.split()[1].decode())
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(("127.0.0.1", api_port)) as api:
                other = {api: self.request, self.request: api}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.asked = True, []
        # A connection that is dropped abruptly is no fault here.
        server.handle_error = lambda *_: None
        server.api_port, server.url = api_port, f"http://u:secret@127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_impersonation(control_plane, write):
    extra = {"example.com/Scope %": ["a", "b"]}
    as_jane = {"as": "jané", "as-uid": "7", "as-groups": ["dev", "ops, night"], "as-user-extra": extra}
    path = write({"token": control_plane.token} | as_jane)
    seen = by_fastfit(path)
    assert (seen["username"], seen) == ("jané", by_kubectl(path))


def test_which_of_several_credentials_wins(control_plane, write, tmp_path):
    (tmp_path / "token").write_text(control_plane.token_for("filed") + "\n")
    never_run = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "./missing"}
    for more, name in (({"tokenFile": "token"}, "filed"), ({"exec": never_run}, "admin")):
        path = write({"token": control_plane.token} | more)
        seen = by_fastfit(path)
        assert seen["username"].endswith(name) and seen == by_kubectl(path)


@pytest.mark.parametrize("informed", [True, False])
def test_a_plugin_beside_the_file_is_told_the_same(control_plane, write, tmp_path, informed):
    script, log = tmp_path / "bin/plugin", tmp_path / "log"
    script.parent.mkdir()
    script.write_text(PLUGIN.format(python=sys.executable))
    script.chmod(0o755)
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "bin/plugin",
        "env": [{"name": "LOG", "value": str(log)}, {"name": "TOKEN", "value": control_plane.token}],
        "interactiveMode": "IfAvailable",
        "provideClusterInfo": informed,
    }
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x", "value": 1}}
    path = write({"exec": plugin}, {"tls-server-name": "kubernetes", "extensions": [extension]})
    assert by_fastfit(path) == by_kubectl(path)
    ours, theirs = map(json.loads, log.read_text().splitlines())
    assert ours == theirs and ("cluster" in ours["spec"]) == informed


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes 0.0.0.0 to loopback")
@pytest.mark.parametrize(
    ("host", "named", "no_proxy", "used"),
    [
        ("127.0.0.1", True, "*", True),
        ("127.0.0.1", False, "", False),
        ("0.0.0.0", False, "0.0.0.0:1", True),
        ("0.0.0.0", False, "a.test,0.0.0.0/8", False),
    ],
)
def test_proxies(write, proxy, monkeypatch, host, named, no_proxy, used):
    """0.0.0.0 reaches the same server, and does not count as loopback."""
    address = f"{host}:{proxy.api_port}"
    cluster = {"server": f"https://{address}", "tls-server-name": "kubernetes"}
    if named:
        cluster["proxy-url"] = proxy.url
    else:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    monkeypatch.setenv("no_proxy", no_proxy)
    for client in (by_kubectl, by_fastfit):
        proxy.asked.clear()
        assert client(write(cluster=cluster))["username"] == "admin"
        assert set(proxy.asked) == ({address} if used else set())


def test_a_refusing_proxy_is_named_without_its_password(write, proxy):
    with pytest.raises(ApiError, match=r"the proxy http://127.0.0.1:\d+: the proxy answered 407$"):
        by_fastfit(write(cluster={"proxy-url": proxy.url.replace("secret", "hunter2")}))

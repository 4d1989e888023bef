"""Loading credentials contacts no server, so none is started here."""

import asyncio
import json
import os
import ssl
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from extender.cluster import credentials
from extender.cluster.credentials import load_credentials
from extender.model.errors import InvalidInputError


def write_config(path: Path, user: dict | None, name: str = "c", server: str = "https://127.0.0.1:1") -> Path:
    config = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": server}}],
        "users": [{"name": name, "user": user}],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(config))
    return path


def plugin(script: str) -> dict:
    api_version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": api_version, "command": sys.executable, "args": ["-c", script]}}


def plugin_printing(path: Path) -> dict:
    return plugin(f"print(open({str(path)!r}).read())")


def issue(path: Path, token: str, seconds: int | None) -> None:
    status = {"token": token}
    if seconds:
        status["expirationTimestamp"] = time.strftime(
            "%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds)
        )
    reply = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}
    path.write_text(json.dumps(reply))


def load(path: Path | None = None, context: str | None = None):
    return asyncio.run(load_credentials(path, context))


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, time=time.time)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(credentials, "time", clock)
    return clock


def test_sources_are_tried_in_order(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(InvalidInputError, match=r"\.kube/config does not exist; .*--demo"):
        load()
    write_config(tmp_path / ".kube/config", {"token": "home"})
    assert load().authorization == "Bearer home"

    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setattr(credentials, "_tls_context", lambda found: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "2")
    with pytest.raises(InvalidInputError, match=r"service account .* token file does not exist"):
        load()
    (tmp_path / "token").write_text("pod\n")
    (tmp_path / "ca.crt").write_text("certificate")
    assert (load().authorization, load().server) == ("bearer pod", "https://127.0.0.1:2")

    monkeypatch.setenv("KUBECONFIG", str(write_config(tmp_path / "listed", {"token": "listed"})))
    assert load().authorization == "Bearer listed"
    assert load(write_config(tmp_path / "given", {"token": "given"})).authorization == "Bearer given"


def test_the_first_listed_file_chooses_the_context_as_for_kubectl(tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    files = [write_config(tmp_path / name, {"token": name}, name) for name in ("first", "second")]
    monkeypatch.setenv(
        "KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "gone", tmp_path / "empty", *files]))
    )
    assert (load().authorization, load(context="second").authorization) == ("Bearer first", "Bearer second")
    with pytest.raises(InvalidInputError, match="name third"):
        load(context="third")


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "no current-context"), ("just text", "not a kubeconfig"), ("a:\n\tb: 1", "line 2: .*tabs")],
)
def test_a_file_that_is_no_kubeconfig(tmp_path, text, message):
    (tmp_path / "config").write_text(text)
    with pytest.raises(InvalidInputError, match=message):
        load(tmp_path / "config")


@pytest.mark.parametrize(
    ("user", "message"),
    [
        ({"tokenFile": "gone"}, "No such file"),
        ({"token": "two\nlines"}, "more than one line"),
        ({"client-certificate-data": "AAAA", "client-key-data": "AAAA"}, "certificate or key cannot be read"),
        (plugin("raise SystemExit('please log in')"), "plugin failed: .*please log in"),
        (plugin("print('hello')"), "plugin failed"),
        (
            {"exec": plugin("")["exec"] | {"command": "./gone", "installHint": "Ask ops"}},
            "gone: No such.*Ask ops",
        ),
        ({"exec": plugin("")["exec"] | {"interactiveMode": "Always"}}, "interactiveMode: Always"),
        ({"auth-provider": {"name": "azure"}}, "`auth-provider` 'azure' is not supported"),
        ({"token": "t", "as-groups": ["a"]}, "need `as`"),
        ({"token": "t", "as": "two\nlines"}, "one line"),
        ({"token": "t", "username": "u"}, "keep one"),
    ],
)
def test_unusable_credentials_are_an_error_and_never_anonymous(tmp_path, user, message):
    with pytest.raises(InvalidInputError, match=message):
        load(write_config(tmp_path / "config", user))


@pytest.mark.parametrize(
    ("user", "authorization"),
    [({"username": "u"}, "Basic dTo="), ({"token": "t", "tokenFile": "gone"}, "Bearer t"), (None, "")],
)
def test_partial_credentials_count_as_for_kubectl(tmp_path, user, authorization):
    assert load(write_config(tmp_path / "config", user)).authorization == authorization


def test_a_context_whose_user_is_missing(tmp_path):
    path = write_config(tmp_path / "config", {"token": "t"})
    path.write_text(path.read_text().replace('"user": "c"', '"user": "typo"'))
    with pytest.raises(InvalidInputError, match="no user with the name typo"):
        load(path)


def test_a_server_without_a_scheme(tmp_path):
    with pytest.raises(InvalidInputError, match="must be a URL"):
        load(write_config(tmp_path / "config", {"token": "t"}, server="127.0.0.1:1"))


def test_an_error_never_quotes_the_token(tmp_path):
    path = write_config(tmp_path / "config", None)
    path.write_text(path.read_text().replace('"user": null', '"token": "hunter2"'))
    with pytest.raises(InvalidInputError, match="Expected key user") as caught:
        load(path)
    assert "hunter2" not in str(caught.value)


def test_a_token_file_is_reread_each_minute_and_outlives_a_failed_read(tmp_path, clock, caplog):
    token = tmp_path / "token"
    token.write_text("one\n")

    async def scenario():
        loaded = await load_credentials(write_config(tmp_path / "config", {"tokenFile": "token"}))
        tls = loaded.tls
        token.write_text("two\n")
        for clock.now, expected in ((59, "one"), (61, "two")):
            await loaded.keep_fresh()
            assert loaded.authorization == f"Bearer {expected}"
        token.unlink()
        for clock.now in (200, 300):
            await loaded.keep_fresh()
        assert (loaded.authorization, loaded.tls, len(caplog.records)) == ("Bearer two", tls, 1)

    asyncio.run(scenario())


@pytest.mark.parametrize(("lifetime", "near_expiry"), [(900, "two"), (None, "one")])
def test_a_plugin_runs_again_before_expiry_and_once_per_refusal(tmp_path, clock, lifetime, near_expiry):
    reply = tmp_path / "reply"
    issue(reply, "one", lifetime)

    async def scenario():
        loaded = await load_credentials(write_config(tmp_path / "config", plugin_printing(reply)))
        issue(reply, "two", lifetime)
        for clock.now, expected in ((600, "one"), (850, near_expiry)):
            await loaded.keep_fresh()
            assert loaded.authorization == f"Bearer {expected}"
        issue(reply, "three", lifetime)
        before = loaded.generation
        await asyncio.gather(*(loaded.reload(before) for _ in range(10)))
        assert (loaded.authorization, loaded.generation) == ("Bearer three", before + 1)

    asyncio.run(scenario())

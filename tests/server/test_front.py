"""The guard on the loopback port, and the limits."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.model.errors import InvalidInputError, TooLargeError
from extender.server import limits
from extender.server.listeners import open_loopback
from tests.e2e.builders import node, pod
from tests.manifests import runtime_with
from tests.server.support import Loopback

PLACE = json.dumps({"Pod": pod("p", 1024), "NodeNames": ["n"]})
OWN_PAGE = {"Origin": "http://127.0.0.1:8888", "Sec-Fetch-Site": "same-origin"}
FORM, JSON = {"Content-Type": "application/x-www-form-urlencoded"}, {"Content-Type": "application/json"}


@pytest.fixture
def server():
    return Loopback(runtime_with(node("n", [16384])))


@pytest.mark.parametrize(
    "headers",
    [{}, JSON, FORM, OWN_PAGE | JSON, {"Host": "localhost:9000"}, {"Host": "[::1]:8888"}, {"Host": "[::1]"}],
)
def test_plain_clients_and_our_own_page_are_served(server, headers):
    assert server.call("POST", "/place", content=PLACE, headers=headers).json()["NodeNames"] == ["n"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example:8888"},
        {"Host": "127.0.0.1.example"},
        {"Host": "rebound.example:8888", "Origin": "http://rebound.example:8888"} | JSON,
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:3000"} | JSON,
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Sec-Fetch-Site": "same-site"},
        OWN_PAGE | FORM,
        OWN_PAGE | {"Content-Type": "Text/Plain;charset=UTF-8"},
    ],
)
def test_other_pages_are_refused(server, headers):
    answer = server.call("POST", "/place", content=PLACE, headers=headers)
    assert (answer.status_code, answer.json()["reason"]) == (403, "Forbidden")
    assert not list(server.runtime.core.ledger.holds)


def test_a_link_from_another_site_may_be_followed_but_not_fetched_or_framed(server):
    def status(destination):
        headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}
        return server.call("GET", "/v1/nodes", headers=headers).status_code

    assert [status(each) for each in ("document", "empty", "iframe")] == [200, 403, 403]


@pytest.mark.parametrize("address", ["0.0.0.0:0", ":0", "[::]:0"])
def test_the_plain_port_is_never_opened_beyond_loopback(address):
    with pytest.raises(InvalidInputError, match="--tls-listen"):
        open_loopback(address)


@pytest.mark.parametrize(("path", "mib"), [("/filter", 256), ("/v1/pods/admit", 16), ("/webhooks/pods", 8)])
def test_a_body_that_is_declared_too_large_is_never_read(server, path, mib):
    async def unread():
        raise AssertionError("the body was read")
        yield b""

    answer = server.call("POST", path, content=unread(), headers={"Content-Length": str((mib << 20) + 1)})
    assert (answer.status_code, answer.json()["message"]) == (413, f"the request is larger than {mib} MiB")


@pytest.mark.parametrize("path", ["/filter", "/v1/pods/admit"])
def test_an_endless_body_is_cut_off_at_the_limit(server, path):
    sent, mebibyte = [], bytes(limits.MIB)

    async def endless():
        while True:
            sent.append(1)
            yield mebibyte

    assert server.call("POST", path, content=endless()).status_code == 413
    assert len(sent) == (257 if path == "/filter" else 17)


@pytest.mark.parametrize(
    ("body", "words"), [(b"[" * 100_000, "nested"), (b"[" + b"{}," * 600_000 + b"0]", "values")], ids=len
)
def test_depth_and_count_are_refused_before_decoding(server, body, words):
    answer = server.call("POST", "/v1/pods/explain", content=body)
    assert answer.status_code == 413 and words in answer.json()["message"]


@given(st.text('[]{}",\\a', max_size=300), st.integers(limits.MAX_DEPTH - 2, limits.MAX_DEPTH + 2))
def test_brackets_in_strings_are_not_nesting(text, depth):
    value = text
    for level in range(depth):
        value = [text[:9], value] if level % 2 else {text[:9]: value}
    try:
        limits.check_shape(json.dumps(value).encode())
    except TooLargeError:
        assert depth > limits.MAX_DEPTH
    else:
        assert depth <= limits.MAX_DEPTH


def test_five_thousand_whole_nodes_pass(server):
    images = [{"names": [f"example/image-{i}@sha256:{'f' * 64}"] * 3, "sizeBytes": 1} for i in range(50)]
    whole = node("NAME", [16384] * 8)
    whole["status"]["images"] = images
    items = ",".join(json.dumps(whole).replace("NAME", f"n{index}") for index in range(5000))
    body = f'{{"Pod": {json.dumps(pod("p", 1024))}, "Nodes": {{"items": [{items}]}}}}'
    assert len(body) > 64 * limits.MIB
    assert server.call("POST", "/filter", content=body).text.count('"kind": "Node"') == 5000


def test_a_bind_that_outlasts_the_drain_tells_kube_scheduler_why(server):
    async def shut_down(_):
        server.runtime.leadership.draining = True
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    server.call("POST", "/place", content=PLACE)
    server.runtime.core.binder.permits.append(shut_down)
    answer = server.call("POST", "/bind", json={"PodName": "p", "Node": "n"})
    assert answer.json() == {"Error": "fastfit is shutting down"}
    assert len(server.runtime.core.ledger.holds) == 0


def test_a_replica_that_drains_tells_kube_scheduler_why(server):
    server.runtime.leadership.draining = True
    assert server.call("POST", "/place", content=PLACE).json() == {"Error": "fastfit is shutting down"}
    assert [server.call("GET", path).status_code for path in ("/healthz", "/readyz")] == [200, 503]

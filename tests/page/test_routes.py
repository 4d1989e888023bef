"""What the page says, and to whom. In memory."""

import asyncio
import html
import json
import re

import httpx
import pytest

from extender.server.access import Tenant
from extender.server.app import make_app
from extender.server.page import cache
from extender.server.reviews import User
from tests.cli.support import fastfit, write
from tests.e2e.builders import card, namespace, node, placed_pod, pod
from tests.manifests import Clock
from tests.page.support import deployment
from tests.pools.support import CPU, World, claim, pool


class ReadsOnly:
    """Stands for the API server's answers about a tenant."""

    def __init__(self, namespace):
        self._namespace = namespace

    async def allows(self, user, right, namespace=""):
        return namespace == self._namespace

    async def where(self, user, right, namespaces):
        return {self._namespace} & namespaces


def call(world, path="/", body=None, tenant=""):
    app = make_app(world.runtime)
    caller = Tenant(User("tenant"), ReadsOnly(tenant)) if tenant else None

    async def as_caller(scope, receive, send):
        await app(scope | {"state": {"caller": caller}}, receive, send)

    async def send():
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(as_caller), base_url="http://test"
        ) as client:
            return await (client.get(path) if body is None else client.post(path, json=body))

    return asyncio.run(send())


def words(reply):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


@pytest.fixture
def shared():
    return World(
        *(namespace(name, {"pool": "p"}) for name in ("mine", "rival")),
        node("n1", [10000]),
        placed_pod("own", "n1", "GPU-n1-0", 2000, namespace="mine"),
        placed_pod("secret-running", "n1", "GPU-n1-0", 7000, namespace="rival"),
        pod("wish", 5000, namespace="mine"),
        pod("secret-waiting", 5000, namespace="rival"),
        pool({CPU: 4}, orderedQueue=True),
        claim("rival/secret-held", {CPU: 3}, at=1),
        claim("rival/secret-queued", {CPU: 3}, at=2),
        claim("mine/small", {CPU: 1}, at=3),
    )


def test_a_tenant_sees_how_full_things_are_and_no_name_from_another_namespace(shared):
    everything, seen = call(shared), call(shared, tenant="mine")
    for name in ("running", "waiting", "held", "queued"):
        assert f"rival/secret-{name}" in everything.text
    assert not re.search("rival|secret", seen.text)
    for part in ("mine/own", "mine/wish", "mine/small", "1000 MiB free", "a pod in another namespace"):
        assert part in words(seen)
    assert "Nothing matches" in call(shared, "/?q=secret", tenant="mine").text
    assert "Nothing matches" not in call(shared, "/?q=secret").text


def test_a_slow_answer_is_kept_a_while_and_only_for_those_who_see_the_same(monkeypatch):
    clock, answers = Clock(), cache.AnswerCache()
    monkeypatch.setattr(cache, "monotonic", clock)

    def get(*visible):
        async def work_out(sees):
            clock.now += 1
            return sees("a"), clock.now

        return asyncio.run(answers.get("key", visible.__contains__, work_out))

    first = get("a")
    assert get("a", "b") == first
    assert not (hidden := get("b"))[0]
    assert answers.age() == 1
    clock.now += 20
    assert answers.age() == 0
    assert get("b") != hidden


def test_the_box_answers_a_tenant_only_about_its_namespace_and_writes_nothing(shared):
    def ask(where, mib):
        return call(shared, "/page/ask", {"manifest": json.dumps(pod("p", mib, namespace=where))}, "mine")

    assert "It fits" in ask("mine", 500).text
    assert "It does not fit" in (refused := ask("mine", 5000).text)
    assert not re.search("rival|secret", refused)
    assert ask("rival", 500).status_code == 403
    assert (shared.connection.writes, len(shared.runtime.core.ledger.holds)) == ([], 0)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"manifest": "# nothing"}, 422, "holds no objects"),
        ({"manifest": "kind: ConfigMap"}, 422, "nothing here makes a pod"),
        ({"manifest": "kind: Pod\nmetadata: 5"}, 422, "metadata"),
        ({"manifest": deployment(1, "lots")}, 422, "lots"),
        ({"manifest": deployment(1, 1).replace("4Gi", "512m")}, 422, "did you mean 512Mi?"),
        ({"manifest": deployment(1, 1), "namespace": "Not A Name"}, 422, "namespace"),
        ({"manifest": deployment(1, 1), "reserve": True}, 422, "reserve"),
        ({"manifest": "#" * (2**20 + 1)}, 413, "1 MiB"),
    ],
)
def test_the_box_names_what_is_wrong(shared, body, status, message):
    reply = call(shared, "/page/ask", body)
    assert reply.status_code == status
    assert message in reply.json()["message"]


def test_replicas_share_a_row_and_long_lists_are_paged():
    world = World(
        namespace("a", {"pool": "p"}),
        node("n1", [1000]),
        *(pod(f"replica-{number:02}", 2000, priority=5) for number in range(40)),
        *(pod(f"single-{number}", 3000 + number) for number in range(9)),
        pool({CPU: 20}),
        *(claim(f"a/c{number:02}", {CPU: 1}, at=number) for number in range(22)),
    )
    first, last = call(world), call(world, "/?waiting=2&pool.p=3")
    assert "default/replica-00 and 39 more like it" in words(first)
    assert re.findall(r"<h3>default/single-(\d)", last.text) == ["7", "8"]
    assert re.findall(r'"row">a/c(\d+)', first.text)[:3] == ["20", "21", "00"]
    assert re.findall(r'"row">a/c(\d+)', last.text) == ["18", "19"]


@pytest.mark.parametrize("number", ["0", "-1", "x", "²", "9" * 5000])
def test_a_page_that_does_not_exist_is_the_nearest_one(shared, number):
    assert "<h3>n1" in call(shared, f"/?nodes={number}").text


def test_odd_objects_are_shown_for_what_they_are():
    world = World(
        node("broken", annotations={"hami.io/node-nvidia-register": "[{"}),
        node("counted", allocatable={"amd.com/gpu": "1000"}, cpu="0", unschedulable=True),
        node("sick", [card("GPU-sick", 1000, health=False)]),
        placed_pod("greedy", "sick", "GPU-sick", 1500),
        pod("empty", containers=[]),
        pool({CPU: "-1"}),
    )
    said = words(call(world))
    for part in ("node-nvidia-register", "cordoned", "968 more cards", "unhealthy", "500 MiB over"):
        assert part in said
    assert "has no containers" in said
    assert "spec.quota.hard" in said


def test_a_node_that_takes_no_pods_does_not_look_free():
    world = World(
        node("lost", [1000], taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]),
        node("special", [2000], taints=[{"key": "team", "value": "ml", "effect": "NoSchedule"}]),
    )
    said = words(call(world))
    assert "MiB free" not in said
    for part in (
        "lost unreachable",
        "tolerate team=ml:NoSchedule",
        "1 idle, 1 out of service",
        "the taint team",
    ):
        assert part in said
    assert re.findall(r"<h3>(\w+)", call(world, "/?q=unreachable").text) == ["lost"]


def test_claims_that_no_pool_serves_are_shown_to_those_who_may_see_them():
    def stray(name, pool_name):
        made = claim(name, {CPU: 1})
        return made | {"spec": made["spec"] | {"pool": pool_name}}

    world = World(
        stray("mine/typo", "gone"), stray("rival/secret", ""), stray("mine/stuck", "p"), pool({CPU: "-1"})
    )
    said = words(call(world))
    assert "mine/typo failed there is no pool gone" in said
    assert "rival/secret failed no pool selects namespace rival" in said
    assert "mine/stuck failed pool p cannot be read" in said
    assert "secret" not in call(world, tenant="mine").text


def test_holders_are_under_their_card_and_a_search_hit_is_not_folded_away():
    pods = [placed_pod(f"p{number}", "n", "GPU-n-1", 100) for number in range(6)]
    world = World(node("n", [1000, 1000]), placed_pod("alone", "n", "GPU-n-0", 100), *pods)
    assert re.search("GPU-n-0.*alone.*GPU-n-1.*p0.*3 more.*p5", words(call(world)))
    assert re.search("<mark>default/p5</mark>.*<details", call(world, "/?q=p5").text, re.DOTALL)


def test_it_says_when_fastfit_has_lost_the_cluster(shared):
    assert "lost touch" not in call(shared).text
    shared.runtime.core.informers[0][1].problem = "cannot watch nodes"
    assert "may be out of date: cannot watch nodes" in words(call(shared))


def test_the_box_names_no_field_that_it_lacks_and_its_advice_works(shared):
    odd = {"apiVersion": "example.com/v1", "kind": "Odd", "metadata": {"name": "o"}, "spec": pod("x")["spec"]}
    said = call(shared, "/page/ask", {"manifest": json.dumps([pod("p"), odd])}).json()["message"]
    assert said.startswith("object 2 (Odd/o)")
    assert said.endswith("delete that object from the box to ask about the rest")
    assert "`" not in said
    assert "It fits" in call(shared, "/page/ask", {"manifest": json.dumps([pod("p")])}).text
    assert "pasted" not in words(call(shared, "/page/ask", {"manifest": deployment(1, 99999)}))


def test_an_empty_cluster_and_one_that_is_not_read_yet():
    world = World()
    reply = call(world)
    assert "The cluster has no nodes" in reply.text
    assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert "unsafe" not in reply.headers["Content-Security-Policy"]
    world.runtime.core.gate.ready_when.append(lambda: "still listing pods")
    reply = call(world)
    assert (reply.status_code, "still listing pods" in reply.text) == (503, True)


def test_the_page_rounds_as_top_does(tmp_path):
    objects = node("n1", [10000]), placed_pod("p", "n1", "GPU-n1-0", 5660)
    assert "57% of 10000" in words(call(World(*objects)))
    assert "in use (57%)" in fastfit("top", "--snapshot", write(tmp_path / "cluster.yaml", *objects)).out

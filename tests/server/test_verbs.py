import asyncio
import json
from pathlib import Path

import httpx
import pytest

from extender.server.app import make_app
from tests.manifests import container, node, pod, runtime_with

RECORDED = (Path(__file__).parent.parent / "data" / "kube-scheduler-requests.jsonl").read_text().splitlines()
ZONE_A = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
PREFERS_A = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"preference": ZONE_A}]}}
BINPACK = {"nodePolicy": "binpack"}


class Server:
    def __init__(self, *objects, **settings):
        self.runtime = runtime_with(*objects, **settings)
        self._app = make_app(self.runtime)

    def call(self, method, path, **more):
        async def send():
            transport = httpx.ASGITransport(self._app)
            async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:8888") as client:
                return await client.request(method, path, **more)

        return asyncio.run(send())

    def post(self, verb, **body):
        answer = self.call("POST", f"/{verb}", json=body)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def scores(self, manifest, names):
        return {
            each["Host"]: each["Score"] for each in self.post("prioritize", Pod=manifest, NodeNames=names)
        }

    def nodes(self):
        return self.call("GET", "/v1/nodes").json()["nodes"]


def test_requests_recorded_from_kube_scheduler():
    filtering, scoring, binding, preempting = (json.loads(line)["body"] for line in RECORDED)
    names = filtering["NodeNames"]
    server = Server(*(node(name, [8000]) for name in names))
    assert server.post("filter", **filtering)["NodeNames"] == names
    assert {each["Score"] for each in server.post("prioritize", **scoring)} == {10}
    assert server.post("bind", **binding) == {"Error": ""}
    assert {each["name"]: each["cards"][0]["pods"] for each in server.nodes()}["n1"] == ["default/a"]
    assert (
        server.post("preempt", **preempting)["NodeNameToMetaVictims"] == preempting["NodeNameToMetaVictims"]
    )


@pytest.mark.parametrize(("count", "listed"), [(100, 100), (101, 10)])
def test_a_large_offer_gets_no_scores_of_zero(count, listed):
    nodes = [node(f"n{n}", [1000], allocatable={"cpu": str(n + 1)}) for n in range(count)]
    server = Server(*nodes, gpu={"nodePolicy": "bestfit"})
    scores = server.scores(pod("p", container(500)), [f"n{n}" for n in range(count)])
    assert len(scores) == listed
    assert {name: score for name, score in scores.items() if score} == {f"n{n}": 10 - n for n in range(10)}


def test_only_what_preemption_may_cure_is_resolvable():
    busy = [pod("cpu", container(cpu="15"), on="busy"), pod("gpu", container(900), on="full")]
    server = Server(
        node("busy", [1000]), node("full", [1000]), node("tiny", [1000], allocatable={"cpu": "1"}), *busy
    )
    answer = server.post(
        "filter", Pod=pod("p", container(500, cpu="2")), NodeNames=["busy", "full", "tiny", "x"]
    )
    assert (answer["NodeNames"], answer["FailedNodes"]) == ([], {"busy": "Insufficient cpu"})
    assert answer["FailedAndUnresolvableNodes"] == {
        "full": "CardInsufficientMemory: too little free GPU memory",
        "tiny": "Insufficient cpu",
        "x": "node(s) unknown to fastfit",
    }


@pytest.mark.parametrize("verb", ["filter", "place"])
def test_whole_nodes_come_back_whole_and_strangers_are_judged_empty(verb):
    orphan = pod("orphan", container(900), on="new")
    server = Server(node("known", [1000]), pod("old", container(900), on="known"), orphan)
    before, stranger = server.nodes(), node("new", [1000]) | {"unheardOf": [1]}
    offered = {"items": [node("known", [1000]), stranger, node("small", [100])]}
    answer = server.post(verb, Pod=pod("p", container(500)), Nodes=offered, NodeNames=None)
    assert (answer["Nodes"], answer["NodeNames"]) == ({"items": [stranger]}, None)
    assert server.nodes() == before
    assert len(server.runtime.core.ledger.holds) == 0


@pytest.mark.parametrize(
    ("manifest", "taints", "answered"),
    [
        (pod("p", container(1)), [], ["a"]),
        (pod("p", container(cpu="1")), [], ["a", "b"]),
        (pod("p", container(1), affinity=PREFERS_A), [], ["a", "b"]),
        (
            pod("p", container(1), topologySpreadConstraints=[{"whenUnsatisfiable": "ScheduleAnyway"}]),
            [],
            ["a", "b"],
        ),
        (pod("p", container(1)), [{"key": "k", "effect": "PreferNoSchedule"}], ["a", "b"]),
        (
            pod("p", container(1), tolerations=[{"key": "k"}]),
            [{"key": "k", "effect": "PreferNoSchedule"}],
            ["a"],
        ),
    ],
)
def test_place_answers_with_one_node_unless_kube_scheduler_has_a_say(manifest, taints, answered):
    server = Server(node("a", [1000], taints=taints), node("b", [1000]))
    answer = server.post("place", Pod=manifest, NodeNames=["a", "b", "x"])
    assert (answer["NodeNames"], answer["FailedAndUnresolvableNodes"]) == (answered, {})
    assert [each["requested"]["pods"] for each in server.nodes()] == ["1", "0"]


def test_place_names_a_few_nodes_for_each_reason_on_a_large_cluster():
    names = [f"n{number}" for number in range(150)]
    server = Server(*(node(name, [1000] * (number % 2)) for number, name in enumerate(names)))
    asked = {"Pod": pod("p", container(2000)), "NodeNames": names}
    assert len(server.post("place", **asked)["FailedAndUnresolvableNodes"]) == 10
    assert len(server.post("filter", **asked)["FailedAndUnresolvableNodes"]) == 150


def test_scores_are_ranks_within_what_the_pod_prefers():
    loads = {"a1": 900, "a2": 900, "a3": 100, "b1": 50, "b2": 10}
    cluster = [node(name, [1000], {"zone": name[0]}) for name in loads]
    server = Server(
        *cluster, *(pod(name, container(mib), on=name) for name, mib in loads.items()), gpu=BINPACK
    )
    assert list(server.scores(pod("p", container(1)), list(loads)).values()) == [10, 10, 9, 8, 7]
    assert list(server.scores(pod("p", container(1), affinity=PREFERS_A), list(loads)).values()) == [
        10,
        10,
        9,
        10,
        9,
    ]


def test_a_pod_without_gpus_is_scored_only_by_the_gpu_that_it_strands():
    cluster = [node("free", [1000]), node("used", [1000]), node("plain"), node("busy-plain")]
    server = Server(
        *cluster, pod("a", container(1000), on="used"), pod("b", container(cpu="2"), on="busy-plain")
    )
    scores = server.scores(pod("p", container(cpu="12")), ["free", "used", "plain", "busy-plain"])
    assert scores == {"free": 9, "used": 10, "plain": 10, "busy-plain": 10}


@pytest.mark.parametrize("whole", [False, True])
def test_preempt_drops_the_nodes_where_killing_would_not_help(whole):
    victims = {"a": pod("gpu", container(900), on="a"), "b": pod("cpu", container(cpu="16"), on="b")}
    server = Server(
        node("a", [1000]), node("b", [1000]), *victims.values(), pod("stays", container(900), on="b")
    )
    listed = {
        name: {"Pods": [each if whole else {"UID": each["metadata"]["uid"]}], "NumPDBViolations": 1}
        for name, each in victims.items()
    }
    form = "NodeNameToVictims" if whole else "NodeNameToMetaVictims"
    answer = server.post("preempt", Pod=pod("p", container(500, cpu="1")), **{form: listed})
    assert answer == {"NodeNameToMetaVictims": {"a": {"Pods": [{"UID": "uid-gpu"}], "NumPDBViolations": 1}}}


@pytest.mark.parametrize("verb", ["filter", "place", "prioritize"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"NodeNames": ["n"]}, "no Pod"),
        ({"Pod": {}, "NodeNames": ["n"]}, "no containers"),
        ({"Pod": 7, "NodeNames": ["n"]}, "Expected `object`"),
        ({"Pod": pod("p")}, "neither NodeNames nor Nodes"),
        ({"Pod": pod("p"), "NodeNames": [1]}, "NodeNames: Expected `str`"),
        ({"Pod": pod("p", container(cpu="lots")), "NodeNames": ["n"]}, "cpu: 'lots' is not a quantity"),
        ({"Pod": pod("p", container("16Gi")), "NodeNames": ["n"]}, "its unit is MiB"),
        ({"Pod": pod("p", {"ports": [{"hostPort": 10**30}]}), "NodeNames": ["n"]}, "pod default/p"),
        ({"Pod": pod("p"), "Nodes": {"items": [node("m"), node("x", allocatable={"cpu": "?"})]}}, "node x"),
    ],
)
def test_bad_requests_name_the_cause_and_change_nothing(verb, body, cause):
    server = Server(node("n", [1000]))
    before = server.nodes()
    answer = server.call("POST", f"/{verb}", json=body)
    assert answer.status_code == (400 if verb == "prioritize" else 200)
    assert cause in answer.json()["Error"]
    assert not answer.json().get("NodeNames")
    assert server.nodes() == before


@pytest.mark.parametrize("path", ["/filter", "/place", "/prioritize", "/bind", "/preempt", "/v1/pods/admit"])
@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"Pod":"\xff', b'{"Pod":' + b"[" * 100_000])
def test_malformed_json_is_refused(path, body):
    answer = Server().call("POST", path, content=body, headers={"Content-Type": "application/json"})
    assert answer.status_code in ((413, 422) if path.startswith("/v1") else (400, 413))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"Node": "x"}, "unknown to fastfit"),
        ({"PodUID": "other"}, "was not found"),
        ({"PodName": ""}, "no PodName"),
    ],
)
def test_a_bind_that_cannot_be_done_is_no_success(changes, cause):
    server = Server(node("n", [1000]), pod("p", container(1)))
    asked = {"PodName": "p", "PodNamespace": "default", "PodUID": "uid-p", "Node": "n"}
    assert cause in server.post("bind", **asked | changes)["Error"]
    assert server.nodes()[0]["requested"]["pods"] == "0"
    assert server.post("bind", **asked) == {"Error": ""}


def test_nothing_is_placed_until_the_ledger_is_whole():
    server = Server(node("n"), pod("p"))
    server.runtime.core.gate.ready_when.append(lambda: "still listing")
    assert [server.call("GET", path).status_code for path in ("/healthz", "/readyz", "/v1/nodes")] == [
        200,
        503,
        503,
    ]
    assert server.post("place", Pod=pod("p"), NodeNames=["n"])["Error"] == "still listing"
    assert server.post("bind", PodName="p", Node="n")["Error"] == "still listing"


def test_the_kubelets_verdict():
    server = Server(node("n"))
    answer = server.post("v1/pods/admit", pod=pod("p", container(cpu="17")), node="n")
    assert (answer["admit"], answer["reason"]) == (False, "OutOfcpu")
    refused = server.call("POST", "/v1/pods/admit", json={"node": "n"}).json()
    assert (refused["code"], refused["reason"], "`pod`" in refused["message"]) == (
        422,
        "InvalidRequest",
        True,
    )

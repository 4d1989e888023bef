import pytest

from extender.reports.kubelet import Admission, admit
from tests.manifests import container, node, pod, record, runtime_with

PORT = {"ports": [{"hostPort": 80}]}
CRITICAL = {"priorityClassName": "system-node-critical"}


def verdict(new, *running, **node_fields):
    ledger = runtime_with(node("n", [1000], **node_fields), *running).core.ledger
    return admit(ledger, record(ledger, new), "n")


def asking(name, cpu, guaranteed=False, **more):
    amounts = {"cpu": cpu, "memory": "1Gi"}
    return pod(
        name, {"resources": {"requests": amounts, "limits": amounts if guaranteed else {}}}, on="n", **more
    )


def test_failures_come_in_the_kubelets_order():
    faults = {"nodeSelector": {"a": "b"}, "on": "other"}
    holder, taints = pod("old", container(cpu="10") | PORT, on="n"), [{"key": "k", "effect": "NoExecute"}]
    pods = [
        pod("p", container(2000, cpu="7") | PORT, **faults),
        pod("p", container(2000) | PORT, **faults),
        pod("p", container(2000) | PORT, on="other"),
        pod("p", container(2000) | PORT),
        pod("p", container(2000)),
        pod("p", container(2000), tolerations=[{"operator": "Exists"}]),
    ]
    assert [(each.reason, each.message) for each in (verdict(p, holder, taints=taints) for p in pods)] == [
        ("OutOfcpu", "Node didn't have enough resource: cpu, requested: 7000, used: 10000, capacity: 16000"),
        ("NodeAffinity", "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector"),
        ("NodeName", "Predicate NodeName failed: node(s) didn't match the requested node name"),
        (
            "NodePorts",
            "Predicate NodePorts failed: node(s) didn't have free ports for the requested pod ports",
        ),
        (
            "TaintToleration",
            "Predicate TaintToleration failed: node(s) had taints that the pod didn't tolerate",
        ),
        (
            "UnexpectedAdmissionError",
            "Allocate failed due to CardTooSmall: GPU memory of a card is less than asked, "
            "which is unexpected",
        ),
    ]


def test_pod_count_comes_first():
    refused = verdict(pod("p", container(cpu="99")), pod("old", on="n"), allocatable={"pods": "1"})
    assert refused.message == "Node didn't have enough resource: pods, requested: 1, used: 1, capacity: 1"


@pytest.mark.parametrize(
    ("new", "fields"),
    [
        (pod("p"), {"unschedulable": True, "taints": [{"key": "k", "effect": "NoSchedule"}]}),
        (pod("p", container(**{"example.com/x": 1, "amd.com/gpu": 1})), {}),
        (
            pod("p", annotations={"kubernetes.io/config.source": "file"}),
            {"taints": [{"effect": "NoExecute"}]},
        ),
    ],
)
def test_what_the_kubelet_leaves_to_the_scheduler(new, fields):
    assert verdict(new, **fields) == Admission(True)


def test_advertised_extended_resources_and_missing_hugepages_are_enforced():
    wanted = pod("p", container(**{"example.com/x": 1}))
    assert verdict(wanted, allocatable={"example.com/x": "0"}).reason == "OutOfexample.com/x"
    assert verdict(pod("p", container(**{"hugepages-2Mi": "2Mi"}))).reason == "OutOfhugepages-2Mi"


def test_a_pod_does_not_compete_with_itself():
    assert verdict(asking("p", "16"), asking("p", "16")).admit


def test_an_unknown_node():
    ledger = runtime_with().core.ledger
    assert admit(ledger, record(ledger, pod("p")), "n").reason == "InvalidNodeInfo"


@pytest.mark.parametrize(
    ("cpu", "evicted"),
    [("2", ["small"]), ("5", ["large"]), ("8", ["large", "small"]), ("10", ["small", "fine"])],
)
def test_a_critical_pod_evicts_the_least_of_the_lowest_class(cpu, evicted):
    running = [pod("idle", on="n"), asking("small", "3"), asking("large", "5"), asking("fine", "8", True)]
    assert verdict(asking("p", cpu, **CRITICAL), *running) == Admission(
        True, evictions=tuple(f"default/{name}" for name in evicted)
    )


def test_a_critical_pod_evicts_nothing_in_vain():
    peer = asking("peer", "16", **CRITICAL)
    assert verdict(asking("p", "1", **CRITICAL), peer).message.endswith("[(res: cpu, q: 1000), ]")
    refused = verdict(asking("p", "1", nodeSelector={"a": "b"}, **CRITICAL), asking("old", "16"))
    assert (refused.reason, refused.evictions) == ("NodeAffinity", ())


def test_an_unadvertised_kind_of_card_is_skipped_beside_an_advertised_one():
    assert verdict(pod("p", container(1000, **{"amd.com/gpu": 1}))) == Admission(True)
    assert "CardTooSmall" in verdict(pod("p", container(1001, **{"amd.com/gpu": 1}))).message


def test_victims_in_unreadable_namespaces_are_counted_and_not_named():
    ledger = runtime_with(node("n"), asking("own", "8"), asking("secret", "8", namespace="other")).core.ledger
    critical = record(ledger, asking("p", "16", **CRITICAL))
    assert admit(ledger, critical, "n", lambda namespace: namespace == "default") == Admission(
        True, evictions=("default/own",), other_evictions=1
    )

import pytest

from extender import Fastfit, InvalidInputError
from extender.model import quantity
from extender.model.decoding import convert, decode
from extender.model.objects import Pod
from extender.model.requests import effective_request
from tests.manifests import container, node, pod


def request_of(manifest):
    return effective_request(convert(manifest, Pod, "pod"))


def test_the_api_servers_spelling_means_the_same():
    assert quantity.spell(quantity.parse(16000)) == "16k"
    assert quantity.parse("16k") == quantity.parse(" 16000 ") == quantity.parse(16000.0)


@pytest.mark.parametrize(
    ("text", "units"), [("1e999999999", quantity.INT64_MAX), ("1e-999999999", 1), ("0e99", 0)]
)
def test_wild_exponents_are_bounded(text, units):
    assert quantity.to_units(quantity.parse(text)) == units


@pytest.mark.parametrize(
    ("text", "message"),
    [("4GB", "did you mean 4Gi"), ("-1", "is negative"), ("9" * 5000, "is not a quantity")],
)
def test_a_bad_amount_names_its_place(text, message):
    with pytest.raises(InvalidInputError, match=f"container 'c0' limit memory: .*{message}"):
        request_of(pod("p", container(memory=text)))


def test_a_pod_level_limit_stands_in_only_where_containers_ask_nothing():
    manifest = pod("p", container(cpu="1"), resources={"limits": {"cpu": "4", "memory": "1Gi"}})
    assert request_of(manifest) == {"cpu": 1000, "memory": 1 << 30}


def test_an_unbound_pod_counts_its_spec_alone():
    status = {"containerStatuses": [{"name": "c0", "resources": {"requests": {"cpu": "3"}}}]}
    assert request_of(pod("p", container(cpu="1"), status=status)) == {"cpu": 1000}
    assert request_of(pod("p", container(cpu="1"), status=status, on="n")) == {"cpu": 3000}


def test_nulls_and_bare_scalars_are_read_as_meant():
    read = decode(
        b'{"metadata":{"labels":{"a":1,"b":true}},"spec":{"tolerations":null},"status":null}', Pod, "pod"
    )
    assert (read.metadata.labels, read.spec.tolerations) == ({"a": "1", "b": "true"}, ())


def resized(cpu, applied, admitted, reason="", **spec):
    status = {"resources": {"requests": {"cpu": applied}}, "allocatedResources": {"cpu": admitted}}
    status["conditions"] = [{"type": "PodResizePending", "reason": reason}] if reason else []
    return pod("p", container(cpu="1"), status=status, resources={"requests": {"cpu": cpu}}, **spec)


@pytest.mark.parametrize(
    ("manifest", "cores"),
    [
        (resized("2", "8", "2", on="n"), 8),
        (resized("2", "2", "6", on="n"), 6),
        (resized("8", "2", "2", "Deferred", on="n"), 8),
        (resized("99", "2", "3", "Infeasible", on="n"), 3),
        (resized("2", "3", "3", on="n", overhead={"cpu": "1"}), 3),
        (resized("2", "8", "8"), 2),
    ],
)
def test_a_pod_level_resize_counts_the_larger_size(manifest, cores):
    assert request_of(manifest) == {"cpu": cores * 1000}


def test_the_pods_status_stands_for_those_of_its_containers():
    status = {"resources": {"requests": {"cpu": "3"}}, "allocatedResources": {"cpu": "2", "memory": "1Gi"}}
    manifest = pod("p", container(cpu="1", gpu=1), status=status, on="n")
    assert request_of(manifest) == {"cpu": 3000, "memory": 1 << 30, "nvidia.com/gpu": 1}


def test_a_node_has_room_only_once_a_pod_has_shrunk():
    fit, new = Fastfit.load([node("n"), resized("2", "15", "2", on="n")]), pod("new", container(cpu="4"))
    assert fit.filter(new).failed == {"n": "Insufficient cpu"}
    fit.apply(resized("2", "2", "2", on="n"))
    assert fit.filter(new).nodes == ["n"]

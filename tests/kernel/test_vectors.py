"""Inputs and results that were checked against upstream Kubernetes."""

import json
from pathlib import Path

import pytest

from extender import Fastfit, InvalidInputError
from extender.model import quantity
from extender.model.decoding import convert
from extender.model.objects import Pod
from extender.model.requests import effective_request
from tests.manifests import node, pod

VECTORS = json.loads((Path(__file__).parent.parent / "data" / "kubernetes-vectors.json").read_text())[
    "vectors"
]
# Upstream prints these two as they were spelt, not in canonical form.
KEEPS_SPELLING = ("1.G", "1E3")


def vectors(*kinds):
    chosen = [pytest.param(v["input"], v["expected"], id=v["id"]) for v in VECTORS if v["kind"] in kinds]
    return pytest.mark.parametrize(("given", "expected"), chosen)


@vectors("quantity")
def test_quantity(given, expected):
    if not expected["valid"]:
        with pytest.raises(InvalidInputError, match="is not a quantity"):
            quantity.parse(given)
        return
    exact = quantity.parse(given)
    assert quantity.to_units(exact) == expected["value"]
    assert quantity.to_milli(exact) == expected.get("milli", quantity.INT64_MAX)
    assert quantity.parse(expected["string"]) == exact
    assert given in KEEPS_SPELLING or quantity.spell(exact, quantity.family_of(given)) == expected["string"]


@vectors("request")
def test_request(given, expected):
    bound = given | {"spec": given["spec"] | {"nodeName": "n"}}
    assert effective_request(convert(bound, Pod, "pod")) == expected


@vectors("fit", "ports")
def test_fit(given, expected):
    fit = Fastfit.load([node("n") | {"status": {"allocatable": given["allocatable"]}}])
    for number, each in enumerate(given["existing"]):
        fit.apply(pod(f"p{number}") | each | {"spec": each["spec"] | {"nodeName": "n"}})
    assert list(fit.filter(given["pod"]).failed.values()) == expected["reasons"]


@vectors("affinity")
def test_affinity(given, expected):
    fit = Fastfit.load([node("n1") | given["node"]])
    assert bool(fit.filter(given["pod"]).nodes) == expected["match"]


@vectors("toleration")
def test_toleration(given, expected):
    fit = Fastfit.load([node("n", taints=[given["taint"]])])
    assert bool(fit.filter(pod("p", tolerations=[given["toleration"]])).nodes) == expected["tolerates"]

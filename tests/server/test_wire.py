"""Cutting the names off a request gives what a full parse gives."""

import json

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from extender import InvalidInputError
from extender.model.decoding import decode
from extender.server import wire

PIECES = [
    '{"Pod":{}',
    ',"NodeNames":',
    '["a"',
    ',"b]"',
    "]",
    "}",
    ',"Nodes":null',
    ',"x":{"y":1',
    '"',
    ",1",
    "[]",
]


def outcome(parse, body):
    try:
        request = parse(body)
        return bytes(request.pod), decode(request.node_names, list[str] | None, "names")
    except InvalidInputError:
        return "refused"


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=2), st.lists(st.sampled_from(PIECES), max_size=2))
def test_both_ways_agree(before, after):
    body = "".join([PIECES[0], *before, ',"NodeNames":["a"', *after, "]}"]).encode()
    assert outcome(wire.parse_filter, body) == outcome(lambda b: wire.parse(b, wire.FilterRequest), body)


def test_a_pod_that_quotes_the_key_is_not_mistaken_for_it():
    pod = {"metadata": {"annotations": {"a": ',"NodeNames":["x"]}'}}, "NodeNames": ["y"]}
    request = wire.parse_filter(msgspec.json.encode({"Pod": pod, "NodeNames": ["n"]}))
    assert (json.loads(bytes(request.pod)), bytes(request.node_names)) == (pod, b'["n"]')

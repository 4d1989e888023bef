"""A large body is checked and decoded in pieces, with the same result as at once."""

import asyncio
import threading

import msgspec
import pytest

from extender.cluster.pacing import aside, run_now
from extender.model.decoding import decode, decode_in_pieces
from extender.model.errors import InvalidInputError, TooLargeError
from extender.model.objects import Pod
from extender.server import limits


@pytest.mark.parametrize("shift", range(6))
def test_brackets_in_strings_do_not_count_wherever_a_piece_ends(shift):
    text = "x" * shift + '\\"[' * 60_000
    limits.check_shape(msgspec.json.encode([text, text]))
    with pytest.raises(TooLargeError, match="nested"):
        limits.check_shape(b"[" + msgspec.json.encode(text) + b"," + b"[" * limits.MAX_DEPTH)


def test_an_object_may_have_only_so_many_keys():
    keys = {str(at): [1, 2] for at in range(limits.MAX_KEYS)}
    limits.check_shape(msgspec.json.encode([keys, [0] * 2 * limits.MAX_KEYS]))
    with pytest.raises(TooLargeError, match="100,000 keys"):
        limits.check_shape(msgspec.json.encode(keys | {"one more": 1}))


@pytest.mark.parametrize("labels", [{"a": "b"}, {"a": 1}, None])
def test_pieces_give_what_one_call_gives(labels):
    containers = [{"name": f"c{at}", "resources": {"limits": {"cpu": 1.5}}} for at in range(8000)]
    metadata = {"labels": labels, "annotations": {"long": "é" * 300_000}}
    body = msgspec.json.encode({"metadata": metadata, "spec": {"containers": containers}})
    assert decode_in_pieces(body, Pod, "pod") == decode(body, Pod, "pod")
    with pytest.raises(InvalidInputError, match="pod: not valid JSON"):
        decode_in_pieces(body[:-1], Pod, "pod")


def test_only_large_work_leaves_the_event_loop():
    here, large = threading.current_thread(), {"a": [[1] * 1000] * 3}
    assert asyncio.run(aside({"a": [1]}, threading.current_thread)) is here
    assert asyncio.run(aside(large, threading.current_thread)) is not here
    assert run_now(aside(large, threading.current_thread)) is here

"""The text of a request is parsed in slices, and no further than its limit."""

import json

import pytest

from extender.apps.manifests.reader import MAX_OBJECTS, read_manifests, read_text
from extender.cluster.pacing import Pacer, run_now
from extender.model.errors import InvalidInputError, TooLargeError


class Counting(Pacer):
    spent = True
    breaths = 0

    async def breathe(self):
        self.breaths += 1


@pytest.mark.parametrize("head", ["", "# YAML\n"])
def test_parsing_gives_way_inside_one_large_document(head):
    # Cut short, so that only the parser runs.
    text = head + json.dumps({"kind": "Other", "spec": ["some text"] * 10_000})[:-1]
    pacer = Counting()
    with pytest.raises(InvalidInputError):
        run_now(read_text(text, "manifests", pacer))
    assert pacer.breaths >= 10_000


@pytest.mark.parametrize(
    ("head", "item"), [("", "kind: A\n---\n"), ("", "- kind: A\n"), ("kind: List\nitems:\n", "- kind: A\n")]
)
def test_reading_stops_at_the_first_object_too_many(head, item):
    assert len(run_now(read_text(head + item * MAX_OBJECTS, "manifests", Pacer()))) == MAX_OBJECTS
    with pytest.raises(TooLargeError, match="more than 5000 objects"):
        run_now(read_text(head + item * (MAX_OBJECTS + 2) + "\t'never read", "manifests", Pacer()))


def test_objects_sent_as_data_need_their_quotes_too():
    pod = {"kind": "Pod", "metadata": {"name": "a", "labels": {"gpu": True}}}
    with pytest.raises(InvalidInputError, match=r"manifests\[0\]: metadata.labels.gpu: .*quotes"):
        run_now(read_manifests([pod], "default", (), Pacer()))

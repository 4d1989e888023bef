"""The byte paths against msgspec."""

import json
from collections import Counter

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.ledger.question import Question, make_offer
from tests.kernel.fuzz import KNOWN, check_names, mutated
from tests.manifests import container, node, pod, record, runtime_with

LEDGER = runtime_with(*(node(name, [1000 * (n % 3 + 1)]) for n, name in enumerate(KNOWN))).core.ledger
INDEX = LEDGER.books.table.index
names = st.lists(st.sampled_from(KNOWN) | st.text(max_size=5), max_size=8)
spaces = st.text(" \t\r\n", max_size=2)


@settings(max_examples=300)
@given(names, spaces, spaces, st.booleans())
def test_any_spelling_gives_the_same_names(given_names, before, after, escape):
    text = (
        before + json.dumps(given_names, separators=(f"{before},{after}", ":"), ensure_ascii=escape) + after
    )
    assert make_offer(LEDGER, msgspec.Raw(text.encode())).names() == list(dict.fromkeys(given_names))


def test_plain_names_take_the_fast_path():
    assert INDEX.of_json(b' [ "n1" ,\n"a-name-of-more-than-sixteen-bytes"]').names() == ["n1", KNOWN[3]]
    assert INDEX.of_json(b"[]").names() == []
    assert INDEX.of_json(b'["\\u006e1"]') is None


def test_a_long_list_takes_the_fast_path_unless_a_name_repeats_or_is_unknown():
    many = [f"node-{n}" for n in range(200)]
    index = runtime_with(*map(node, many)).core.ledger.books.table.index
    assert index.of_json(json.dumps(many[::-1]).encode()).names() == many[::-1]
    for odd in ([*many, many[0]], [*many[1:], many[1]], [*many[1:], "stranger"]):
        assert index.of_json(json.dumps(odd).encode()) is None


def test_damaged_lists_are_never_misread():
    accepted = sum(check_names(INDEX, text) for text in mutated(seed=1, count=20_000))
    assert 1000 < accepted < 19_000


@settings(max_examples=200)
@given(names, st.sampled_from([500, 1500, 2500, 9000]), st.sampled_from(["1", "17"]))
def test_written_json_equals_the_python_objects(given_names, mib, cpu):
    question = Question(LEDGER, record(LEDGER, pod("p", container(mib, cpu=cpu))))
    verdicts = question.scan(make_offer(LEDGER, given_names), scored=True)
    assert json.loads(verdicts.passed_json()) == verdicts.passed()
    assert verdicts.tally() == Counter(verdicts.failed().values())
    assert json.loads(verdicts.scores_json(0)) == [
        {"Host": h, "Score": s} for h, s in verdicts.scores().items()
    ]
    odd, even = map(json.loads, verdicts.failed_json(lambda code: (b'"%d"' % code, code % 2 == 1), 99))
    assert odd == {name: str(code) for name, code in verdicts.failed().items() if code % 2}
    assert even == {name: str(code) for name, code in verdicts.failed().items() if not code % 2}


def test_an_offer_from_before_a_node_went_is_refused():
    ledger = runtime_with(node("a"), node("b")).core.ledger
    offer = make_offer(ledger)
    ledger.remove_node("a")
    with pytest.raises(ValueError, match="before a node came or went"):
        Question(ledger, record(ledger, pod("p"))).scan(offer)

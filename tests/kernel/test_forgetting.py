"""What only departed nodes had is forgotten, and that changes no answer."""

from extender.model.decoding import convert
from extender.model.objects import Node
from extender.placement.statement import Statement
from tests.manifests import card, container, node, pod, record, runtime_with


def add(ledger, name, mib, model, resource="cpu"):
    manifest = node(name, [card(f"{name}-0", mib, type=model)])
    manifest["status"]["allocatable"] = {resource: "1"} | manifest["status"]["allocatable"]
    ledger.apply_node(convert(manifest, Node, "node"))


def test_card_sizes_models_and_resources_go_with_their_nodes():
    ledger = runtime_with().core.ledger
    for at in range(500):
        add(ledger, "changing", 1000 + at, f"model {at}", f"example.com/a{at}")
        add(ledger, f"passing-{at}", 9000 + at, f"other {at}", f"example.com/b{at}")
        ledger.remove_node(f"passing-{at}")
    assert max(ledger.books.table.remembered) < 40


def test_a_statement_that_is_kept_meanwhile_still_knows_its_cards():
    ledger = runtime_with().core.ledger
    add(ledger, "changing", 1000, "first")
    add(ledger, "a", 10_000, "T4")
    add(ledger, "b", 20_000, "A10")
    picky = record(ledger, pod("p", container(4000), annotations={"nvidia.com/use-gputype": "T4"}))
    statement = Statement(ledger)
    statement.place("one", statement.best(picky))
    for at in range(100):
        add(ledger, "changing", 1001 + at, f"model {at}")
        assert statement.scan(picky, scored=True).passed() == Statement(ledger).scan(picky).passed() == ["a"]
    statement.place("two", statement.best(picky))
    assert statement.best(picky) is None

"""Room for an owner that is no app, kept with nothing but `placement/` and a ledger."""

import pytest

from extender.ledger.ledger import Ledger
from extender.model.decoding import convert
from extender.model.objects import Node, Pod
from extender.placement.reservations import Reservations
from extender.placement.statement import Statement
from extender.settings.gpu import GpuSettings
from tests.manifests import Clock, container, node, pod, record


class Workshop:
    """Its pods are those with its label, and its record is a list."""

    def __init__(self):
        self.records = []

    def group_of(self, pod):
        return 0 if pod.labels.get("workshop") == "intro" else None

    def record(self, reservation):
        self.records.append(sorted(slot.pod.node for slot in reservation.slots))


def seat(name="", **more):
    """Without a name it is a template, which has no UID."""
    made = pod(name, container(600), **more)
    made["metadata"] |= {"labels": {"workshop": "intro"}, "uid": name}
    return made


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def keeper(clock):
    ledger = Ledger(GpuSettings(), clock)
    for name in "ab":
        ledger.apply_node(convert(node(name, [1000]), Node, "node"))
    return Reservations(ledger)


def two_seats(ledger):
    statement = Statement(ledger)
    for index in range(2):
        statement.place(f"seat {index}", statement.best(record(ledger, seat())))
    return statement


def add(ledger, manifest):
    ledger.apply_pod(convert(manifest, Pod, "pod"))


def test_the_room_is_kept_from_strangers_and_given_to_the_owners_pods(keeper):
    ledger, workshop = keeper.ledger, Workshop()
    reservation = keeper.commit(two_seats(ledger), workshop, 60)
    stranger = record(ledger, pod("stranger", container(600)))
    assert (Statement(ledger).best(stranger), keeper.own_room(stranger)) == (None, None)
    assert keeper.own_room(record(ledger, seat("first"))).node == "a"

    add(ledger, seat("first", on="a", cards="a-0,NVIDIA,600,0:;"))
    assert keeper.own_room(record(ledger, seat("second"))).node == "b"
    add(ledger, seat("second", on="b", cards="b-0,NVIDIA,600,0:;"))
    assert keeper.active() == []
    assert (reservation.ended, workshop.records, len(ledger.holds)) == ("taken", [["b"], []], 0)


def test_it_ends_on_time(keeper, clock):
    reservation = keeper.commit(two_seats(keeper.ledger), Workshop(), 60)
    clock.now += 59
    assert keeper.active() == [reservation]
    clock.now += 1
    assert (keeper.active(), reservation.ended, len(keeper.ledger.holds)) == ([], "expired", 0)


def test_a_statement_that_no_longer_fits_is_not_committed(keeper):
    statement = two_seats(keeper.ledger)
    add(keeper.ledger, pod("rival", container(600), on="b", cards="b-0,NVIDIA,600,0:;"))
    assert (keeper.commit(statement, Workshop(), 60), len(keeper.ledger.holds)) == (None, 0)


def test_a_rollback_restores_what_each_step_overrode(keeper):
    ledger = keeper.ledger
    add(ledger, pod("old", container(1000), on="a", cards="a-0,NVIDIA,1000,0:;"))
    (old,), new, statement = ledger.pods, record(ledger, seat()), Statement(ledger)
    statement.evict(old, "a")
    evicted = statement.checkpoint()
    statement.place(old, statement.assign(new, "a"))
    assert (statement.fits_on(new, "a"), statement.evicted) == (None, [])
    statement.rollback(evicted)
    assert statement.fits_on(new, "a").card_ids == ["a-0"]
    statement.rollback(0)
    assert statement.assign(new, "a").name == "CardInsufficientMemory"
    assert ledger.tally("a").cards["a-0"][0] == 1000

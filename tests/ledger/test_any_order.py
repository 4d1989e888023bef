"""Whatever happens, and in whatever order, the ledger equals one that is rebuilt from scratch."""

from typing import NamedTuple

import msgspec
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from extender.cluster.kinds import NODE, POD
from extender.cluster.pacing import run_now
from extender.ledger.ledger import Ledger
from extender.ledger.question import Question, make_offer
from extender.model.decoding import decode
from extender.model.objects import Node, Pod
from extender.placement.statement import Statement
from extender.reports.nodes import view_node
from extender.scheduling.bind.binding import BindError
from tests.manifests import Clock, container, node, pod, record, runtime_with

some = st.sampled_from
nodes = some(["a", "b"])
SHAPES = {
    "small": lambda **more: pod("small", container(3, cpu="4"), **more),
    "twin": lambda **more: pod("twin", container(3, cpu="4"), namespace="other", **more),
    "large": lambda **more: pod("large", container(7, cores=50), **more),
    "pair": lambda **more: pod("pair", container(4, gpu=2), inits=[container(6)], **more),
    "whole": lambda **more: pod("whole", container(gpu=1), **more),
    "web": lambda **more: pod("web", container(cpu="9") | {"ports": [{"hostPort": 80}]}, **more),
}
pods = some(sorted(SHAPES))


class Namesake(NamedTuple):
    name: str

    def group_of(self, pod):
        return 0 if pod.name == self.name else None

    def record(self, reservation):
        pass


class Events(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.clock = Clock()
        self.core = runtime_with(node("a", [8, 8]), node("b", [8]), clock=self.clock).core
        self.ledger, self.cluster = self.core.ledger, self.core.cluster
        # What each provisional or reserved hold's end must be, kept apart from the ledger.
        self.deadlines = {}

    @rule(name=nodes, cards=some([[], [8], [8, 8], [4, 16, 8]]), counted=st.booleans(), unified=st.booleans())
    def set_node(self, name, cards, counted, unified):
        labels = {"nvidia.com/gpu.memory": "8", "fastfit.dev/unified-memory": str(unified).lower()}
        amounts = {"nvidia.com/gpu": str(len(cards))} if counted else {}
        self.cluster.put(node(name, [] if counted else cards, labels, allocatable=amounts))

    @rule(name=nodes)
    def delete_node(self, name):
        self.cluster.drop(NODE, "", name)

    @rule(
        name=pods, on=st.none() | nodes, cards=some([None, "a-0,NVIDIA,7,50:;", "junk"]), done=st.booleans()
    )
    def set_pod(self, name, on, cards, done):
        self.cluster.put(SHAPES[name](on=on, cards=cards, status={"phase": "Failed" if done else "Running"}))

    @rule(name=pods)
    def delete_pod(self, name):
        self.cluster.drop(POD, SHAPES[name]()["metadata"]["namespace"], name)

    @rule(name=pods)
    def place(self, name):
        before = self.overbooked()
        held = self.core.scheduler.place(record(self.ledger, SHAPES[name]()), make_offer(self.ledger)).held
        if held:
            self.deadlines[held.uid] = self.clock.now + 30
        assert self.overbooked() <= before

    @rule(name=pods, on=nodes)
    def bind(self, name, on):
        before, wanted = self.overbooked(), record(self.ledger, SHAPES[name]())
        if wanted.uid not in self.ledger.pods:
            self.cluster.put(SHAPES[name]())
        try:
            run_now(self.core.binder.bind(wanted.namespace, name, wanted.uid, on))
        except BindError:
            assert self.ledger.pods[wanted.uid].node != on
        else:
            assert self.ledger.pods[wanted.uid].node == on
        assert self.overbooked() <= before

    @rule(name=pods, on=nodes)
    def reserve(self, name, on):
        statement = Statement(self.ledger)
        if placed := statement.fits_on(
            msgspec.structs.replace(record(self.ledger, SHAPES[name]()), uid=""), on
        ):
            statement.place("new", placed)
            self.deadlines[self.core.reservations.commit(statement, Namesake(name), 50)] = self.clock.now + 50

    @rule(seconds=some([10, 25]))
    def wait(self, seconds):
        self.clock.now += seconds

    @rule()
    def relist(self):
        for _, informer in self.core.informers:
            run_now(informer.relist())

    def overbooked(self):
        views = [card for name in self.ledger.nodes for card in view_node(self.ledger, name).cards]
        return {card.id for card in views if card.used_memory > card.memory or card.used_cores > 100}

    @invariant()
    def equals_a_rebuilt_ledger(self):
        self.ledger.refresh()
        fresh = Ledger(self.ledger.settings, self.clock)
        for raw in reversed(self.cluster.objects(POD)):
            fresh.apply_pod(decode(raw, Pod, "pod"))
        for raw in reversed(self.cluster.objects(NODE)):
            fresh.apply_node(decode(raw, Node, "node"))
        for hold in self.ledger.holds:
            assert self.deadlines[self.core.reservations.holding(hold.owner) or hold.owner] > self.clock.now
            assert not (hold.owner in fresh.pods and fresh.pods[hold.owner].node)
            if not hold.lent_to:
                fresh.holds.put(hold.owner, hold.pod, hold.kind)
        assert state(self.ledger) == state(fresh)


def state(ledger):
    """Both the books and what the kernel answers from its own columns."""
    probes = [container(mib) for mib in (1, 2, 5, 8)] + [container(cpu="8") | {"ports": [{"hostPort": 80}]}]
    answers = []
    for probe in probes:
        question = Question(ledger, record(ledger, pod("probe", probe)))
        answers.append(question.scan(make_offer(ledger, ["a", "b"])).failed())
    views = {name: view_node(ledger, name) for name in ledger.nodes}
    return views, answers, ledger.books.namespaces, ledger.pods.keys(), ledger.books.accounts.keys()


TestEvents = Events.TestCase
TestEvents.settings = settings(max_examples=60, stateful_step_count=30)

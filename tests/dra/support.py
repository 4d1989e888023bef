"""fastfit over a cluster in memory, with the questions that the DRA tests ask."""

import asyncio

import msgspec

from extender.ledger.question import make_offer
from extender.reports.nodes import view_node
from tests.manifests import record, runtime_with


class Site:
    def __init__(self, *objects, **settings):
        self.runtime = runtime_with(*objects, **settings)
        self.core = self.runtime.core
        self.cluster, self.ledger = self.core.cluster, self.core.ledger

    def put(self, *objects):
        for each in objects:
            self.cluster.put(each)

    def stored(self, kind, name):
        found = map(msgspec.json.decode, self.cluster.objects(kind))
        return next((each for each in found if each["metadata"]["name"] == name), None)

    def used(self):
        return {card.id: card.used_memory for card in self._cards()}

    def holders(self):
        return {card.id: card.pods for card in self._cards()}

    def why_not(self, pod):
        """The reason of each node that does not fit."""
        decision = self.core.scheduler.filter(record(self.ledger, pod), make_offer(self.ledger))
        return {node: reason.name for node, reason in decision.failures().items()}

    def place(self, pod):
        return self.core.scheduler.place(record(self.ledger, pod), make_offer(self.ledger))

    def bind(self, name, node):
        asyncio.run(self.core.binder.bind("default", name, "", node))

    def explain(self, pod):
        return asyncio.run(self.runtime.explain(pod))

    def _cards(self):
        return [card for name in self.ledger.nodes for card in view_node(self.ledger, name).cards]

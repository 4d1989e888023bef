"""Teams on a sharing pool in memory, with a clock of their own and a kube-scheduler that tries every pod."""

import asyncio

from extender.cluster.kinds import DISRUPTION_BUDGET, POD
from extender.cluster.pacing import run_now
from extender.ledger.question import make_offer
from extender.model.wording import timestamp
from tests.e2e import builders
from tests.pools import support
from tests.queue.gang_support import CARD, members
from tests.queue.support import TURNED_AWAY, World

CARDS = "requests.nvidia.com/gpu"
PINNED = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


def pool(hard, name="p", **sharing):
    made = support.pool(hard if isinstance(hard, dict) else {CARDS: hard}, name)
    made["spec"] |= {"selectors": [{"matchLabels": {"pool": "p"}}], "sharing": {"enabled": True} | sharing}
    return made


def claim(team, wants, pool="p", name="", **spec):
    made = support.claim(f"{team}/{name or pool}", wants if isinstance(wants, dict) else {CARDS: wants}, pool)
    made["spec"] |= spec
    return made


def budget(namespace, allowed):
    spec, status = {"selector": {}}, {"disruptionsAllowed": allowed}
    metadata = {"name": "all", "namespace": namespace}
    return {
        "apiVersion": "policy/v1",
        "kind": DISRUPTION_BUDGET.name,
        "metadata": metadata,
        "spec": spec,
        "status": status,
    }


def nodes(count, cards=2, prefix="n", model="NVIDIA A10"):
    def node(name):
        return builders.node(
            name, [builders.card(f"GPU-{name}-{at}", CARD, type=model) for at in range(cards)]
        )

    return [node(f"{prefix}{index}") for index in range(count)]


def pods(stem, count=1, **asks):
    """They are named like a0, and belong to the team of the first letter. By default each takes a card."""
    asks = asks if asks.keys() & {"gpumem", "gpus", "limits"} else asks | {"gpus": 1}
    return [builders.pod(f"{stem}{index}", namespace=stem[0], **asks) for index in range(count)]


def gang(stem, count, **asks):
    return members(stem, count, namespace=stem[0], **({"gpus": 1} | asks))


class Teams(World):
    """An evicted pod stays, terminating, until `finish_leaving`."""

    def __init__(self, *objects, **settings):
        super().__init__(*(builders.namespace(name, {"pool": "p"}) for name in "abc"), *objects, **settings)
        self.settle()

    def settle(self):
        async def write():
            controller = self.runtime.pools.controller
            controller.look_at_all()
            while await controller.step():
                await controller.writer.drain()

        asyncio.run(write())

    def submit(self, *made):
        """Create them, and let all that can start do so."""
        self.create(*made)
        return self.schedule()

    def create(self, *made):
        self.now += 1
        for each in made:
            marks = {"creationTimestamp": timestamp(self.now), "finalizers": ["example.com/kubelet"]}
            run_now(self.cluster.create(POD, "", each | {"metadata": each["metadata"] | marks}))

    def schedule(self):
        """Return the names of the pods that were bound."""
        waiting, bound = self.runtime.waiting, []
        while True:
            self.core.reservations.keep()
            waiting.preemptor.keep()
            run_now(waiting.gangs.plan())
            started = [pod.name for pod in list(self.ledger.pending.values()) if self._try(pod)]
            if not started:
                return sorted(bound)
            bound += started

    def reclaim(self, seconds=0):
        """Return the names of the pods that were evicted."""
        self.now += seconds
        before = self.leaving()
        asyncio.run(self.runtime.waiting.reclaimer.reclaim())
        return sorted(self.leaving() - before)

    def leaving(self):
        return {pod.name for pod in self.ledger.pods.values() if pod.terminating}

    def running(self):
        return sorted(pod.name for pod in self.ledger.pods.values() if pod.node and not pod.terminating)

    def finish(self, *names):
        for name in names:
            self.drop(name, name[0])
        return self.schedule()

    def finish_leaving(self):
        return self.finish(*self.leaving())

    def why(self, name):
        decision = self.core.scheduler.filter(self.record(name, name[0]), make_offer(self.ledger))
        return {reason.name for reason in decision.failures().values()}

    def explain(self, name, **options):
        return asyncio.run(self.runtime.explain(self.pods()[name], **options))

    def balance(self, team, key=CARDS, pool="p"):
        """Owned, used, borrowed and lent."""
        found = asyncio.run(self.runtime.pools.get(pool)).teams[team]
        return tuple(float(each[key]) for each in (found.owned, found.used, found.borrowed, found.lent))

    def _try(self, pod):
        place = POD, pod.namespace, pod.name
        if found := self.core.scheduler.place(pod, make_offer(self.ledger)).nodes():
            run_now(self.core.binder.bind(pod.namespace, pod.name, "", found[0]))
        else:
            run_now(self.cluster.patch(*place, {"status": TURNED_AWAY}, "status"))
        return bool(found)

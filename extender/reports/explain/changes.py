"""The smallest changes that would let a pod run. Each is tried on the ledger before it is suggested."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

from msgspec import Struct, structs

from extender.cluster.pacing import Pacer
from extender.devices import selection
from extender.devices.asks import Ask, Terms, peak_count, split
from extender.devices.cards import ALL_CORES
from extender.devices.sources import device_sources
from extender.devices.vendors.plain import PlainVendor
from extender.ledger.ledger import Ledger
from extender.ledger.question import Question, make_offer
from extender.ledger.records import PodRecord
from extender.model.objects import NodeAffinity, Taint, Toleration
from extender.model.quantity import MIB, spell_count
from extender.model.visibility import Sees
from extender.placement.probes import TROUBLE_TAINTS, without_quota
from extender.placement.statement import Statement
from extender.placement.victims import bound_pods, cheapest_victims, cost
from extender.reports.explain.shortfalls import name_pods, quota_needed
from extender.reports.explain.whole_cards import whole_on_purpose
from extender.reports.nodes import spell_taint

ChangeKind = Literal[
    "AskForLess", "DropConstraint", "Uncordon", "RaiseQuota", "MovePods", "StopPods", "Several"
]

# Changes are ranked by size. Asking for less is as large as the share that is given up.
_QUOTA_SIZE = 0.5
_CONSTRAINT_SIZE = 0.6
_STOP_SIZE = 0.7
_CORDON = f"{TROUBLE_TAINTS}unschedulable"


class Change(Struct, frozen=True):
    kind: ChangeKind
    message: str
    # Where the pod would then fit.
    node: str


class _Knob(NamedTuple):
    """Something about the pod that can be turned down, from `now` to `least`."""

    kind: ChangeKind
    turned: Callable[[PodRecord, int], PodRecord]
    # Given the level and the node.
    words: Callable[[int, str], str]
    now: int = 1
    least: int = 0
    size: float | None = None


class Changes:
    def __init__(self, ledger: Ledger, pod: PodRecord, sees: Sees, pacer: Pacer) -> None:
        self._ledger = ledger
        self._pod = pod
        self._sees = sees
        self._pacer = pacer

    async def smallest(self, reasons: set[str], near: Sequence[str]) -> list[Change]:
        """Smallest first. `reasons` are the names seen on any node; pods are stopped only on `near`."""
        knobs = [*self._switches(reasons), *self._amounts()]
        found = []
        for knob in knobs:
            if reached := await self._highest(self._pod, knob):
                level, node = reached
                size = 1 - level / knob.now if knob.size is None else knob.size
                found.append((size, Change(knob.kind, knob.words(level, node), node)))
        if not found and (several := await self._several(knobs)):
            found.append((1.0, several))
        if stop := await self._stop_pods(near):
            found.append((_STOP_SIZE, stop))
        return [change for _, change in sorted(found, key=lambda each: each[0])]

    async def _node_for(self, pod: PodRecord) -> str | None:
        await self._pacer.breathe()
        pod = _with_asks(pod, self._ledger.sources.rounded)
        return Question(self._ledger, pod).scan(make_offer(self._ledger), scored=True).best()

    async def _highest(self, pod: PodRecord, knob: _Knob) -> tuple[int, str] | None:
        """The highest level under `now` at which the pod fits, and where."""
        low, high = knob.least, knob.now
        node = await self._node_for(knob.turned(pod, low))
        while node and high - low > 1:
            middle = (low + high) // 2
            if found := await self._node_for(knob.turned(pod, middle)):
                low, node = middle, found
            else:
                high = middle
        return (low, node) if node else None

    async def _several(self, knobs: list[_Knob]) -> Change | None:
        """Turn everything down, then each thing back up as far as it will go."""
        levels = [knob.least for knob in knobs]

        def turned(skipped: int = -1) -> PodRecord:
            pod = self._pod
            for index, (knob, level) in enumerate(zip(knobs, levels, strict=True)):
                if index != skipped and level != knob.now:
                    pod = knob.turned(pod, level)
            return pod

        if not await self._node_for(turned()):
            return None
        for index, knob in enumerate(knobs):
            if await self._node_for(turned(index)):
                levels[index] = knob.now
            elif reached := await self._highest(turned(index), knob):
                levels[index] = reached[0]
        node = await self._node_for(turned())
        if node is None:
            return None
        steps = [
            knob.words(level, node) for knob, level in zip(knobs, levels, strict=True) if level != knob.now
        ]
        return Change("Several", ", and ".join(steps), node) if steps else None

    async def _stop_pods(self, near: Sequence[str]) -> Change | None:
        found = []
        for node in near:
            residents = [each for each in bound_pods(self._ledger, node) if not each.pod.static]
            leaving = [each.pod for each in residents if each.pod.terminating]
            staying = [each for each in residents if not each.pod.terminating]
            gone = [pod.uid for pod in leaving]
            victims = await cheapest_victims(self._ledger, self._pod, node, staying, gone, self._pacer)
            if victims or (victims is not None and leaving):
                found.append((len(victims), cost(victims), node, [each.pod for each in victims], leaving))
        if not found:
            return None
        _, _, node, pods, leaving = min(found, key=lambda each: each[:3])
        if pods:
            return Change("StopPods", f"stop {name_pods(pods, self._sees)}", node)
        return Change("StopPods", f"wait for {name_pods(leaving, self._sees)} to terminate", node)

    def _amounts(self) -> Iterator[_Knob]:
        shape, sources = self._pod.shape, device_sources(self._ledger.settings)
        for resource in dict.fromkeys(ask.resource for ask in shape.asks):
            own = [ask for ask in shape.asks if ask.resource == resource]
            if vendor := sources.vendors.get(resource):
                name, most = vendor.count_named_by(own[0]), max(map(vendor.parts_of, own))
                fewer = partial(_fewer_parts, vendor)
            else:
                name, most, fewer = resource, max(ask.count for ask in own), partial(_fewer_cards, resource)
            if most > 1:
                yield _Knob("AskForLess", fewer, partial(_lower, name), most, 1)
        for resource, asks, _ in split(shape.asks, ()):
            if sources.sharing[resource].terms.memory and sources.sharing[resource].counts_cards:
                yield from self._shares(sources.sharing[resource].terms, asks)
        for row in sources.counted.values():
            if row.terms and (asks := [ask for ask in shape.asks if ask.resource == row.resource]):
                yield from self._shares(row.terms, asks)
        for resource, step in (("cpu", 10), ("memory", MIB), ("ephemeral-storage", MIB)):
            if (most := -(-shape.requests.get(resource, 0) // step)) > 1:
                words = partial(_lower_request, resource, step)
                yield _Knob("AskForLess", partial(_smaller_request, resource, step), words, most, 1)

    def _shares(self, terms: Terms, asks: list[Ask]) -> Iterator[_Knob]:
        largest = 0
        if any(ask.percent for ask in asks):
            for node in self._ledger.nodes.values():
                first = next((card.memory for card in node.cards if card.resource == terms.count), 0)
                largest = max(largest, first)
        most = max(ask.memory or largest * ask.percent // 100 for ask in asks) // terms.memory_factor
        if most > 1 and not whole_on_purpose(self._pod, terms):
            yield _Knob("AskForLess", partial(_less_memory, terms), partial(_lower, terms.memory), most, 1)
        if terms.cores in self._pod.shape.requests:
            fewer, most = partial(_fewer_cores, terms), max(ask.cores for ask in asks)
            # Some vendors refuse a share with no cores.
            least = 1 if terms.count in self._ledger.sources.vendors else 0
            if most > least:
                yield _Knob("AskForLess", fewer, partial(_lower, terms.cores), most, least)

    def _switches(self, reasons: set[str]) -> Iterator[_Knob]:
        shape = self._pod.shape
        spec, selected = shape.spec, shape.selection

        def switch(words: str, turned: Callable[[PodRecord], PodRecord]) -> _Knob:
            return _Knob(
                "DropConstraint", lambda pod, _: turned(pod), lambda *_: words, size=_CONSTRAINT_SIZE
            )

        if spec.node_name:
            yield switch("remove spec.nodeName", partial(_with_spec, node_name=""))
        if spec.node_selector:
            yield switch("remove the nodeSelector", partial(_with_spec, node_selector={}))
        if spec.affinity.node_affinity.required is not None:
            affinity = structs.replace(spec.affinity, node_affinity=NodeAffinity())
            yield switch("remove the required node affinity", partial(_with_spec, affinity=affinity))
        if shape.ports:
            yield switch("use other host ports", partial(_with_shape, ports=()))
        for key, field, blank in (
            (selection.USE_MODELS, "use_models", ()),
            (selection.AVOID_MODELS, "avoid_models", ()),
            (selection.USE_IDS, "use_ids", frozenset[str]()),
            (selection.AVOID_IDS, "avoid_ids", frozenset[str]()),
            (selection.MODE, "modes", ()),
            (selection.NUMA_BIND, "same_numa", False),
        ):
            if keys := _annotations_behind(field, key, selected):
                yield switch(f"remove the annotation {keys}", partial(_with_selection, field, blank))
        if any(ask.own_minimum for ask in shape.asks):
            yield switch(f"remove the annotation {selection.MIN_MEMORY}", _any_card_size)
        if "TaintToleration" in reasons:
            yield _Knob("DropConstraint", self._tolerant, self._taint_words, size=_CONSTRAINT_SIZE)
        if "NodeUnschedulable" in reasons:
            yield _Knob("Uncordon", _past_cordons, lambda _, node: f"uncordon {node}", size=_CONSTRAINT_SIZE)
        if self._ledger.under_quota(self._pod):
            yield _Knob("RaiseQuota", lambda pod, _: without_quota(pod), self._quota_words, size=_QUOTA_SIZE)

    def _tolerant(self, pod: PodRecord, _: int) -> PodRecord:
        keys = {taint.key for node in self._ledger.nodes.values() for taint in node.taints}
        extra = [Toleration(key, "Exists") for key in sorted(keys) if not key.startswith(TROUBLE_TAINTS)]
        return _with_spec(pod, tolerations=(*pod.shape.spec.tolerations, *extra))

    def _taint_words(self, _: int, node: str) -> str:
        known = self._ledger.nodes.get(node)
        taints = [
            spell_taint(taint)
            for taint in (known.taints if known else ())
            if taint.effect != "PreferNoSchedule"
            and taint.key != _CORDON
            and not any(_tolerates(each, taint) for each in self._pod.shape.spec.tolerations)
        ]
        return f"tolerate {', '.join(taints)}"

    def _quota_words(self, _: int, node: str) -> str:
        ledger, namespace = self._ledger, self._pod.namespace
        others = Statement.without(ledger, self._pod)
        needs = quota_needed(others, self._pod, node)
        if ledger.loans.covers(namespace) and not ledger.limits_on(self._pod):
            return f"claim more for namespace {namespace} from its pool"
        if needs is None:
            return f"raise the GPU quota of namespace {namespace}"
        steps = []
        for meter, limit in ledger.limits_on(self._pod).items():
            terms, used = ledger.sources.meters[meter], others.gpu_used(namespace, meter)
            rows = zip(
                (terms.memory, terms.cores), (terms.memory_factor, 1), limit, used, needs[meter], strict=True
            )
            steps += [
                f"limits.{name} to {-(-(taken + need) // unit)}"
                for name, unit, most, taken, need in rows
                if most is not None and taken + need > most
            ]
        return f"raise {' and '.join(steps)} in the quota of namespace {namespace}"


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.key in ("", taint.key)
        and toleration.effect in ("", taint.effect)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )


def _lower(resource: str, level: int, _: str) -> str:
    return f"set {resource} to {level}"


def _lower_request(resource: str, step: int, level: int, _: str) -> str:
    return f"lower the pod's request for {resource} to {spell_count(resource, level * step)}"


def _with_shape(pod: PodRecord, **fields: Any) -> PodRecord:
    return structs.replace(pod, shape=replace(pod.shape, **fields))


def _with_spec(pod: PodRecord, **fields: Any) -> PodRecord:
    return _with_shape(pod, spec=structs.replace(pod.shape.spec, **fields))


def _with_selection(field: str, value: object, pod: PodRecord) -> PodRecord:
    old = pod.shape.selection
    parts = tuple((resource, structs.replace(part, **{field: value})) for resource, part in old.parts)
    return _with_shape(pod, selection=structs.replace(old, parts=parts, **{field: value}))


def _annotations_behind(field: str, nvidia_key: str, selected: selection.Selection) -> str:
    keys = []
    for part in [part for _, part in selected.parts] or [selected]:
        if part.named is not None:
            keys += [key for named, key in part.named if named == field]
        elif getattr(part, field):
            keys.append(nvidia_key)
    return " and ".join(dict.fromkeys(keys))


def _with_asks(pod: PodRecord, changed: Callable[[Ask], Ask]) -> PodRecord:
    return _with_shape(pod, asks=tuple(map(changed, pod.shape.asks)))


def _past_cordons(pod: PodRecord, _: int) -> PodRecord:
    return _with_spec(pod, tolerations=(*pod.shape.spec.tolerations, Toleration(_CORDON, "Exists")))


def _any_card_size(pod: PodRecord) -> PodRecord:
    return _with_asks(pod, lambda ask: structs.replace(ask, minimum=ask.memory))


def _smaller_request(resource: str, step: int, pod: PodRecord, level: int) -> PodRecord:
    return _with_shape(pod, requests=pod.shape.requests | {resource: level * step})


def _capped(resource: str, field: str, pod: PodRecord, level: int) -> PodRecord:
    def capped(ask: Ask) -> Ask:
        over = ask.resource == resource and getattr(ask, field) > level
        return structs.replace(ask, **{field: level}) if over else ask

    return _with_asks(pod, capped)


def _fewer_cards(resource: str, pod: PodRecord, level: int) -> PodRecord:
    pod = _capped(resource, "count", pod, level)
    return _smaller_request(resource, 1, pod, peak_count(pod.shape.asks, resource))


def _fewer_parts(vendor: PlainVendor, pod: PodRecord, level: int) -> PodRecord:
    def capped(ask: Ask) -> Ask:
        over = ask.resource == vendor.resource and vendor.parts_of(ask) > level
        return vendor.in_parts(ask, level) if over else ask

    # The webhook derives some vendors' totals from the count, and the cards themselves still limit the pod.
    requests = {name: size for name, size in pod.shape.requests.items() if name not in vendor.row.resources}
    asks = [vendor.rounded(capped(ask)) for ask in pod.shape.asks if ask.resource == vendor.resource]
    counts = [structs.replace(ask, count=vendor.parts_of(ask)) for ask in asks]
    requests[vendor.count_named_by(asks[0])] = peak_count(counts, vendor.resource)
    return _with_shape(_with_asks(pod, capped), requests=requests)


def _fewer_cores(terms: Terms, pod: PodRecord, level: int) -> PodRecord:
    return _capped_total(terms, terms.cores, _capped(terms.count, "cores", pod, level), level)


def _capped_total(terms: Terms, resource: str, pod: PodRecord, level: int) -> PodRecord:
    """Some plugins advertise memory and cores too, so the pod's total must come down with its shares."""
    if resource not in pod.shape.requests:
        return pod
    most = level * peak_count(pod.shape.asks, terms.count)
    return _smaller_request(resource, 1, pod, min(pod.shape.requests[resource], most))


def _less_memory(terms: Terms, pod: PodRecord, level: int) -> PodRecord:
    memory = level * terms.memory_factor
    named_cores = terms.cores in pod.shape.requests

    def capped(ask: Ask) -> Ask:
        if ask.resource != terms.count or 0 < ask.memory <= memory:
            return ask
        # A share no longer implies that the card is the container's own.
        inferred = ask.percent == 100 and ask.cores == ALL_CORES and not named_cores
        return structs.replace(
            ask,
            memory=memory,
            percent=0,
            cores=terms.default_cores if inferred else ask.cores,
            minimum=max(memory, ask.own_minimum),
        )

    return _capped_total(terms, terms.memory, _with_asks(pod, capped), level)

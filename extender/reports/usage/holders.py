"""The pods that have cards, beside what they are measured to do. It only reports."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

from msgspec import Struct, field

from extender.cluster.activity import IDLE_SECONDS, Activity, Reading
from extender.cluster.pacing import Pacer
from extender.ledger.ledger import Ledger
from extender.model.quantity import UNIT
from extender.model.visibility import Sees
from extender.model.wording import duration
from extender.reports.usage.meter import Holding, holdings

State = Literal["busy", "idle", "unknown"]

# A suggestion is this much over the peak, in steps of so many MiB, and has to free this much of the share.
_MARGIN, _STEP_MIB, _LEAST_SAVED = 1.2, 256, 0.25
_DIGITS = 4
_UNKNOWN = "?"


class Holder(Struct, rename="camel", frozen=True, kw_only=True):
    """A figure that is null is not known."""

    pod: str
    node: str
    # In cards, as usage counts them.
    gpus: float
    # On its fullest card, like the next two.
    gpu_memory: int = field(name="gpuMemoryMiB")
    peak_memory: int | None = field(name="peakMemoryMiB")
    # As the pod would write it.
    suggested_gpumem: int | None
    age_seconds: int | None
    # Of its busiest card.
    utilization_percent: float | None
    peak_utilization_percent: float | None
    state: State

    @property
    def age(self) -> str:
        return _UNKNOWN if self.age_seconds is None else duration(self.age_seconds)

    @property
    def use(self) -> str:
        return _UNKNOWN if self.utilization_percent is None else f"{self.utilization_percent:.0f}%"

    @property
    def memory(self) -> str:
        peak = _UNKNOWN if self.peak_memory is None else self.peak_memory
        return f"{peak} / {self.gpu_memory or _UNKNOWN} MiB"


class Holders(Struct, rename="camel"):
    # Prometheus has series of HAMi's monitor or of dcgm-exporter. Otherwise no holder is listed.
    measured: bool = False
    # The idle first, and then the largest.
    holders: list[Holder] = field(default_factory=list)
    problem: str = ""


async def list_holders(ledger: Ledger, activity: Activity, sees: Sees) -> Holders:
    if not (activity.pods or activity.cards):
        return Holders(problem=activity.problem)
    found = []
    async for node in Pacer().over(sorted(ledger.nodes)):
        by_pod: dict[str, list[Holding]] = {}
        sharers: Counter[str] = Counter()
        for each in holdings(ledger, node):
            by_pod.setdefault(each.pod.uid, []).append(each)
            sharers[each.card.id] += 1
        found += [
            _holder(ledger, own, activity, sharers) for own in by_pod.values() if sees(own[0].pod.namespace)
        ]
    found.sort(key=lambda each: (each.state != "idle", -each.gpus))
    return Holders(True, found)


def _holder(ledger: Ledger, own: Sequence[Holding], activity: Activity, sharers: Counter[str]) -> Holder:
    pod = own[0].pod
    age = max(int(ledger.clock() - pod.started), 0) if pod.started else None
    readings = _readings(own, activity, sharers)
    # Before that, the series may be those of an earlier pod of the same name or on the same card.
    settled = age is not None and age >= IDLE_SECONDS
    peak = _most(each.peak_memory for each in readings)
    watched = settled and all(each.watched for each in readings)
    suggested = _smaller_size(own, peak) if watched and peak else None
    return Holder(
        pod=pod.full_name,
        node=pod.node,
        gpus=round(sum(each.size for each in own) / UNIT, _DIGITS),
        gpu_memory=max(each.use.memory for each in own),
        peak_memory=None if peak is None else math.ceil(peak),
        suggested_gpumem=suggested and math.ceil(suggested / ledger.settings.memory_factor),
        age_seconds=age,
        utilization_percent=_most(each.utilization for each in readings),
        peak_utilization_percent=_most(each.peak_utilization for each in readings),
        state=_state(readings, settled),
    )


def _readings(own: Sequence[Holding], activity: Activity, sharers: Counter[str]) -> list[Reading]:
    """One for each of its cards. That of a card which nobody measures is empty."""
    pod = own[0].pod
    by_card = activity.pods.get((pod.namespace, pod.name), {})
    if any(each.card.whole and each.card.id not in activity.cards for each in own):
        # The ledger only guesses which counted card a pod has, so its series have to name the pod.
        # Those that have ended are of an earlier pod of that name, such as a StatefulSet's.
        present = [each for each in by_card.values() if each.utilization is not None]
        return [*present, *(Reading() for _ in range(len(own) - len(present)))]
    return [by_card.get(each.card.id) or _of_card(each, activity, sharers[each.card.id]) for each in own]


def _of_card(holding: Holding, activity: Activity, sharers: int) -> Reading:
    """A card's figures are those of its only holder. Of several, they show only that all of them rest."""
    card = activity.cards.get(holding.card.id)
    if card is None:
        return Reading()
    if sharers == 1:
        # More than its share was used by someone who has left.
        foreign = not holding.card.whole and (card.peak_memory or 0) > holding.use.memory
        return replace(card, peak_memory=None) if foreign else card
    if card.peak_utilization == 0:
        return Reading(card.utilization, 0, card.watched)
    return Reading()


def _state(readings: Sequence[Reading], settled: bool) -> State:
    if any(each.utilization for each in readings):
        return "busy"
    if not settled:
        return "unknown"
    for each in readings:
        # A short burst can fall between two scrapes.
        recent_kernel = each.seconds_since_kernel is not None and each.seconds_since_kernel < IDLE_SECONDS
        if each.peak_utilization or recent_kernel:
            return "busy"
    rests = all(each.watched and each.utilization == each.peak_utilization == 0 for each in readings)
    return "idle" if rests else "unknown"


def _smaller_size(own: Sequence[Holding], peak: float) -> int | None:
    """In MiB. The series of a pod's containers are not told apart, so only one may ask for cards."""
    asks = [ask for ask in own[0].pod.shape.asks if ask.lasting]
    if len(asks) != 1 or not asks[0].shareable or any(each.card.whole for each in own):
        return None
    size = math.ceil(peak * _MARGIN / _STEP_MIB) * _STEP_MIB
    return size if size <= min(each.use.memory for each in own) * (1 - _LEAST_SAVED) else None


def _most(figures: Iterable[float | None]) -> float | None:
    """Known only if it is for every card."""
    known = list(figures)
    return None if None in known else max(filter(None, known), default=0)

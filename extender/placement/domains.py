"""Chooses the racks, zones or other groups of nodes in which to try a group of pods."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import repeat
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.ledger.question import make_offer
from extender.ledger.records import PodRecord
from extender.placement.statement import Statement


class Domain(NamedTuple):
    nodes: frozenset[str]
    # The value of the required label, if there is one.
    value: str | None = None


async def room_by_node(base: Statement, pod: PodRecord, pacer: Pacer) -> dict[str, int]:
    """At most how many such pods each node could take. It ranks and prunes; only a trial decides."""
    await base.weigh(pacer)
    return base.question(pod).most_copies(make_offer(base.ledger))


def domains_to_try(
    labels: Mapping[str, Mapping[str, str]],
    room: Mapping[str, int],
    pods: int,
    required: str,
    preferred: str,
    taken: Collection[str],
) -> Iterator[Domain]:
    """Best first: on the fewest values of `preferred`, and then the tightest.

    `labels` are by node. `taken` are the nodes on which some of the group already run.
    """
    if required:
        fixed = {labels[node].get(required) for node in taken}
        found = _by_value(labels, labels, required)
        outer = [Domain(nodes, value) for value, nodes in found.items() if not fixed or value in fixed]
    else:
        outer = [Domain(frozenset(labels))]
    spare = {domain: _room_in(domain.nodes, room) - pods for domain in outer}
    outer = sorted((each for each in outer if spare[each] >= 0), key=lambda each: (spare[each], each.value))
    ranked = []
    if not preferred:
        yield from outer
        return
    for domain in outer:
        inner = _by_value(labels, domain.nodes, preferred)
        used = {labels[node].get(preferred) for node in taken}
        for rank, nodes in _unions(inner, room, pods, used):
            ranked.append((rank, Domain(nodes, domain.value)))
    yield from (domain for _, domain in sorted(ranked, key=lambda each: each[0]))
    yield from outer


def _unions(
    groups: Mapping[str, frozenset[str]], room: Mapping[str, int], pods: int, used: Collection[str | None]
) -> Iterator[tuple[tuple[int, int], frozenset[str]]]:
    """Yield sets of groups with room enough, each with how many groups it adds and its room to spare."""
    sizes = Counter({value: _room_in(nodes, room) for value, nodes in sorted(groups.items())})
    chosen = [value for value in sizes if value in used]
    missing = pods - sum(sizes.pop(value) for value in chosen)
    if missing <= 0:
        yield (0, -missing), frozenset().union(*(groups[value] for value in chosen))
    # The largest groups are taken whole, and the tightest of the rest completes them.
    for added, (largest, size) in enumerate(sizes.most_common(), 1):
        if size >= missing:
            base = frozenset().union(*(groups[value] for value in chosen))
            for value, last in sizes.items():
                if last >= missing and value not in chosen:
                    yield (added, last - missing), base | groups[value]
            return
        chosen.append(largest)
        missing -= size


def _by_value(
    labels: Mapping[str, Mapping[str, str]], nodes: Collection[str], key: str
) -> dict[str, frozenset[str]]:
    groups: dict[str, list[str]] = {}
    for node in nodes:
        if key in labels[node]:
            groups.setdefault(labels[node][key], []).append(node)
    return {value: frozenset(names) for value, names in groups.items()}


def _room_in(nodes: Collection[str], room: Mapping[str, int]) -> int:
    return sum(map(room.get, nodes, repeat(0)))

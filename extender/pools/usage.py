"""What namespaces consume and what the cluster has, in the keys of a ResourceQuota."""

import math
from collections import Counter
from collections.abc import Sequence

from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model import quantity
from extender.model.costs import total_under
from extender.model.lending import ALL_CARDS
from extender.model.objects import ResourceQuota
from extender.model.quantity import MILLI, UNIT
from extender.model.timing import parse_time
from extender.model.wording import some, timestamp
from extender.pools.amounts import Amounts, Written, add_to
from extender.pools.steps import Steps
from extender.pools.store import Store
from extender.pools.terms import Terms

_PODS_NAMED = 5


def measure(
    store: Store,
    terms: Terms,
    namespace: str,
    quotas: Sequence[ResourceQuota],
    charged: Amounts,
    unsettled: bool,
) -> Steps[tuple[Amounts, Amounts]]:
    """Return what a selected namespace uses or has reserved, and how much of `charged` cannot be freed yet.

    Nothing is freed while its use is unknown or a quota may still admit it: `unsettled` says that one
    is being written.
    """
    used: Amounts = {}
    lingering: Amounts = {}
    promised = store.reservations.promised(namespace)
    for name in terms.hard.keys() | charged.keys():
        meters = [each for each in quotas if name in each.spec.hard]
        before, default = charged.get(name, 0), terms.defaults.get(name, 0)
        if not meters and not before:
            continue
        size = _reported(store.ledger, namespace, name, meters)
        if size is None and _of_pods(name):
            size = yield from _at_most(list(store.ledger.pods_in(namespace).values()), name)
            # A quota's scopes may leave some of these pods out.
            size = size and min(size, before + default)
        elif size is None and not store.live:
            size = 0
        if size is not None:
            used[name] = size + max((total_under(each, promised)[name] for each in meters), default=0)
        # Admission goes by the status, which follows the spec. In memory nothing makes it follow.
        limits = [each.spec.hard for each in quotas] + [each.status.hard for each in quotas if store.live]
        allowed = (_largest(limits, name) or 0) - default
        lingering[name] = before if size is None or unsettled else min(before, allowed)
    return used, lingering


def left_behind(
    ledger: Ledger,
    terms: Terms,
    namespace: str,
    quotas: Sequence[ResourceQuota],
    charged: Amounts,
    until: str | None,
) -> Steps[tuple[Amounts, str]]:
    """For a namespace that has left: what the pods it had then still take, and when the last was made."""
    latest = math.inf if until is None else parse_time(until) or 0
    pods = [each for each in ledger.pods_in(namespace).values() if each.created <= latest]
    lingering: Amounts = {}
    for name, before in charged.items():
        if _of_pods(name) and any(_consumes(ledger, pod, name) for pod in pods):
            size = _reported(ledger, namespace, name, quotas)
            size = (yield from _at_most(pods, name)) if size is None else size
            lingering[name] = before if size is None else min(before, size - terms.defaults.get(name, 0))
    newest = max((pod.created for pod in pods), default=0)
    return lingering, until or (timestamp(newest) if newest else "")


def users(ledger: Ledger, namespace: str, held: Amounts) -> str:
    """Name what keeps a claim in use."""
    pods = ledger.pods_in(namespace).values()
    names = sorted(pod.name for pod in pods if any(_consumes(ledger, pod, name) for name in held))
    if not names:
        return f"a reservation or other objects in namespace {namespace}"
    return f"{'pods' if len(names) > 1 else 'pod'} {some(names, _PODS_NAMED)}"


def capacity(ledger: Ledger) -> Steps[Amounts]:
    """What the nodes have in all, by the names that nodes use, and under the GPU keys."""
    allocatable: Amounts = {}
    memory, cores = Counter[str](), Counter[str]()
    for node in list(ledger.nodes.values()):
        add_to(allocatable, node.allocatable | {ALL_CARDS: len(node.cards)})
        for card in node.cards:
            meter = ledger.meter_of(card.resource)
            memory[meter] += card.memory
            cores[meter] += card.cores
        yield
    total = {name: count * (MILLI if name == "cpu" else UNIT) for name, count in allocatable.items()}
    for name, key in ledger.sources.quota_keys.items():
        total[name] = key.of((memory[key.meter], cores[key.meter])) // key.unit * UNIT
    return total


def capacity_for(key: str, total: Amounts) -> int | None:
    """None for a key that nodes put no bound on, such as storage or a CPU limit."""
    return total.get(key) if key.startswith("limits.") or not _of_pods(key) else total.get(_requested(key), 0)


def _reported(ledger: Ledger, namespace: str, name: str, quotas: Sequence[ResourceQuota]) -> int | None:
    if key := ledger.sources.quota_keys.get(name):
        return -(-key.of(ledger.gpu_used(namespace, key.meter)) // key.unit) * UNIT
    return _largest([each.status.used for each in quotas], name)


def _largest(lists: list[Written], name: str) -> int | None:
    return max((quantity.parse(each[name]) for each in lists if name in each), default=None)


def _at_most(pods: list[PodRecord], key: str) -> Steps[int | None]:
    """The ledger knows what pods request, but not their limits."""
    if key.startswith("limits."):
        return None if pods else 0
    name, count = _requested(key), 0
    for pod in pods:
        count += pod.shape.requests.get(name, 0)
        yield
    return count * (MILLI if name == "cpu" else UNIT)


def _consumes(ledger: Ledger, pod: PodRecord, key: str) -> bool:
    if key == f"requests.{ALL_CARDS}":
        return bool(pod.shape.asks)
    if counted := ledger.sources.quota_keys.get(key):
        return any(ledger.meter_of(ask.resource) == counted.meter for ask in pod.shape.asks)
    # A container with a limit has a request too.
    return _requested(key.removeprefix("limits.")) in pod.shape.requests


def _requested(key: str) -> str:
    return key.removeprefix("requests.").removeprefix("count/")


def _of_pods(key: str) -> bool:
    plain = key in ("cpu", "memory", "ephemeral-storage", "pods", "count/pods")
    return plain or (key.startswith(("requests.", "limits.", "hugepages-")) and key != "requests.storage")

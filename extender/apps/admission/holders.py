"""Finds the apps whose stopping would cure a refusal."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field

from extender.apps.messages import INSTANCE_LABEL
from extender.apps.resource import App, Key, Members
from extender.cluster.pacing import Pacer
from extender.ledger.records import PodRecord
from extender.model.visibility import Sees

_NAMED = 5
_CONSIDERED = 12


@dataclass(slots=True, eq=False)
class Holder:
    namespace: str
    name: str
    # By the owner of each charge.
    pods: dict[str, PodRecord] = field(default_factory=dict)
    weight: int = 0


Cured = Callable[[Sequence[Holder]], Awaitable[bool]]


async def find_holders(
    charges: Iterable[tuple[str, PodRecord]],
    weigh: Callable[[PodRecord], int],
    apps: Iterable[App],
    slot_owner: Callable[[str], Key | None],
    pacer: Pacer,
) -> list[Holder]:
    """Heaviest first. Live pods are what counts, so a stopped app's shared server is found too."""
    local: dict[str, list[tuple[Key, Members]]] = {}
    async for app in pacer.over(list(apps)):
        local.setdefault(app.metadata.namespace, []).append((app.key, Members(app.members)))
    holders: dict[Key, Holder] = {}
    for owner, pod in charges:
        await pacer.breathe()
        if pod.static or pod.terminating or pod.namespace == "kube-system" or not (weight := weigh(pod)):
            continue
        key = slot_owner(owner) or _app_of(pod, local.get(pod.namespace, ()))
        holder = holders.get(key) or holders.setdefault(key, Holder(*key))
        holder.pods[owner] = pod
        holder.weight += weight
    return sorted(holders.values(), key=lambda each: (-each.weight, each.namespace, each.name))


async def advise(holders: Sequence[Holder], cured: Cured, sees: Sees) -> str:
    """A sentence to end a message with, or ""."""
    likely = list(holders[:_CONSIDERED])
    if not likely or not await cured(likely):
        return ""
    if alone := [each for each in likely[:_NAMED] if await cured([each])]:
        return f" Stopping {_list(alone, ' or ', sees)} would make room."
    for each in reversed(likely.copy()):
        if await cured(rest := [other for other in likely if other is not each]):
            likely = rest
    return f" Stopping {_list(likely, ' and ', sees)} would make room." if likely else ""


def _app_of(pod: PodRecord, apps: Iterable[tuple[Key, Members]]) -> Key:
    for key, members in apps:
        if members.owner_of(pod):
            return key
    names = (pod.labels.get(key) for key in (INSTANCE_LABEL, "release", "app.kubernetes.io/name", "app"))
    return pod.namespace, next(filter(None, names), pod.name)


def _list(holders: Sequence[Holder], word: str, sees: Sees) -> str:
    names = [f"{each.namespace}/{each.name}" for each in holders if sees(each.namespace)]
    if hidden := len(holders) - len(names):
        many = hidden > 1 and word == " and "
        names.append(f"{hidden} apps of other namespaces" if many else "an app of another namespace")
    return word.join(names)

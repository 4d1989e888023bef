"""Made-up pods that stand for the members of a gang that do not exist yet."""

import dataclasses
import math

from msgspec import structs

from extender.devices.sources import device_sources
from extender.devices.static_mig import is_instance
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model.membership import MAX_SIZE
from extender.model.objects import Affinity, Container, Metadata, Pod, PodSpec, Resources, Toleration
from extender.model.quantity import Quantity
from extender.placement.probes import TROUBLE_TAINTS
from extender.queue.gangs.gang import Gang, Needs

# Where nothing says how many pods share the CPU and memory.
_MOST_GUESSED = 64


def stand_ins(ledger: Ledger, gang: Gang, needs: Needs) -> tuple[PodRecord, int] | None:
    """Return one of them and their number. Raises InvalidInputError if they are no possible pods.

    A group gives only the sum of its requests, so what its members leave over is cut into equal parts.
    """
    count, rest = needs.late, dict(needs.rest)
    if not (count or rest):
        return None
    member = max(needs.pods or gang.members, key=lambda pod: bool(pod.shape.asks))
    template = structs.replace(member, uid="", name=gang.title, node="", cards=())
    leader = member.gang is not None and bool(member.gang.leads or member.gang.workers)
    named = gang.group.spec.min_resources if gang.group else {}
    if leader and not named:
        return template, count
    sources = device_sources(ledger.settings)
    counts = (*sources.count_resources, *filter(is_instance, (*rest, *member.shape.requests)))
    cards = max(rest.get(name, 0) for name in counts)
    if cards and (not count or cards % count):
        count = min(cards, MAX_SIZE)
    elif not count:
        ratios = [rest.get(name, 0) / size for name, size in member.shape.requests.items()]
        count = min(max(math.ceil(max(ratios)), 1), _MOST_GUESSED)
    each = {name: size // count for name, size in rest.items()}
    # The webhook may have added a share, and LeaderWorkerSet leaves out cards that are only limits.
    like_member = set(sources.share_resources) if cards or leader else set()
    like_member.update(counts if leader else ())
    each |= {name: size for name, size in member.shape.requests.items() if name in like_member - named.keys()}
    limits: dict[str, Quantity] = {
        name: f"{size}m" if name == "cpu" else str(size) for name, size in each.items() if size
    }
    spec = PodSpec(containers=(Container("late", Resources(limits=limits)),))
    shape = ledger.read(Pod(Metadata(name=gang.title, namespace=member.namespace), spec)).shape
    # A bound member's node rules are not kept.
    if shape.asks and member.shape.asks and not member.node:
        shape = dataclasses.replace(shape, spec=_node_rules(member), selection=member.shape.selection)
    else:
        tolerations = _for_all_nodes(ledger) if shape.asks else member.shape.spec.tolerations
        shape = dataclasses.replace(shape, spec=PodSpec(tolerations=tolerations))
    # Without labels, it offends nobody's anti-affinity.
    unlabelled = PodRecord("", member.namespace, gang.title, "", shape)
    return structs.replace(unlabelled, priority=member.priority, in_group=True, gang=member.gang), count


def _node_rules(member: PodRecord) -> PodSpec:
    spec = member.shape.spec
    return PodSpec(
        node_selector=spec.node_selector,
        affinity=Affinity(spec.affinity.node_affinity),
        tolerations=spec.tolerations,
    )


def _for_all_nodes(ledger: Ledger) -> tuple[Toleration, ...]:
    """A driver without cards does not show where its executors may run."""
    keys = {taint.key for node in ledger.nodes.values() if node.cards for taint in node.taints}
    return tuple(Toleration(key, "Exists") for key in sorted(keys) if not key.startswith(TROUBLE_TAINTS))

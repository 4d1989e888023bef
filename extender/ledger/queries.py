"""Turns a shape into the kernel's terms."""

from collections.abc import Callable, Collection

from _fastfit.codes import Policy
from _fastfit.query import Query
from _fastfit.rules import Rules
from extender.devices.cards import MIG, Assignment
from extender.devices.reuse import heirs
from extender.devices.selection import Selection
from extender.devices.sources import device_sources
from extender.ledger.books import MODE_MARK
from extender.ledger.quotas import NO_LIMIT, GpuLimit
from extender.ledger.shapes import Shape
from extender.model.objects import NodeTerm, PodSpec
from extender.model.requests import is_extended
from extender.settings.gpu import GpuSettings

_Requirements = tuple[tuple[str, str, tuple[str, ...]], ...]
_FIRST = {"pods": 0, "cpu": 1, "memory": 2, "ephemeral-storage": 3}
# No node has this name.
NOWHERE = Query((), Rules(node_name="\0"))


class _Latest:
    """One pod is asked about on many nodes in a row, and its rules may be long."""

    def __init__(self) -> None:
        self._known: tuple[Shape, Rules] | None = None

    def rules_of(self, shape: Shape) -> Rules:
        known = self._known
        if known is None or known[0].spec is not shape.spec or known[0].avoided != shape.avoided:
            known = self._known = shape, _rules(shape.spec, shape.avoided)
        return known[1]


_latest = _Latest()


def build_query(
    shape: Shape,
    settings: GpuSettings,
    room: GpuLimit = NO_LIMIT,
    promised: Assignment = (),
    as_kubelet: bool = False,
    uncounted: tuple[str, ...] = (),
    barred: Collection[str] = (),
) -> Query:
    """`room` is what is left of a quota, which counts all but the `uncounted` kinds of card.

    With `promised`, only those cards are tried.
    """
    selection = shape.selection
    optional = device_sources(settings).optional
    resources = tuple(
        (name, shape.requests[name], name in optional or (as_kubelet and is_extended(name)))
        for name in sorted(shape.requests, key=lambda name: (_FIRST.get(name, len(_FIRST)), name))
    )
    return Query(
        resources,
        _latest.rules_of(shape),
        ports=shape.ports,
        asks=tuple(
            (a.resource, a.count, a.memory, a.percent, a.cores, a.minimum, a.lasting) for a in shape.asks
        ),
        heirs=heirs(shape.asks, settings.resources.count),
        must_inherit=settings.preferred_allocation and not as_kubelet,
        allows_model=_unless_barred(model_test(selection), barred),
        allowed_ids=_allowed_ids(selection, promised),
        denied_ids=selection.avoid_ids or None,
        same_numa=selection.same_numa,
        node_policy=Policy[selection.node_policy.upper()],
        card_policy=Policy[selection.card_policy.upper()],
        by_links=selection.by_links,
        mutex=selection.mutex,
        metered=shape.asks_by_claim,
        names_mig=MIG in selection.modes,
        promised=bool(promised),
        instances=_instances(shape, promised) if promised else (),
        memory_quota=room.memory,
        cores_quota=room.cores,
        outside_quota=uncounted,
    )


def model_test(selection: Selection) -> Callable[[str], bool] | None:
    return (lambda model: selection.allows(*model.rsplit(MODE_MARK, 1))) if selection.picky else None


def _unless_barred(
    test: Callable[[str], bool] | None, barred: Collection[str]
) -> Callable[[str], bool] | None:
    if not barred:
        return test
    return lambda model: model not in barred and (test is None or test(model))


def _allowed_ids(selection: Selection, promised: Assignment) -> frozenset[str] | None:
    if not promised:
        return selection.use_ids or None
    held = frozenset(share.card for shares in promised for share in shares)
    return held & selection.use_ids if selection.use_ids else held


def _instances(shape: Shape, promised: Assignment) -> tuple[tuple[tuple[str, str], ...], ...]:
    if not any(share.instance for shares in promised for share in shares):
        return ()
    given = dict(zip([ask for ask in shape.asks if ask.shareable], promised, strict=False))
    return tuple(tuple((share.card, share.instance) for share in given.get(ask, ())) for ask in shape.asks)


def _rules(spec: PodSpec, avoided: frozenset[tuple[str, str]]) -> Rules:
    affinity = spec.affinity
    required = affinity.node_affinity.required
    soft_terms = affinity.pod_affinity.preferred + affinity.pod_anti_affinity.preferred
    keys = {each.pod_affinity_term.topology_key for each in soft_terms}
    keys |= {
        c.topology_key for c in spec.topology_spread_constraints if c.when_unsatisfiable == "ScheduleAnyway"
    }
    return Rules(
        spec.node_name,
        tuple(spec.node_selector.items()),
        None if required is None else tuple(map(_term, required.node_selector_terms)),
        tuple((each.key, each.operator, each.value, each.effect) for each in spec.tolerations),
        tuple(_term(each.preference) for each in affinity.node_affinity.preferred),
        tuple(sorted(keys)),
        avoided,
    )


def _term(term: NodeTerm) -> tuple[_Requirements, _Requirements]:
    return (
        tuple((each.key, each.operator, each.values) for each in term.match_expressions),
        tuple((each.key, each.operator, each.values) for each in term.match_fields),
    )

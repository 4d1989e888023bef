"""Turns what a pod's claims ask for into its shape, and that into the cards that it may have."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from extender.devices.asks import Ask
from extender.devices.cards import ALL_CORES
from extender.devices.dra.catalogue import Catalogue, Match
from extender.devices.dra.wants import (
    Claims,
    Refusal,
    Want,
    filters_of,
    read_wants,
    unread_part,
    unsupported,
)
from extender.ledger.reasons import Reason
from extender.ledger.shapes import Shape
from extender.model.dra import ClaimSpec

_KEPT = 4096
# No card has this id.
_NO_CARD = frozenset({"\0"})
_NOT_MATCHED = Reason(
    "ClaimNotMatched",
    "ClaimNotMatched: no device has the claim's class, selectors and size",
    about_cards=True,
)
_ELSEWHERE = Reason("ClaimOnOtherNode", "ClaimOnOtherNode: the pod's claim is allocated on another node")
_FOR_CLAIMS = Reason("CardForClaims", "CardForClaims: the GPU is given only through claims", about_cards=True)


class Need(NamedTuple):
    """One of a pod's claims, as it stands."""

    # What the pod calls it.
    name: str
    # None if neither the claim nor its template is known.
    spec: ClaimSpec | None
    # Its devices are there already, on this node, and are not the pod's to ask for.
    node: str = ""
    refusal: Refusal | None = None


class Narrowed(NamedTuple):
    """A shape in the kernel's terms."""

    shape: Shape
    # Why no node will do.
    refusal: Reason | None = None


class ClaimShapes:
    """Pods that are alike share one shape, with claims too."""

    def __init__(self, resource: str) -> None:
        self._resource = resource
        # The base is kept, so that no other shape takes its id.
        self._known: dict[tuple[int, Claims], tuple[Shape, Shape]] = {}

    def of(self, base: Shape, claims: Claims) -> Shape:
        key = id(base), claims
        if (known := self._known.pop(key, None)) is None:
            asks = tuple(want.ask(at, self._resource) for at, want in enumerate(claims.wants))
            known = base, dataclasses.replace(base, asks=asks or base.asks, claims=claims)
        if len(self._known) >= _KEPT:
            del self._known[next(iter(self._known))]
        self._known[key] = known
        return known[1]


def read_claims(
    needs: Sequence[Need], base: Shape, catalogue: Catalogue, chosen: bool, trusting: bool
) -> Claims:
    """Where kube-scheduler chooses the devices, what fastfit cannot follow is left out and not refused.

    When `trusting`, a class that has not been seen yet is taken to be one of cards.
    """
    wants: list[Want] = []
    refusals = []
    for need in needs:
        if refusal := need.refusal or _unreadable(need, catalogue, trusting):
            refusals.append(refusal)
        elif need.spec is not None and not need.node:
            wants += read_wants(need.name, need.spec)
    nodes = sorted({need.node for need in needs if need.node})
    if len(nodes) > 1:
        refusals.append(unsupported("claims that are allocated on different nodes"))
    if wants and base.asks:
        refusals.append(unsupported("a pod that has both claims and GPU limits"))
        wants = []
    if chosen and refusals:
        return Claims(chosen=True, refusal=refusals[0])
    return Claims(tuple(wants), chosen, nodes[0] if len(nodes) == 1 else "")


def asks_for_cards(spec: ClaimSpec, catalogue: Catalogue) -> bool | None:
    """None while that is unknown. Admin access takes nothing, so it is left to kube-scheduler."""
    if all(each.exactly and each.exactly.admin_access for each in spec.devices.requests):
        return False
    answers = {catalogue.is_for_cards(each) for each in filters_of(spec)}
    if True in answers:
        return True
    return None if None in answers else False


def narrowed(shape: Shape, catalogue: Catalogue, resource: str, likenesses: Mapping[str, str]) -> Narrowed:
    """Tie a shape with claims to the cards that match now, and size its asks by those devices' rules."""
    claims = shape.claims
    assert claims is not None
    if claims.node:
        shape = dataclasses.replace(shape, spec=replace(shape.spec, node_name=claims.node))
    if claims.refusal or not (claims.wants and shape.asks):
        return Narrowed(shape, _as_reason(claims.refusal))
    missing = [w.filter.device_class for w in claims.wants if w.filter.device_class not in catalogue.classes]
    matches = [] if missing else [catalogue.match(want.filter) for want in claims.wants]
    refusal = _no_class(missing[0]) if missing else _unmatchable(matches, claims.chosen)
    if refusal and claims.chosen:
        return Narrowed(shape, _as_reason(refusal))
    if refusal:
        return Narrowed(dataclasses.replace(shape, asks=()))
    cards = _cards(matches, claims.chosen)
    if likenesses and not any(catalogue.names_devices(want.filter) for want in claims.wants):
        cards = with_copies(cards, likenesses)
    if shape.selection.use_ids:
        cards &= shape.selection.use_ids
    # An ask that was altered, to learn what would fit, is taken as it is.
    pairs = enumerate(zip(claims.wants, matches, strict=True))
    sized = {(ask := want.ask(at, resource)): _sized(ask, match) for at, (want, match) in pairs}
    asks = tuple(sized.get(ask, ask) for ask in shape.asks)
    selection = replace(shape.selection, use_ids=cards or _NO_CARD)
    return Narrowed(dataclasses.replace(shape, asks=asks, selection=selection))


def with_copies(cards: frozenset[str], likenesses: Mapping[str, str]) -> frozenset[str]:
    """Add the imaginary cards that are like these."""
    return cards | {copy for copy, real in likenesses.items() if real in cards}


def reworded(reason: Reason, asked: Shape) -> Reason:
    """The kernel knows only ids and a node's name, which the pod, as it was `asked`, never gave."""
    if asked.claims is None or asked.claimed_at_bind:
        named_ids = asked.selection.use_ids or asked.selection.avoid_ids
        return _FOR_CLAIMS if reason.name == "CardUuidMismatch" and not named_ids else reason
    if reason.name == "NodeName" and asked.claims.node:
        return _ELSEWHERE
    return _NOT_MATCHED if reason.name == "CardUuidMismatch" and asked.claims.wants else reason


def _unreadable(need: Need, catalogue: Catalogue, trusting: bool) -> Refusal | None:
    if need.spec is None:
        return Refusal("ClaimNotFound", f"the claim or template behind {need.name} does not exist")
    for wanted in filters_of(need.spec):
        ours = catalogue.is_for_cards(wanted)
        if ours is None and not trusting:
            return _no_class(wanted.device_class)
        if ours is False:
            return unsupported(f"DeviceClass {wanted.device_class}, which is of another driver")
    if not need.node and (part := unread_part(need.spec)):
        return unsupported(f"a claim with {part}")
    return None


def _no_class(name: str) -> Refusal:
    return Refusal("DeviceClassNotFound", f"DeviceClass {name} does not exist")


def _unmatchable(matches: Sequence[Match], chosen: bool) -> Refusal | None:
    for match in matches:
        if match.error:
            return Refusal("SelectorNotSupported", match.error)
        if chosen and match.cards and not match.choosable:
            return unsupported(
                f"this claim, since all that match have {' or '.join(sorted(match.obstacles))}"
            )
        if match.partitions and not chosen:
            return unsupported("partitions of a card")
    lists = _card_lists(matches, chosen)
    if len(lists) > 1 and all(lists) and not (chosen and _cards(matches, chosen)):
        return unsupported("requests of one pod that match different devices")
    return None


def _card_lists(matches: Iterable[Match], chosen: bool) -> set[frozenset[str]]:
    return {match.choosable if chosen else match.cards for match in matches}


def _cards(matches: Iterable[Match], chosen: bool) -> frozenset[str]:
    """The kernel has one list of cards for a whole pod, so it gets those that match all of its requests."""
    first, *others = _card_lists(matches, chosen)
    return first.intersection(*others) if others else first


def _sized(ask: Ask, match: Match) -> Ask:
    """Where devices round a request differently, the largest amount is kept free on any of them."""
    if not match.takings:
        return replace(ask, memory=0, percent=100, cores=ALL_CORES)
    cores, sizes = max(each.cores for each in match.takings), {each.memory for each in match.takings}
    if all(each.whole for each in match.takings) and not (ask.memory and len(sizes) == 1):
        return replace(ask, memory=0, percent=100, cores=cores)
    return replace(ask, memory=max(sizes), percent=0, cores=cores)


def _as_reason(refusal: Refusal | None) -> Reason | None:
    return refusal and Reason(refusal.name, f"{refusal.name}: {refusal.text}")

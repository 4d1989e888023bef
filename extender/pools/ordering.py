"""Who gets what from a pool: one function of the pool, its claims and what is consumed."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec import Struct

from extender.model.errors import InvalidInputError
from extender.pools import amounts
from extender.pools.amounts import Amounts, add_to, beyond
from extender.pools.cover import cover
from extender.pools.objects import Claim, Grant, Pool
from extender.pools.steps import Steps
from extender.pools.terms import Terms, queue_key, read_terms, read_wants

ByNamespace = Mapping[str, Amounts]


class Ticket(Struct, gc=False):
    """One claim, and what the ordering made of it."""

    claim: Claim
    key: str
    wants: Amounts
    # None until it is allocated. Has no zeros.
    held: Amounts | None
    # It is being released or deleted.
    leaving: bool
    # Why its spec cannot be read. It then keeps what it has and asks for nothing.
    problem: str = ""
    in_use: bool = False
    # It has to wait, for all that it wants or for the part by which it grew.
    waiting: bool = False
    # From 1. A claim that the pool could never serve has no place.
    position: int = 0
    # What there is for it, of each resource that it is short of.
    short: Amounts | None = None
    # The first claim that it waits behind, for each resource on which it does.
    behind: "dict[str, Ticket] | None" = None

    @property
    def lacks(self) -> Amounts:
        return beyond(self.wants, self.held or {})

    @property
    def too_large(self) -> bool:
        return self.waiting and not self.position

    @property
    def kept_back(self) -> bool:
        """It is in use, and so holds more than it asks for."""
        return self.held is not None and (self.leaving or bool(beyond(self.held, self.wants)))


@dataclass
class Ordering:
    terms: Terms
    # In queue order.
    tickets: list[Ticket]
    # By namespace: what its claims hold, and what it is charged beyond that.
    claimed: dict[str, Amounts] = field(default_factory=dict)
    retained: dict[str, Amounts] = field(default_factory=dict)
    total_claimed: Amounts = field(default_factory=dict)
    available: Amounts = field(default_factory=dict)
    # What the claims that are short of each resource ask for, added up.
    exhaustions: Amounts = field(default_factory=dict)
    waiting: int = 0
    # Bytes left for grants in the pool's status.
    space: float = math.inf

    @property
    def hard(self) -> Amounts:
        """A pool cannot shrink below what is claimed, whatever its spec says."""
        over = beyond(self.total_claimed, self.terms.hard)
        return self.terms.hard | {name: self.total_claimed[name] for name in over}

    def quota(self, namespace: str) -> Amounts:
        # Without its key a resource would be unlimited, and its use no longer reported.
        hard = dict.fromkeys(self.retained.get(namespace, ()), 0) | self.terms.defaults
        add_to(hard, self.claimed.get(namespace, {}))
        return hard


def order(
    pool: Pool,
    claims: Iterable[Claim],
    used: ByNamespace,
    lingering: ByNamespace | None = None,
    space: float = math.inf,
) -> Steps[Ordering]:
    """A namespace is charged the most of: its claims, its `used` less the defaults, and its `lingering`.

    Raises InvalidInputError for a pool that makes no sense.
    """
    terms = read_terms(pool)
    result = Ordering(terms, (yield from _tickets(pool, claims)))
    needs: dict[str, Amounts] = {}
    floors: dict[str, Amounts] = {}
    for namespace in used.keys() | (lingering or {}).keys():
        need = needs[namespace] = beyond(used.get(namespace, {}), terms.defaults)
        late = (lingering or {}).get(namespace, {})
        floors[namespace] = {name: max(need.get(name, 0), late.get(name, 0)) for name in terms.hard}
        yield
    yield from _mark_in_use(result.tickets, needs)
    yield from _give_back(result.tickets)
    # A new grant can take over the use of a claim that waits to shrink, which frees more to grant.
    while True:
        yield from _add_up(result, floors, space)
        if not (yield from _walk(result, granting=True)):
            break
        yield from _mark_in_use(result.tickets, needs)
        if not (yield from _give_back(result.tickets)):
            break
    # Reasons come from the final amounts, so that the next pass gives the same ones.
    yield from _walk(result, granting=False)
    return result


def grant_size(ticket: Ticket, held: Amounts | None) -> int:
    """The bytes of a claim's entry in the pool's status, as JSON."""
    if held is None:
        return 0
    meta = ticket.claim.metadata
    sizes = sum(len(name) + len(amounts.spell(name, size)) + len('"":"",') for name, size in held.items())
    return len('{"name":"","uid":"","claims":{}},') + len(meta.name) + len(meta.uid) + sizes


def _tickets(pool: Pool, claims: Iterable[Claim]) -> Steps[list[Ticket]]:
    grants: dict[str, Grant] = {}
    for namespace, entries in pool.status.claims.items():
        for entry in entries:
            grants[f"{namespace}/{entry.name}"] = entry
            yield
    tickets: dict[str, Ticket] = {}
    for claim in claims:
        name, held = claim.full_name, None
        if (grant := grants.get(name)) and grant.is_for(claim.metadata):
            held = beyond(amounts.read(grant.claims, f"pool status.claims: {name}"), {})
        try:
            leaving = claim.asks_release or claim.metadata.deletion_timestamp is not None
            tickets[name] = Ticket(claim, queue_key(claim), read_wants(claim), held, leaving)
        except InvalidInputError as error:
            tickets[name] = Ticket(claim, f"~~{name}", held or {}, held, False, problem=str(error))
        yield
    return sorted(tickets.values(), key=attrgetter("key"))


def _mark_in_use(tickets: list[Ticket], needs: ByNamespace) -> Steps[None]:
    holders: dict[str, list[Ticket]] = {}
    for ticket in tickets:
        if ticket.held and needs.get(ticket.claim.namespace):
            holders.setdefault(ticket.claim.namespace, []).append(ticket)
        yield
    for namespace, group in holders.items():
        picked = yield from cover(needs[namespace], [each.held or {} for each in group])
        for index, ticket in enumerate(group):
            ticket.in_use = index in picked


def _give_back(tickets: list[Ticket]) -> Steps[bool]:
    changed = False
    for ticket in tickets:
        if ticket.held is not None and not ticket.in_use and ticket.kept_back:
            kept = {name: min(size, ticket.wants.get(name, 0)) for name, size in ticket.held.items()}
            ticket.held, changed = None if ticket.leaving else beyond(kept, {}), True
        yield
    return changed


def _add_up(result: Ordering, floors: ByNamespace, space: float) -> Steps[None]:
    result.claimed, result.retained, result.total_claimed, result.space = {}, {}, {}, space
    for ticket in result.tickets:
        if ticket.held is not None:
            add_to(result.claimed.setdefault(ticket.claim.namespace, {}), ticket.held)
            add_to(result.total_claimed, ticket.held)
            if space < math.inf:
                result.space -= grant_size(ticket, ticket.held)
        yield
    charged = dict(result.total_claimed)
    for namespace, floor in floors.items():
        if extra := beyond(floor, result.claimed.get(namespace, {})):
            result.retained[namespace] = extra
            add_to(charged, extra)
        yield
    result.available = dict.fromkeys(result.hard, 0) | beyond(result.terms.hard, charged)


def _walk(result: Ordering, granting: bool) -> Steps[bool]:
    """Go down the queue, and either grant or record why claims wait. Return whether any was granted."""
    hard, position, granted = result.terms.hard, 0, False
    first_short: dict[str, Ticket] = {}
    for ticket in result.tickets:
        yield
        if ticket.leaving or ticket.problem or ticket.held == ticket.wants:
            continue
        lacks = ticket.lacks
        if ticket.held is not None and not lacks:
            continue
        possible = all(ticket.wants[name] <= hard.get(name, 0) for name in lacks)
        room = _room(result, ticket.claim.namespace, lacks)
        short = {name: room[name] for name in beyond(lacks, room)}
        behind = {name: first_short[name] for name in lacks if name in first_short} if possible else {}
        if granting and not short and not behind:
            granted |= _grant(result, ticket, lacks)
        if possible and result.terms.ordered:
            first_short = dict.fromkeys(short, ticket) | first_short
        if not granting:
            result.waiting += 1
            ticket.waiting, ticket.short, ticket.behind = True, short, behind
            if possible:
                position += 1
                ticket.position = position
            counted = {name: lacks[name] for name in short if name in hard and name not in behind}
            add_to(result.exhaustions, counted)
    return granted


def _room(result: Ordering, namespace: str, lacks: Amounts) -> Amounts:
    """What a namespace already pays for without a claim, its own claims may take over."""
    own, hard, claimed = result.retained.get(namespace, {}), result.terms.hard, result.total_claimed
    return {
        name: min(
            result.available.get(name, 0) + own.get(name, 0), max(0, hard.get(name, 0) - claimed.get(name, 0))
        )
        for name in lacks
    }


def _grant(result: Ordering, ticket: Ticket, lacks: Amounts) -> bool:
    namespace, held = ticket.claim.namespace, dict(ticket.held or {})
    add_to(held, lacks)
    growth = grant_size(ticket, held) - grant_size(ticket, ticket.held)
    if growth > max(result.space, 0):
        return False
    ticket.held = held
    result.space -= growth
    own = result.retained.pop(namespace, {})
    for name, size in beyond(lacks, own).items():
        result.available[name] -= size
    if rest := beyond(own, lacks):
        result.retained[namespace] = rest
    add_to(result.claimed.setdefault(namespace, {}), lacks)
    add_to(result.total_claimed, lacks)
    return True

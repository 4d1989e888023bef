"""Charges each allocated claim once.

A claim that one bound pod has to itself is part of that pod's record, so evicting the pod frees it in a trial
as it does in the cluster. While a hold stands for a claim, the hold is the charge. Any other claim is charged
under its own name.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from extender.devices.cards import Assignment, Share
from extender.devices.dra.catalogue import Catalogue
from extender.devices.dra.claims import Claim, Given, Key, Reference
from extender.devices.dra.devices import Device, DeviceKey
from extender.devices.dra.wants import Claims, Filter, Want, read_wants
from extender.devices.selection import Selection
from extender.ledger.dra.shapes import ClaimShapes
from extender.ledger.records import PodRecord, PodState
from extender.ledger.shapes import Shape
from extender.model.disruption import Disruption
from extender.model.objects import PodSpec
from extender.model.requests import BEST_EFFORT
from extender.model.wording import timestamp

if TYPE_CHECKING:
    from extender.ledger.ledger import Ledger

K = TypeVar("K")
V = TypeVar("V")

_NOTHING = Shape({}, (), (), BEST_EFFORT, 0, Selection("binpack", "binpack"), PodSpec(), "")
_NEVER_EVICTED = 2**31


@dataclass(slots=True)
class User:
    """A pod that has claims."""

    # As it was read, without them.
    base: PodRecord
    references: tuple[Reference, ...]
    # The claim that was made for its plain request.
    extended: str = ""
    # Its hold, which stands in from the sight of its bind until that of its allocations.
    guess: PodRecord | None = None
    # When it was last seen. Its claims are freed a moment after that.
    left: str | None = None

    @property
    def keys(self) -> list[Key]:
        names = [each.claim for each in self.references] + [self.extended]
        return [(self.base.namespace, name) for name in names if name]


class ClaimBooks:
    def __init__(self, ledger: "Ledger", catalogue: Catalogue) -> None:
        self.claims: dict[Key, Claim] = {}
        self.users: dict[str, User] = {}
        # Marked by fastfit for an allocation, and without one.
        self.unfinished: set[Key] = set()
        # Made by fastfit for a plain request, and reserved.
        self.plain: set[Key] = set()
        self.shapes = ClaimShapes(ledger.settings.resources.count)
        self._ledger = ledger
        self._catalogue = catalogue
        # Tuples, since nearly each has one member.
        self._named_by: dict[Key, tuple[str, ...]] = {}
        self._reserved_for: dict[str, tuple[Key, ...]] = {}
        self._on_device: dict[DeviceKey, tuple[Key, ...]] = {}
        # By owner, the charges that are no pod's.
        self._charged: dict[str, PodRecord] = {}

    def put_claim(self, key: Key, new: Claim | None) -> set[str]:
        """Return the UIDs of the pods that it bears on."""
        old = self.claims.pop(key, None)
        self.unfinished.discard(key)
        if new is not None and new.allocated_for and not new.allocated:
            self.unfinished.add(key)
        self.plain.discard(key)
        if new is not None and new.for_plain_request and new.allocated_for in new.users:
            self.plain.add(key)
        if old is not None:
            _unlink(self._reserved_for, old.users, key)
            _unlink(self._on_device, {each.device for each in old.given}, key)
        if new is not None:
            self.claims[key] = new
            _link(self._reserved_for, new.users, key)
            _link(self._on_device, {each.device for each in new.given}, key)
        return set(self.naming(key))

    def put_user(self, uid: str, new: User | None) -> None:
        if old := self.users.pop(uid, None):
            _unlink(self._named_by, set(old.keys), uid)
        if new is not None:
            self.users[uid] = new
            _link(self._named_by, set(new.keys), uid)

    def naming(self, key: Key) -> tuple[str, ...]:
        return self._named_by.get(key, ())

    def reserved_for(self, uid: str) -> tuple[Key, ...]:
        return self._reserved_for.get(uid, ())

    def on_devices(self, devices: Iterable[Device]) -> set[Key]:
        return {key for device in devices for key in self._on_device.get(device.key, ())}

    def node_of(self, claim: Claim) -> str:
        """Empty if none of its devices is listed."""
        return next((device.node for _, device in self._listed(claim)), "")

    def charged_apart(self, uid: str) -> Iterator[tuple[str, str]]:
        """The owner and node of each claim that is reserved for that pod alone, and charged by itself."""
        for key in self.reserved_for(uid):
            if (record := self._charged.get(_owner(key))) and self.claims[key].users == (uid,):
                yield _owner(key), record.node

    def apart(self) -> Mapping[str, PodRecord]:
        """By owner, the charges that are no pod's and no hold's."""
        return self._charged

    def is_held(self, claim: Claim, uid: str) -> bool:
        """Whether that pod's hold stands for the claim."""
        hold = self._ledger.holds.get(uid)
        if hold is None or not hold.pod.cards or hold.pod.node != self.node_of(claim):
            return False
        claims = hold.pod.shape.claims
        if claims is None or not claims.chosen:
            return claim.users == (uid,)
        if hold.pod.shape.claimed_at_bind:
            held = [share.card for shares in hold.pod.cards for share in shares if claim.users == (uid,)]
        else:
            names = {each.name for each in self._references(uid) if each.claim == claim.name}
            pairs = zip(claims.wants, hold.pod.cards, strict=False)
            held = [share.card for want, shares in pairs if want.claim in names for share in shares]
        return sorted(held) == sorted(device.card for _, device in self._listed(claim))

    def bound(self, user: User, chosen: bool) -> PodRecord:
        """A bound pod's record, with the claims that are charged as part of it."""
        base = user.base
        claims = [self.claims.get(key) for key in user.keys]
        if user.guess is not None and all(claim and claim.allocated for claim in claims):
            user.guess = None
        if user.guess is not None:
            wanted = user.guess.shape.claims
            shape = self.shapes.of(base.shape, wanted) if wanted else base.shape
            return replace(base, shape=shape, cards=user.guess.cards)
        own = {claim.name: claim for claim in claims if claim and self._is_part_of(claim, user)}
        if user.extended in own:
            return replace(base, cards=self._by_request(own[user.extended])[1])
        wants: list[Want] = []
        cards: Assignment = ()
        for reference in user.references:
            if claim := own.pop(reference.claim, None):
                requests, shares = self._by_request(claim)
                wants += _wants(reference.name, claim, requests, shares)
                cards += shares
        shares_one = any(claim and claim.given and not self._is_part_of(claim, user) for claim in claims)
        if not (wants or shares_one):
            return base
        shape = self.shapes.of(base.shape, Claims(tuple(wants), chosen, base.node if shares_one else ""))
        return replace(base, shape=shape, cards=cards or base.cards)

    def charge(self, key: Key) -> None:
        """Charge the claim by itself, unless something else stands for it."""
        claim, record = self.claims.get(key), None
        if claim is not None and (node := self.node_of(claim)) and not self._is_carried(claim):
            requests, shares = self._by_request(claim)
            record = PodRecord(
                uid=_owner(key),
                namespace=claim.namespace,
                name=f"claim:{claim.name}",
                packed_version="",
                shape=self.shapes.of(_NOTHING, Claims(tuple(_wants("", claim, requests, shares)), node=node)),
                node=node,
                cards=shares,
                priority=_NEVER_EVICTED,
                state=PodState(running=True),
                static=True,
                disruption=Disruption(daemon=True),
            )
        self.set_charge(_owner(key), record)

    def charge_departed(self, user: User) -> None:
        """Until its claims are freed, a pod that has gone counts as one that is leaving."""
        user.guess, uid = None, user.base.uid
        record = self.bound(user, chosen=False)
        if not any(self._is_part_of(self.claims[key], user) for key in self.reserved_for(uid)):
            self.put_user(uid, None)
            self.set_charge(uid, None)
            return
        wanted = record.shape.claims or Claims(tuple(Want("", "", Filter(""), len(s)) for s in record.cards))
        self.set_charge(uid, replace(record, shape=self.shapes.of(_NOTHING, wanted), deleted=user.left))

    def note_departure(self, user: User) -> None:
        user.left = user.base.deleted or timestamp(self._ledger.clock())

    def set_charge(self, owner: str, new: PodRecord | None) -> None:
        old = self._charged.pop(owner, None)
        if new is not None:
            self._charged[owner] = new
        if not (old and new and old.charges_like(new)) and (old or new):
            self._ledger.recharge(owner, old, new)

    def _is_carried(self, claim: Claim) -> bool:
        for uid in claim.users:
            if self.is_held(claim, uid):
                return True
            if (user := self.users.get(uid)) and self._is_part_of(claim, user):
                return True
        return False

    def _is_part_of(self, claim: Claim, user: User) -> bool:
        base = user.base
        if claim.users != (base.uid,) or claim.key not in user.keys:
            return False
        if not base.node or self.node_of(claim) != base.node:
            return False
        # One record cannot hold both a plugin's cards and a claim's.
        if claim.name == user.extended:
            return not base.cards and len({ask.resource for ask in base.shape.asks}) == 1
        return not base.shape.asks

    def _references(self, uid: str) -> tuple[Reference, ...]:
        return self.users[uid].references if uid in self.users else ()

    def _listed(self, claim: Claim) -> Iterator[tuple[Given, Device]]:
        """A device that no slice lists is charged to no other, and counts again when it is back."""
        for given in claim.given:
            if device := self._catalogue.devices.get(given.device):
                yield given, device

    def _by_request(self, claim: Claim) -> tuple[list[str], Assignment]:
        found: dict[str, list[Share]] = {}
        for given, device in self._listed(claim):
            taken = None if given.taken is None else dict(given.taken)
            found.setdefault(given.request, []).append(device.share(taken))
        return list(found), tuple(map(tuple, found.values()))


def _wants(name: str, claim: Claim, requests: list[str], cards: Assignment) -> Iterator[Want]:
    """As the spec has them. A request that fastfit cannot read gets no class, so it fits nowhere else."""
    written = {want.request: want for want in read_wants(name, claim.spec)}
    for request, shares in zip(requests, cards, strict=True):
        yield written.get(request) or Want(name, request, Filter(""), len(shares))


def _owner(key: Key) -> str:
    return f"claim {key[0]}/{key[1]}"


def _link(index: dict[K, tuple[V, ...]], keys: Iterable[K], value: V) -> None:
    for key in keys:
        index[key] = (*index.get(key, ()), value)


def _unlink(index: dict[K, tuple[V, ...]], keys: Iterable[K], value: V) -> None:
    for key in keys:
        if rest := tuple(each for each in index.pop(key, ()) if each != value):
            index[key] = rest

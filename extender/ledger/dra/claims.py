"""Slices, classes and claims, and the pods that have them."""

import dataclasses
from collections.abc import Container, Iterable, Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from extender.cluster.interface import is_at_least
from extender.devices.dra.catalogue import Catalogue, Match
from extender.devices.dra.claims import Claim, Key, Reference, plain_claim_of, references, unpack_spec
from extender.devices.dra.plain import can_be_claimed
from extender.devices.dra.wants import ANY_WAY, Claims, Filter, Refusal, filters_of, unsupported
from extender.ledger.dra.books import ClaimBooks, User
from extender.ledger.dra.nodes import with_devices
from extender.ledger.dra.shapes import Narrowed, Need, asks_for_cards, narrowed, read_claims, with_copies
from extender.ledger.nodes import NodeRecord
from extender.ledger.records import PodRecord
from extender.ledger.shapes import Shape
from extender.model.decoding import decode
from extender.model.dra import ClaimSpec, DeviceClass, SliceSpec
from extender.model.objects import Pod

if TYPE_CHECKING:
    from extender.ledger.ledger import Ledger

# On the pod template that an App stores: its claims' specs, by the pod's names for them. Their templates
# may not exist yet. A real pod has a name, and is never read this way.
CLAIM_SPECS = "fastfit.dev/claim-specs"


class _CardsByNode:
    def __init__(self) -> None:
        self.by_node: dict[str, frozenset[str]] = {}
        self._all: frozenset[str] | None = None

    def put(self, node: str, cards: frozenset[str]) -> None:
        if cards != self.by_node.pop(node, frozenset()):
            self._all = None
        if cards:
            self.by_node[node] = cards

    def all(self) -> frozenset[str]:
        if self._all is None:
            self._all = frozenset().union(*self.by_node.values())
        return self._all


class Dra:
    """Each `apply` returns whether it was news, and changes nothing if it raises InvalidInputError."""

    def __init__(self, ledger: "Ledger") -> None:
        self.catalogue = Catalogue()
        self.claim_books = ClaimBooks(ledger, self.catalogue)
        self.templates: dict[Key, bytes] = {}
        # The scheduler whose pods get their devices from fastfit. Empty while kube-scheduler chooses them.
        self.profile = ""
        # Until the claims have been listed, devices are left out: they would all look free.
        self.counting = False
        # Whether any pod without claims must be kept off some cards.
        self.bars_cards = False
        # The claims whose allocation has been sent, with no word of the outcome.
        self.assumed: set[Key] = set()
        self._ledger = ledger
        self._resource = ledger.settings.resources.count
        # The cards that no plain request may have, and those that none may have outside `profile`.
        self._barred, self._barred_outside = _CardsByNode(), _CardsByNode()
        # In a copy of a ledger: by its id, the real card that each imaginary one is like.
        self.likenesses: dict[str, str] = {}
        # The claims that are known from a write or a read, ahead of the watch.
        self._ahead: set[Key] = set()
        # Waiting pods whose records are out of date.
        self._stale: set[str] = set()

    def imitate(self, real: "Dra", gone: Container[str]) -> None:
        """For a copy of a ledger, which has its cards already. Claims on nodes that are `gone` go too."""
        self.catalogue, self.profile, self.bars_cards = real.catalogue, real.profile, real.bars_cards
        self._barred.by_node = dict(real._barred.by_node)
        self._barred_outside.by_node = dict(real._barred_outside.by_node)
        for owner, record in list(real.claim_books.apart().items()):
            if record.node not in gone:
                self.claim_books.set_charge(owner, record)

    def start_counting(self) -> None:
        if not self.counting:
            self.counting = True
            self._review_all()

    def apply_slice(self, name: str, spec: SliceSpec | None) -> bool:
        had_devices = bool(self.catalogue.devices)
        changed = self.catalogue.put_slice(name, spec)
        for node in {device.node for device in changed}:
            self._ledger.review_node(node)
        for key in self.claim_books.on_devices(changed):
            self._review_claim(key, self.claim_books.naming(key))
        if had_devices != bool(self.catalogue.devices):
            self._review_pods(self._waiting())
        return bool(changed)

    def apply_class(self, name: str, device_class: DeviceClass | None) -> bool:
        changed = self.catalogue.put_class(name, device_class)
        if changed:
            self._review_all()
            self._ledger.note_room()
        return changed

    def apply_template(self, key: Key, packed_spec: bytes | None) -> bool:
        old = self.templates.pop(key, None)
        if packed_spec is not None:
            self.templates[key] = packed_spec
        if old != packed_spec:
            self._review_pods(
                uid for uid in self._waiting() if self.claim_books.users[uid].base.namespace == key[0]
            )
        return old != packed_spec

    def apply_claim(self, key: Key, claim: Claim | None) -> bool:
        """From the watch or a list. What fastfit has written since is not undone by it."""
        old = self.claim_books.claims.get(key)
        if key in self._ahead and old and claim and old.uid == claim.uid and _no_newer(claim, old):
            return False
        self._ahead.discard(key)
        return self._put_claim(key, claim)

    def learn(self, claim: Claim) -> None:
        """From the reply to a call."""
        old = self.claim_books.claims.get(claim.key)
        # The watch may be ahead, and have shown its end. Nothing would remove it again.
        if old is not None and old.uid == claim.uid and not _no_newer(claim, old):
            self._ahead.add(claim.key)
            self._put_claim(claim.key, claim)

    def assume(self, claim: Claim) -> bool:
        """Count a write that is about to be sent, until the claim is seen with a newer version.

        It names the present version, so only then is its outcome known. False if that has passed already.
        """
        old = self.claim_books.claims.get(claim.key)
        if old is None or (old.uid, old.version) != (claim.uid, claim.version):
            return False
        self._ahead.add(claim.key)
        self._put_claim(claim.key, claim)
        self.assumed.add(claim.key)
        return True

    def with_devices(self, node: NodeRecord) -> NodeRecord:
        if not self.counting:
            return node
        if not (devices := self.catalogue.on_node(node.name)):
            self.forget_node(node.name)
            return node
        serving = self.serving_class()
        match = self.catalogue.match_on(Filter(serving), node.name) if serving else Match()
        served = match.choosable if self.profile else match.cards
        if match.error and not self.profile:
            # kube-scheduler has a CEL of its own, and offers only the nodes where the class has a device.
            served = frozenset(device.card for device in devices)
        offered = with_devices(node, devices, served, self._ledger.settings)
        self.catalogue.contest(node.name, offered.contested)
        # Outside the profile kube-scheduler would allocate them, and a pool has only one allocator.
        own = frozenset(card.id for card in offered.node.cards if card.dra) & served
        self._bar(
            node.name, offered.for_claims_only, offered.for_claims_only | (own if self.profile else set())
        )
        return offered.node

    def forget_node(self, name: str) -> None:
        self._bar(name, frozenset(), frozenset())

    def serving_class(self) -> str:
        """The DeviceClass behind plain requests for cards, or ""."""
        return self.catalogue.serving(self._resource)

    def why_not_served(self, resource: str) -> str:
        """Why the class behind plain requests for that resource cannot be followed, or ""."""
        name = self.serving_class() if resource == self._resource else ""
        error = self.catalogue.match(Filter(name)).error if name else ""
        return error and f"DeviceClass {name} serves {resource}, but fastfit {error}"

    def narrowed(self, shape: Shape) -> Narrowed:
        """For a shape with claims, or for any while `bars_cards`."""
        result = Narrowed(shape)
        if shape.claims:
            result = narrowed(shape, self.catalogue, self._resource, self.likenesses)
        if not (self.bars_cards and shape.asks) or shape.asks_by_claim or shape.claims is ANY_WAY:
            return result
        barred = (self._barred if shape.devices_chosen else self._barred_outside).all()
        if self.likenesses:
            barred = with_copies(barred, self.likenesses)
        own = shape.selection.avoid_ids
        # A union with nothing would still copy every id.
        selection = replace(shape.selection, avoid_ids=own | barred if own else barred)
        return result._replace(shape=dataclasses.replace(result.shape, selection=selection))

    def read(self, pod: Pod, base: PodRecord) -> PodRecord:
        """A pod that is to be placed, with what its claims ask for."""
        own, known = references(pod), self.claim_books.users.get(base.uid)
        if known and known.base.namespace == base.namespace and not all(each.claim for each in own):
            # The watch may be ahead of whoever sent the pod.
            made = {each._replace(claim=""): each for each in known.references}
            own = tuple(made.get(each, each) for each in own)
        text = "" if pod.metadata.name else pod.metadata.annotations.get(CLAIM_SPECS, "")
        specs = decode(text.encode(), dict[str, ClaimSpec], CLAIM_SPECS) if text else {}
        return self._waiting_record(base, own, specs)

    def current(self, pod: PodRecord) -> PodRecord:
        """A waiting pod that was read earlier, as its claims stand now."""
        user = self.claim_books.users.get(pod.uid)
        if user is None or user.base.node or not user.references:
            return pod
        return self._waiting_record(user.base, user.references, {})

    def are_for_cards(self, pod: Pod, namespace: str) -> bool | None:
        """Whether any of a new pod's claims is. None if none is known to be, and some are not known."""
        specs = (self.spec_of(namespace, each) for each in references(pod))
        answers = {None if spec is None else asks_for_cards(spec, self.catalogue) for spec in specs}
        if True in answers:
            return True
        return None if None in answers else False

    def unallocated(self, uid: str) -> list[Key]:
        """The claims for cards that a waiting pod names, and that have no devices yet."""
        user = self.claim_books.users.get(uid)
        claims = filter(None, map(self.claim_books.claims.get, user.keys if user else ()))
        return [
            each.key for each in claims if not each.allocated and asks_for_cards(each.spec, self.catalogue)
        ]

    def has_classes_for(self, spec: ClaimSpec) -> bool:
        return all(each.device_class in self.catalogue.classes for each in filters_of(spec))

    def admit(self, pod: Pod, base: PodRecord) -> PodRecord:
        """Note a pod that has claims, and return its record. Call `pod_applied` once the ledger has it."""
        old = self.claim_books.users.get(base.uid)
        if old is not None and old.left:
            self.claim_books.set_charge(base.uid, None)
        user = User(base, references(pod), plain_claim_of(pod), old.guess if old else None)
        hold = self._ledger.holds.get(base.uid)
        if hold and hold.pod.node == base.node and hold.pod.cards and not base.cards and user.keys:
            user.guess = hold.pod
        self.claim_books.put_user(base.uid, user)
        return self._record(user)

    def pod_applied(self, uid: str) -> None:
        for key in self.claim_books.reserved_for(uid):
            self.claim_books.charge(key)

    def pod_removed(self, uid: str) -> None:
        user = self.claim_books.users[uid]
        if user.base.node:
            self.claim_books.note_departure(user)
            self.claim_books.charge_departed(user)
        else:
            self.claim_books.put_user(uid, None)
        self.pod_applied(uid)

    def hold_changed(self, uid: str) -> None:
        """Records are not touched here, since whoever changed the hold may be going through them."""
        if self.claim_books.reserved_for(uid):
            self.pod_applied(uid)
            self._stale.add(uid)

    def review_stale(self) -> None:
        stale, self._stale = self._stale, set()
        self._review_pods(stale)

    def leader(self, key: Key, uid: str) -> PodRecord | None:
        """The hold of another pod that is about to have this claim allocated."""
        for other in self.claim_books.naming(key):
            hold = self._ledger.holds.get(other)
            if other != uid and hold and (claims := hold.pod.shape.claims) and claims.chosen:
                names = {
                    each.name for each in self.claim_books.users[other].references if each.claim == key[1]
                }
                if any(want.claim in names for want in claims.wants):
                    return hold.pod
        return None

    def _bar(self, node: str, cards: frozenset[str], outside: frozenset[str]) -> None:
        self._barred.put(node, cards)
        self._barred_outside.put(node, outside)
        self.bars_cards = bool(self._barred_outside.by_node)

    def _put_claim(self, key: Key, claim: Claim | None) -> bool:
        old = self.claim_books.claims.get(key)
        uids = self.claim_books.put_claim(key, claim)
        self.assumed.discard(key)
        if claim is not None:
            self._ledger.holds.on_change = self.hold_changed
        changed = old is None or claim is None or replace(old, version=claim.version) != claim
        if changed:
            self._review_claim(key, uids)
        return changed and old is not claim

    def _review_claim(self, key: Key, uids: Iterable[str]) -> None:
        self._review_pods(uids)
        self.claim_books.charge(key)

    def _review_all(self) -> None:
        for node in list(self.catalogue.nodes):
            self._ledger.review_node(node)
        self._review_pods(self._waiting())

    def _review_pods(self, uids: Iterable[str]) -> None:
        for uid in list(uids):
            if (user := self.claim_books.users.get(uid)) is None:
                continue
            if user.left:
                self.claim_books.charge_departed(user)
                continue
            old, new = self._ledger.pods[uid], self._record(user)
            if old.shape is not new.shape or old.cards != new.cards:
                self._ledger.copy_pod(new)
                if not new.node:
                    self._ledger.note_room()

    def _waiting(self) -> list[str]:
        return [uid for uid in self._ledger.pending if uid in self.claim_books.users]

    def _record(self, user: User) -> PodRecord:
        if user.base.node:
            return self.claim_books.bound(user, user.base.scheduler == self.profile)
        return self._waiting_record(user.base, user.references, {})

    def _waiting_record(
        self, base: PodRecord, own: tuple[Reference, ...], specs: Mapping[str, ClaimSpec]
    ) -> PodRecord:
        chosen = base.scheduler == self.profile
        if chosen and not own and can_be_claimed(base.shape.asks, self._resource):
            return replace(base, shape=self.claim_books.shapes.of(base.shape, Claims(chosen=True)))
        if not own or not (self.profile or specs or (self.counting and self.catalogue.devices)):
            return base
        # A pod may name one claim twice.
        distinct = {each.claim or (each.name,): each for each in reversed(own)}.values()
        needs = [self._need(base, each, specs.get(each.name), chosen) for each in own if each in distinct]
        claims = read_claims(needs, base.shape, self.catalogue, chosen, trusting=chosen or bool(specs))
        unallocated = (need.spec for need in needs if need.spec and not need.node)
        if self.profile and not chosen and any(asks_for_cards(spec, self.catalogue) for spec in unallocated):
            text = f"only fastfit allocates these devices; set schedulerName: {self.profile}"
            claims = Claims(refusal=Refusal("ClaimForOtherProfile", text))
        return replace(base, shape=self.claim_books.shapes.of(base.shape, claims))

    def _need(self, pod: PodRecord, reference: Reference, spec: ClaimSpec | None, chosen: bool) -> Need:
        key, name = (pod.namespace, reference.claim), reference.name
        spec, claim = spec or self.spec_of(pod.namespace, reference), self.claim_books.claims.get(key)
        if claim is None or self.claim_books.is_held(claim, pod.uid):
            return Need(name, spec)
        if claim.deleting:
            return Need(name, spec, refusal=Refusal("ClaimNotFound", f"claim {claim.name} is being deleted"))
        if claim.allocated:
            if node := self.claim_books.node_of(claim):
                return Need(name, spec, node)
            return Need(name, spec, refusal=unsupported(f"claim {claim.name}, whose devices no slice lists"))
        if not chosen or len(self.claim_books.naming(key)) < 2:
            return Need(name, spec)
        if pod.in_group:
            return Need(name, spec, refusal=unsupported("a gang whose members share an unallocated claim"))
        leader = self.leader(key, pod.uid)
        return Need(name, spec, leader.node if leader else "")

    def spec_of(self, namespace: str, reference: Reference) -> ClaimSpec | None:
        if claim := self.claim_books.claims.get((namespace, reference.claim)):
            return claim.spec
        packed = self.templates.get((namespace, reference.template))
        return None if packed is None else unpack_spec(packed)


def _no_newer(claim: Claim, than: Claim) -> bool:
    return is_at_least(than.version, claim.version)

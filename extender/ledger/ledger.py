"""Who holds what: nodes, pods, holds and quotas."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from extender.devices.sources import NVIDIA_METER, device_sources
from extender.devices.static_mig import is_instance
from extender.ledger.books import Books
from extender.ledger.dra.claims import Dra
from extender.ledger.dra.nodes import DRA_LABEL, served_by_dra, with_dra_cards
from extender.ledger.holds import Holds
from extender.ledger.loans import Loans
from extender.ledger.mix import Mix
from extender.ledger.nodes import NodeLock, NodeRecord, read_node, read_node_lock, with_pause
from extender.ledger.overlay import Overlay
from extender.ledger.quotas import GpuLimit, Quotas
from extender.ledger.records import PodRecord, read_pod
from extender.ledger.shapes import Shapes
from extender.ledger.tally import NO_GPU, Charge, GpuTotal, Tally, metered
from extender.model.autoscalers import NodeNotes, read_notes
from extender.model.errors import InvalidInputError
from extender.model.objects import Node, Pod, ResourceQuota
from extender.settings.gpu import GpuSettings


class Ledger:
    """Each `apply` returns whether it was news, and changes nothing if it raises InvalidInputError.

    Listeners run in the middle of a change. They note what happened, and ask or change nothing.
    """

    def __init__(self, settings: GpuSettings, clock: Callable[[], float] = time.time) -> None:
        self.settings = settings
        self.clock = clock
        self.sources = device_sources(settings)
        self.books = Books(self.sources)
        # What the Arranger has found: by kind of pod, each node's version, its verdict and the quota needed.
        self.arranged: dict[object, dict[str, tuple[int, int, tuple[tuple[str, GpuTotal], ...]]]] = {}
        self.holds = Holds(self.books, clock, self._freed)
        self.quotas = Quotas(settings)
        self.loans = Loans(
            self.books, self.holds, clock, self._freed, lambda shape: self.dra.narrowed(shape).shape
        )
        self.mix = Mix(self.books.table, settings)
        self.locks: dict[str, NodeLock] = {}
        self.node_notes: dict[str, NodeNotes] = {}
        # The nodes whose lock has stood so long that any other node is a better place for a GPU pod.
        self.stuck: set[str] = set()
        self.pods: dict[str, PodRecord] = {}
        self.pending: dict[str, PodRecord] = {}
        # Called with a node that may have more room, or with "" when a quota changed.
        self.on_room: list[Callable[[str], None]] = []
        # Called with a node that may have less room than was counted on, and any pod that took it.
        self.on_less_room: list[Callable[[str, PodRecord | None], None]] = []
        # Called with a node's name on each of its events.
        self.on_node: list[Callable[[str], None]] = []
        # Called with a pod's old and new record; one is None when it came or went.
        self.on_pod: list[Callable[[PodRecord | None, PodRecord | None], None]] = []
        self._by_name: dict[str, dict[str, PodRecord]] = {}
        self._paused: set[str] = set()
        self._shapes = Shapes(settings)
        # Nodes on which a pod has been seen to get its cards from a DeviceClass.
        self.dra_nodes: set[str] = set()
        self.dra = Dra(self)
        # The nodes that have cards from DRA, as they are without them.
        self._as_read: dict[str, NodeRecord] = {}

    @property
    def nodes(self) -> Mapping[str, NodeRecord]:
        return self.books.nodes

    def pods_in(self, namespace: str) -> Mapping[str, PodRecord]:
        """By name."""
        return self._by_name.get(namespace, {})

    def tally(self, node: str) -> Tally:
        """What is used of a node, holds included."""
        self.refresh()
        return self.books.accounts[node].tally

    def charges(self, node: str) -> Mapping[str, Charge]:
        """By owner: a pod's UID, or a slot's key. Empty for a node that is not known."""
        account = self.books.accounts.get(node)
        return account.charges if account else {}

    def charged(self, node: str) -> list[tuple[str, PodRecord]]:
        """The owner and the pod of each charge."""
        return [(owner, charge.pod) for owner, charge in self.charges(node).items()]

    def version(self, node: str) -> int:
        """Changes whenever the node or a charge on it does."""
        return self.books.accounts[node].version

    def charged_on(self, uid: str) -> str:
        """The node on which the pod is held or bound, or ""."""
        own = hold.pod if (hold := self.holds.get(uid)) else self.pods.get(uid)
        return own.node if own else ""

    def occupant(self, uid: str) -> PodRecord | None:
        """The pod, also if it has gone and its claims are still to be freed."""
        return self.pods.get(uid) or self.dra.claim_books.apart().get(uid)

    def allocation(self, pod: PodRecord) -> dict[str, str]:
        """The annotations that tell the plugins which cards a placed pod has. Claims need none."""
        shape, node = pod.shape, self.nodes.get(pod.node)
        if node is not None and node.has_by_claim(pod):
            return {}
        cards = node.cards if node else ()
        return self.sources.write_assignment(
            shape.asks, pod.cards, shape.containers, pod.node, cards, self.clock()
        )

    def advertises(self, resource: str) -> bool:
        """Whether any node has a device plugin for it."""
        return any(self.sources.advertised(resource, node.allocatable) for node in self.nodes.values())

    def is_guest(self, node: str) -> bool:
        return node in self.books.guests

    def under_quota(self, pod: PodRecord) -> bool:
        """Whether pods on other nodes bear on its fit, through a GPU quota or a sharing pool."""
        if pod.shape.asks and self.loans.covers(pod.namespace):
            return True
        return bool(self.limits_on(pod))

    def limits_on(self, pod: PodRecord) -> Mapping[str, GpuLimit]:
        """By meter, the limits of its namespace that count the pod's cards."""
        limits = self.quotas.limits(pod.namespace)
        if not limits:
            return limits
        meters = (self.meter_of(ask.resource) for ask in pod.shape.asks)
        return {meter: limits[meter] for meter in meters if meter in limits}

    def meter_of(self, resource: str) -> str:
        """Cards that no quota counts are a meter of their own, which has no limit."""
        return NVIDIA_METER if is_instance(resource) else self.sources.meter_of.get(resource, resource)

    def gpu_namespaces(self) -> Collection[str]:
        return {key.partition("/")[0] for key in self.books.namespaces}

    def settle(self, most: int) -> bool:
        """Recompute up to `most` changed nodes ahead of the next question. Return whether that was all."""
        return self.books.settle(most)

    def gpu_used(self, namespace: str, meter: str = NVIDIA_METER) -> GpuTotal:
        """At real size, holds included."""
        self.refresh()
        return self.books.namespaces.get(metered(namespace, meter), NO_GPU)

    def overlay(self) -> Overlay:
        return Overlay(self.books)

    def refresh(self) -> None:
        self.holds.expire()
        self.books.settle()
        self.mix.publish()

    def read(self, pod: Pod) -> PodRecord:
        """Read a pod that is to be placed, without recording it."""
        record = self.read_any(pod)
        if record.shape.problem:
            raise InvalidInputError(f"pod {record.full_name}: {record.shape.problem}")
        return record

    def read_any(self, pod: Pod) -> PodRecord:
        """As `read`, even if fastfit could never place it. Another scheduler may."""
        record = read_pod(pod, self._shapes, placing=True)
        by_claim = pod.spec.resource_claims or record.scheduler == self.dra.profile
        return self.dra.read(pod, record) if by_claim else record

    def apply_node(self, node: Node) -> bool:
        record = read_node(node, self.settings)
        self.node_notes[record.name] = read_notes(node.metadata)
        return self._put_node(record, read_node_lock(node))

    def set_paused(self, name: str, paused: bool) -> None:
        """Give out none of that node's shared cards, or do so again."""
        if paused:
            self._paused.add(name)
        else:
            self._paused.discard(name)
        if name in self.nodes:
            self._put_node(with_pause(self._as_read.get(name, self.nodes[name]), paused), self.locks[name])

    def review_node(self, name: str) -> None:
        """Its cards from DRA may have changed."""
        if name in self.nodes:
            self._put_node(self._as_read.get(name, self.nodes[name]), self.locks[name])

    def recharge(self, owner: str, old: PodRecord | None, new: PodRecord | None) -> None:
        """Replace a charge that is no pod's and no hold's."""
        if old is not None:
            self.books.refund(owner, old.node)
            self._freed(old.node)
        if new is not None:
            self.books.charge(owner, new)
            self._taken(new.node)

    def note_room(self) -> None:
        """A waiting pod may fit now, on any node."""
        self._freed("")

    def _put_node(self, record: NodeRecord, lock: NodeLock) -> bool:
        if record.name in self._paused:
            record = with_pause(record, True)
        record = self._with_dra(record)
        changed = record != self.nodes.get(record.name)
        if changed:
            if record.name not in self.nodes:
                self.mix.node_came_or_went(len(self.nodes))
            self.books.set_node(record)
            self._freed(record.name)
            self._taken(record.name)
        self.locks[record.name] = lock
        self.books.table.set_locked(record.name, lock.lock is not None)
        for listener in self.on_node:
            listener(record.name)
        return changed

    def copy_node(self, record: NodeRecord) -> None:
        """Take a node as another ledger has it. It is not locked here."""
        self._put_node(record, NodeLock(None, ""))

    def copy_pod(self, record: PodRecord) -> None:
        """Take a pod as another ledger has it, or as a trial placed it."""
        self._replace(self.pods.get(record.uid), record)

    def _with_dra(self, read: NodeRecord) -> NodeRecord:
        record = self.dra.with_devices(read)
        if record is read and (read.name in self.dra_nodes or read.labels.get(DRA_LABEL) == "true"):
            record = with_dra_cards(read, self.settings)
        self._as_read.pop(read.name, None)
        if record is not read:
            self._as_read[read.name] = read
        return record

    def remove_node(self, name: str) -> bool:
        if name not in self.nodes:
            return False
        self.mix.node_came_or_went(len(self.nodes))
        self.books.remove_node(name)
        del self.locks[name]
        self.node_notes.pop(name, None)
        self.dra_nodes.discard(name)
        self._as_read.pop(name, None)
        self.dra.forget_node(name)
        self._taken(name)
        for listener in self.on_node:
            listener(name)
        return True

    def apply_pod(self, pod: Pod) -> bool:
        if pod.finished:
            return self.remove_pod(pod.uid)
        if not pod.metadata.name:
            raise InvalidInputError("a pod has no metadata.name")
        old = self.pods.get(pod.uid)
        if old is not None and old.packed_version and old.version == pod.metadata.resource_version:
            return False
        new = read_pod(pod, self._shapes)
        namesake = self.pods_in(new.namespace).get(new.name)
        if namesake is not None and namesake.uid != new.uid:
            self.remove_pod(namesake.uid)
        if (
            pod.spec.resource_claims
            or pod.status.extended_resource_claim_status
            or new.scheduler == self.dra.profile
        ):
            new = self.dra.admit(pod, new)
        self._replace(old, new)
        if self.dra.counting:
            self.dra.pod_applied(new.uid)
        if new.node and served_by_dra(pod, self.settings):
            self.dra_nodes.add(new.node)
            self.review_node(new.node)
        return old is None or not old.charges_like(new)

    def remove_pod(self, uid: str) -> bool:
        self.holds.release(uid)
        old = self.pods.get(uid)
        if old is not None:
            self._replace(old, None)
            if uid in self.dra.claim_books.users:
                self.dra.pod_removed(uid)
        return old is not None

    def apply_quota(self, quota: ResourceQuota) -> bool:
        return self._quota_changed(self.quotas.apply(quota))

    def remove_quota(self, namespace: str, name: str) -> bool:
        return self._quota_changed(self.quotas.remove(namespace, name))

    @contextmanager
    def visited_by(self, nodes: Sequence[Node]) -> Iterator[None]:
        """Show the kernel, for one question with no await in it, those of `nodes` that the ledger lacks."""
        guests = {
            n.metadata.name: read_node(n, self.settings) for n in nodes if n.metadata.name not in self.nodes
        }
        with self.books.visited_by(guests):
            yield

    def _replace(self, old: PodRecord | None, new: PodRecord | None) -> None:
        self.mix.replace(old.shape if old else None, new.shape if new else None)
        if old is not None:
            self._unlist(old)
        if new is not None:
            self.pods[new.uid] = self._by_name.setdefault(new.namespace, {})[new.name] = new
            if not new.node:
                self.pending[new.uid] = new
        if old and old.node and not (new and old.charges_like(new)):
            self.books.refund(old.uid, old.node)
            self._freed(old.node)
        if new and new.node:
            expected = hold.pod if (hold := self.holds.get(new.uid)) else old
            self.holds.redeem(new)
            self.books.charge(new.uid, new)
            if expected is None or not expected.charges_like(new):
                self._taken(new.node, new)
        for listener in self.on_pod:
            listener(old, new)

    def _unlist(self, pod: PodRecord) -> None:
        del self.pods[pod.uid]
        self.pending.pop(pod.uid, None)
        names = self._by_name[pod.namespace]
        del names[pod.name]
        if not names:
            del self._by_name[pod.namespace]

    def _quota_changed(self, changed: bool) -> bool:
        if changed:
            self._freed("")
        return changed

    def _taken(self, node: str, pod: PodRecord | None = None) -> None:
        for listener in self.on_less_room:
            listener(node, pod)

    def _freed(self, node: str) -> None:
        for listener in self.on_room:
            listener(node)

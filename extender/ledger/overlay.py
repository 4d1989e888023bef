"""What-if: charges added and removed in private, for the length of a question."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from _fastfit.table import Load
from extender.devices.sources import NVIDIA_METER
from extender.ledger.books import Books
from extender.ledger.nodes import NodeRecord
from extender.ledger.records import PodRecord
from extender.ledger.tally import NO_GPU, Charge, GpuTotal, Tally, metered
from extender.model.lending import Use


@dataclass(slots=True)
class _Change:
    # By owner; None removes that owner's charge.
    pods: dict[str, PodRecord | None] = field(default_factory=dict)
    # The account's version when `weighed` was worked out.
    version: int = 0
    weighed: tuple[Tally, Load] | None = None
    # What the changes add to each team's use, with the account's version when that was worked out.
    summary: tuple[int, dict[str, Use]] | None = None


class Overlay:
    """It lies over the ledger as that is at each question, so it may be kept across an await."""

    def __init__(self, books: Books) -> None:
        self._books = books
        self._changes: dict[str, _Change] = {}

    def add(self, owner: str, pod: PodRecord) -> None:
        """Charge a placed pod, instead of whatever that owner has on the node."""
        self._change(pod.node).pods[owner] = pod

    def remove(self, owner: str, node: str) -> None:
        self._change(node).pods[owner] = None

    def undo(self, owner: str, node: str) -> None:
        """Take back an `add` or a `remove`."""
        change = self._change(node)
        change.pods.pop(owner, None)
        if not change.pods:
            del self._changes[node]

    def copy(self) -> "Overlay":
        twin = Overlay(self._books)
        for node, change in self._changes.items():
            twin._changes[node] = _Change(dict(change.pods), change.version, change.weighed, change.summary)
        return twin

    def charges(self, node: str) -> dict[str, Charge]:
        account = self._books.accounts[node]
        charges = dict(account.charges)
        for owner, pod in self._changes[node].pods.items() if node in self._changes else ():
            if pod is None:
                charges.pop(owner, None)
            else:
                charges[owner] = self._books.quote(pod)
        return charges

    def charges_beside(self, other: "Overlay", node: str) -> dict[str, Charge]:
        """The same, with the changes of both."""
        both, none = Overlay(self._books), _Change()
        both._changes[node] = _Change(
            self._changes.get(node, none).pods | other._changes.get(node, none).pods
        )
        return both.charges(node)

    def changes(self, node: str) -> bool:
        return node in self._changes

    def tally(self, node: str) -> Tally:
        self._books.settle()
        return self._weigh(node)[0] if node in self._changes else self._books.accounts[node].tally

    def gpu_used(self, namespace: str, meter: str = NVIDIA_METER) -> GpuTotal:
        self._books.settle()
        key = metered(namespace, meter)
        memory, cores = self._books.namespaces.get(key, NO_GPU)
        for node in self._changes.keys() & self._books.nodes.keys():
            old = self._books.accounts[node].tally.namespaces.get(key, NO_GPU)
            new = self._weigh(node)[0].namespaces.get(key, NO_GPU)
            memory, cores = memory + new.memory - old.memory, cores + new.cores - old.cores
        return GpuTotal(memory, cores)

    def removed(self) -> Iterator[tuple[str, str]]:
        """The owner and the node of each charge that counts as gone."""
        for node, change in self._changes.items():
            yield from ((owner, node) for owner, pod in change.pods.items() if pod is None)

    def summaries(
        self, summarise: Callable[[NodeRecord, Mapping[str, PodRecord | None]], dict[str, Use]]
    ) -> Iterator[dict[str, Use]]:
        """One for each changed node, which is remembered until that node changes again."""
        for node in self._changes.keys() & self._books.nodes.keys():
            change, version = self._changes[node], self._books.accounts[node].version
            if change.summary is None or change.summary[0] != version:
                change.summary = version, summarise(self._books.nodes[node], change.pods)
            yield change.summary[1]

    def loads(self, only: str | None = None) -> list[Load]:
        """For the kernel. A question about one node needs only that node's."""
        nodes = self._changes if only is None else [only] if only in self._changes else []
        return [self._weigh(node)[1] for node in nodes if node in self._books.nodes]

    def unweighed(self) -> list[str]:
        return [node for node, change in self._changes.items() if change.weighed is None]

    def loads_beside(self, other: "Overlay", only: str | None = None) -> list[Load]:
        """The same, with the changes of both."""
        both = Overlay(self._books)
        for node in self._changes.keys() | other._changes.keys() if only is None else [only]:
            own, theirs = self._changes.get(node), other._changes.get(node)
            if own and theirs:
                both._changes[node] = _Change(own.pods | theirs.pods)
            elif change := own or theirs:
                both._changes[node] = change
        return both.loads()

    def _weigh(self, node: str) -> tuple[Tally, Load]:
        change, version = self._changes[node], self._books.accounts[node].version
        if change.weighed is None or change.version != version:
            change.weighed = self._books.foresee(self._books.nodes[node], self.charges(node))
            change.version = version
        return change.weighed

    def _change(self, node: str) -> _Change:
        change = self._changes.setdefault(node, _Change())
        change.weighed = change.summary = None
        return change

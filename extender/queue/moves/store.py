"""The plan under way and the times of recent moves, as a ConfigMap keeps them for the next leader."""

import logging

import msgspec
from msgspec import Struct, field

from extender.cluster.interface import ApiError
from extender.cluster.kinds import Kind
from extender.core.core import Core
from extender.devices.cards import Assignment, WrittenAssignment, assignment_of
from extender.model.decoding import decode
from extender.model.errors import InvalidInputError
from extender.model.objects import Metadata, Pod, Shaped
from extender.queue.moves.planner import Plan
from extender.queue.moves.sequence import Move

log = logging.getLogger(__name__)

NAME = "fastfit-moves"
_CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
_KEY = "moves.json"


class Step(Struct, rename="camel", kw_only=True):
    """One move."""

    uid: str
    controller: tuple[str, str]
    source: str
    source_cards: list[str]
    node: str
    written: WrittenAssignment = field(name="cards")
    # Its name, and what placing its replacement depends on.
    manifest: Pod
    # When it was decided to evict it. This is stored before the eviction is asked for.
    began: float | None = None
    # The creation time of its controller's newest pods then, and their UIDs. Any later pod replaces it.
    newest: float = 0
    known: list[str] = field(default_factory=list)
    # When the pod was first seen to have gone.
    gone_at: float | None = None
    done: bool = False

    def __post_init__(self) -> None:
        assignment_of(self.written)

    @property
    def cards(self) -> Assignment:
        return assignment_of(self.written)

    @property
    def full_name(self) -> str:
        return f"{self.manifest.namespace}/{self.manifest.metadata.name}"


class StoredPlan(Struct, rename="camel", kw_only=True):
    # The pod or the gang, as namespace/name.
    work: str
    # The UIDs and names of its pods, and the nodes on which room is kept for them.
    pods: dict[str, str]
    nodes: list[str]
    steps: list[Step]
    made: float
    # Why no further pod is to be evicted.
    stopped: str = ""


class Record(Struct, rename="camel"):
    plan: StoredPlan | None = None
    # When each move of the last hour began.
    recent: list[float] = field(default_factory=list)


class _ConfigMap(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    data: dict[str, str] = field(default_factory=dict)


def stored_plan(core: Core, plan: Plan) -> StoredPlan:
    return StoredPlan(
        work=plan.work.full_name,
        pods={pod.uid: pod.full_name for pod in plan.work.pods},
        nodes=sorted({pod.node for pod in plan.room}),
        steps=[_step(move, core.ledger.sources.pod_keys) for move in plan.moves],
        made=core.clock(),
    )


async def load(core: Core) -> Record:
    """Raises ApiError. An account that may not read the record cannot have written one."""
    try:
        found = await _get(core)
        return decode(found.data[_KEY].encode(), Record, NAME) if found and _KEY in found.data else Record()
    except InvalidInputError as error:
        log.warning("ignoring ConfigMap %s", error)
    except ApiError as error:
        if error.status != 403:
            raise
    return Record()


async def save(core: Core, record: Record) -> None:
    """Raises ApiError or UnavailableError. A former leader's write fails once the next has written."""
    found, namespace = await _get(core), _namespace(core)
    core.gate.check()
    metadata, data = {"name": NAME}, {_KEY: msgspec.json.encode(record).decode()}
    body = {"apiVersion": "v1", "kind": _CONFIG_MAP.name, "metadata": metadata}
    if found is None:
        # It is made empty, so that an account which could not update a plan never stores one.
        found = decode(await core.cluster.create(_CONFIG_MAP, namespace, body), _ConfigMap, NAME)
        core.gate.check()
    metadata["resourceVersion"] = found.metadata.resource_version
    await core.cluster.replace(_CONFIG_MAP, namespace, NAME, body | {"data": data})


async def _get(core: Core) -> _ConfigMap | None:
    try:
        return decode(await core.cluster.get(_CONFIG_MAP, _namespace(core), NAME), _ConfigMap, NAME)
    except ApiError as error:
        if error.status != 404:
            raise
        return None


def _namespace(core: Core) -> str:
    return core.settings.server.namespace or "default"


def _step(move: Move, read_keys: frozenset[str]) -> Step:
    running, meta = move.mover.running, move.mover.manifest.metadata
    assert running.controller is not None
    notes = {key: text for key, text in meta.annotations.items() if key in read_keys}
    metadata = Metadata(meta.name, running.namespace, labels=meta.labels, annotations=notes)
    return Step(
        uid=running.uid,
        controller=running.controller,
        source=running.node,
        source_cards=running.card_ids,
        node=move.to.node,
        written=move.to.cards,
        manifest=Pod(metadata, msgspec.structs.replace(move.mover.manifest.spec, node_name="")),
    )

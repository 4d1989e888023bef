"""The annotations that keep autoscalers from removing a node. fastfit takes off only those that it set."""

from extender.cluster.interface import ApiError, Cluster, ignore_not_found
from extender.cluster.kinds import NODE
from extender.model.autoscalers import KEEP_MARKS, OWN_MARKS, NodeNotes, read_notes
from extender.model.decoding import decode
from extender.model.objects import Named

_TRIES = 5


def changes(notes: NodeNotes, keep: bool) -> dict[str, str | None]:
    """What to write on a node. None removes an annotation."""
    found: dict[str, str | None] = {}
    own: list[str] = []
    if keep:
        found |= {key: "true" for key in KEEP_MARKS if key not in notes.marks}
        own = [key for key in KEEP_MARKS if key in found or key in notes.own_marks]
    else:
        found |= dict.fromkeys(notes.own_marks)
    listed = ",".join(own) or None
    if listed != notes.listed:
        found[OWN_MARKS] = listed
    return found


async def write_marks(cluster: Cluster, node: str, keep: bool) -> None:
    """The write names the version that was read, so a mark that someone has just set is never claimed."""
    for tries_left in reversed(range(_TRIES)):
        try:
            with ignore_not_found():
                meta = decode(await cluster.get(NODE, "", node), Named, "node").metadata
                if annotations := changes(read_notes(meta), keep):
                    metadata = {"resourceVersion": meta.resource_version, "annotations": annotations}
                    await cluster.patch(NODE, "", node, {"metadata": metadata})
            return
        except ApiError as error:
            if error.status != 409 or not tries_left:
                raise

"""`fastfit top`."""

from collections.abc import Iterator, Sequence

from extender.cli import terminal
from extender.cli.opening import asking
from extender.cli.options import Format, Source
from extender.cli.terminal import BAD, FAINT, STRONG, UNSURE, Line, Piece, bar, heads, say, say_table
from extender.devices.cards import short_model
from extender.model import quantity
from extender.model.errors import InvalidInputError, quoted
from extender.model.wording import counted, mebibytes, some
from extender.reports.nodes import CardView, NodeView, short_ids, short_number
from extender.reports.summary import Room, Summary
from extender.reports.usage.holders import Holder, Holders
from extender.server.nodes import Nodes
from extender.settings.gpu import ResourceNames

_MOST_NODES = 20
_MOST_HOLDERS = 4


async def top(
    source: Source, names: Sequence[str], namespace: str | None, every: bool, output: Format | None
) -> bool:
    async with asking(source) as client:
        with terminal.progress("Adding up the cluster"):
            summary = await client.get("/v1/summary", Summary)
            nodes = (await client.get("/v1/nodes", Nodes)).nodes
            measured = await client.get_if_served("/v1/holders", Holders) or Holders()
    if unknown := set(names) - {node.name for node in nodes}:
        raise InvalidInputError(f"there is no node {quoted(min(unknown), 260)}")
    nodes = [
        node
        for node in nodes
        if (not names or node.name in names)
        and (
            not namespace or any(pod.startswith(f"{namespace}/") for card in node.cards for pod in card.pods)
        )
    ]
    holders = [
        each
        for each in measured.holders
        if (not names or each.node in names) and (not namespace or each.pod.startswith(f"{namespace}/"))
    ]
    if measured.problem:
        terminal.note(f"{measured.problem}, so no use is shown", "warning")
    if output:
        terminal.say_data({"summary": summary, "nodes": nodes, "holders": holders}, output)
        return True
    say_table(list(_summary_rows(summary)))
    say("")
    nodes.sort(key=lambda node: not (node.cards or node.problem))
    shown = nodes if every or names else nodes[:_MOST_NODES]
    say_table([row for node in shown for row in _node_rows(node)])
    if len(shown) < len(nodes):
        say(f"and {len(nodes) - len(shown):,} more nodes; --all shows them")
    if namespace and not nodes:
        say(f"No pod of namespace {namespace} holds a card.")
    if holders:
        _show_holders(holders, every)
    return True


def _show_holders(holders: list[Holder], every: bool) -> None:
    idle = [each for each in holders if each.state == "idle"]
    gpus = f", with {sum(each.gpus for each in idle):,.2f} GPUs" if idle else ""
    say("", [("Measured use", STRONG), f"  {len(idle):,} of {counted(len(holders), 'holder')} idle{gpus}"])
    shown = holders if every else holders[:_MOST_NODES]
    rows: list[list[Line]] = [heads("POD", "STATE", "AGE", "GPUS", "USE", "PEAK MEMORY", "SUGGESTED GPUMEM")]
    for each in shown:
        state = (each.state, UNSURE if each.state == "idle" else "")
        suggested = str(each.suggested_gpumem or "")
        rows.append([each.pod, state, each.age, f"{each.gpus:.2f}", each.use, each.memory, suggested])
    say_table(rows, indent=2)
    if len(shown) < len(holders):
        say(f"  and {len(holders) - len(shown):,} more holders; --all shows them")


def _node_rows(node: NodeView) -> Iterator[list[Line]]:
    yield [(node.name, STRONG), *_host_cells("cpu", node.requested, node.allocatable), _marks(node)]
    yield ["", *_host_cells("memory", node.requested, node.allocatable)]
    use: list[Line]
    for card, name in zip(node.cards, short_ids([card.id for card in node.cards]), strict=True):
        if card.shared:
            use = [bar(card.used_memory, card.memory), f"{card.used_memory} / {mebibytes(card.memory)}"]
        else:
            use = [bar(card.used_slots, card.slots), f"{card.used_slots} / {counted(card.slots, 'slot')}"]
        yield [f"  {name}", short_model(card.model), *use, _holders(card, node)]
    if node.problem:
        yield [(f"  its cards cannot be read: {node.problem}", "red")]


def _marks(node: NodeView) -> Line:
    marks: list[Piece] = [(f"{word}  ", BAD) for word in node.out_of_service]
    if node.taints:
        marks.append((f"tainted {', '.join(node.taints)}", UNSURE))
    return marks


def _holders(card: CardView, node: NodeView) -> Line:
    names = [f"{pod} (held)" if pod in card.held_by else pod for pod in card.pods]
    who = some(names, _MOST_HOLDERS) or ("other namespaces" if card.used_slots else "")
    of = f" of {card.cores}" if card.cores else "%"
    cores = f"  {card.used_cores}{of} cores" if card.shared and card.used_cores else ""
    if card.mig:
        cores = f"  {card.mig.in_words}"
    troubles = [] if card.state == "ready" else [card.state]
    troubles += [f"node {word}" for word in node.out_of_service[:1]]
    return [*((f"{each}  ", "red") for each in troubles), who, (cores, FAINT)]


def _host_cells(resource: str, requested: dict[str, str], allocatable: dict[str, str]) -> list[Line]:
    used, total = (_units(each.get(resource, "0")) for each in (requested, allocatable))
    if resource == "cpu":
        return [("cpu", FAINT), bar(used, total), f"{short_number(used)} / {short_number(total)}"]
    return [
        ("memory", FAINT),
        bar(used, total),
        f"{short_number(used / 2**30)} / {short_number(total / 2**30)} GiB",
    ]


def _summary_rows(summary: Summary) -> Iterator[list[Line]]:
    def row(title: str, *lines: str) -> Iterator[list[Line]]:
        for index, line in enumerate(lines):
            yield [("" if index else title, STRONG), line]

    nodes, pods = counted(summary.nodes, "node"), counted(summary.pods, "pod")
    if summary.nodes_out_of_service:
        nodes += f" ({summary.nodes_out_of_service:,} out of service)"
    cards = f"{counted(summary.cards, 'card')} ({summary.states_of_cards})"
    yield from row("Cluster", f"{nodes}, {cards}, {pods}")
    if total := summary.gpu_memory:
        used, held, lost = summary.used_gpu_memory, summary.held_gpu_memory, summary.stranded_gpu_memory
        holds = f", of which {mebibytes(held)} is held for pods to come" if held else ""
        owners = [f"{each.namespace} {mebibytes(each.gpu_memory)}" for each in summary.namespaces]
        yield from row(
            "GPU memory", f"{mebibytes(used)} of {mebibytes(total)} in use ({summary.percent(used)}){holds}"
        )
        if owners:
            yield from row("Used by", some(owners, 6))
        unused = f"{mebibytes(lost)} ({summary.percent(lost, 1)}) is free"
        yield from row(
            "Stranded",
            f"{unused}, but fits none of this cluster's GPU pods" if lost else "none",
            *(
                f"  {mebibytes(s.memory)} on {counted(s.cards, 'card')}: {s.detail or s.message}"
                for s in summary.stranded
            ),
        )
        if scattered := summary.scattered_gpu_memory:
            free = f"{mebibytes(scattered)} ({summary.percent(scattered, 1)}) is free"
            yield from row(
                "Scattered", f"{free}, in pieces that waiting work cannot use; see `fastfit defrag`"
            )
    rooms = [_room(room) for room in summary.largest]
    if summary.cards and not any(room.cards for room in summary.largest):
        rooms.insert(0, "no GPU pod fits")
    yield from row("Largest pod", *(rooms or ["none fits"]))
    if summary.waiting_pods:
        yield from row("Waiting", f"{counted(summary.waiting_pods, 'pod')}; `fastfit explain` says why")


def _room(room: Room) -> str:
    what = {
        "GpuMemory": f"{mebibytes(room.gpu_memory)} on one card",
        "WholeCards": counted(room.cards, "GPU replica" if room.replicas else "whole card"),
        "Cpu": "without a GPU",
    }[room.most]
    kind = f" ({room.resource})" if room.resource not in ("", ResourceNames().count) else ""
    # Rounded down, so that a pod of these figures fits.
    cpu, memory = int(_units(room.cpu) * 10) / 10, int(_units(room.memory) * 10 / 2**30) / 10
    taints = f", if it tolerates {', '.join(room.taints)}" if room.taints else ""
    host = f"{short_number(cpu)} CPU and {short_number(memory)} GiB of RAM"
    return f"{what}{kind}, with {host}, on {room.node}{taints}"


def _units(amount: str) -> float:
    return quantity.parse(amount) / quantity.UNIT

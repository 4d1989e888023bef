"""Nodes and pods to replay: read from CSV files in the layout of Alibaba's GPU trace, or generated."""

import csv
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from extender.files.documents import decode_text, read_file
from extender.model.errors import InvalidInputError, quoted

# The files give shares in thousandths and no card sizes, so every card gets a size that 1,000 divides.
_TRACE_CARD_MIB = 16_000
_MOST = {"gpu": 1024, "num_gpu": 1024, "gpu_milli": 1000}
_MOST_OTHERWISE = 10**9
# As spreadsheets write them too: 4000.0, 4.000E+03. A bare 4.000 is four thousand in many countries.
_NUMBER = re.compile(r"[0-9]{1,11}(\.00?|(\.[0-9]{1,15})?[eE]\+?[0-9]{1,2})?")
_SEPARATOR = re.compile(r'"?sep=([,;|\t])', re.IGNORECASE)


class MigProfile(NamedTuple):
    name: str
    mib: int
    cores: int
    # In memory slices.
    size: int
    starts: tuple[int, ...]


class TraceNode(NamedTuple):
    millicores: int
    memory_mib: int
    cards: int
    card_mib: int
    model: str
    # With any, its cards are in MIG mode.
    profiles: tuple[MigProfile, ...] = ()


class TracePod(NamedTuple):
    millicores: int
    memory_mib: int
    cards: int
    # On each card; 0 takes them whole.
    card_mib: int
    models: tuple[str, ...] = ()


class Trace(NamedTuple):
    name: str
    nodes: list[TraceNode]
    pods: list[TracePod]


def read_traces(path: Path, node_list: Path | None = None) -> list[Trace]:
    """`path` is one pod list, or a folder of them. The node list is looked for beside them."""
    if not path.exists():
        raise InvalidInputError(f"{path} does not exist")
    folder = path if path.is_dir() else path.parent
    pod_lists = sorted(folder.glob("*pod_list*.csv")) if path.is_dir() else [path]
    node_lists = [node_list] if node_list else sorted(folder.glob("*node_list*.csv"))
    if not pod_lists:
        raise InvalidInputError(f"{folder} has no file named like *pod_list*.csv")
    if len(node_lists) != 1:
        raise InvalidInputError(
            f"{folder} has {len(node_lists)} *node_list*.csv files; name one with --nodes"
        )
    nodes = [
        TraceNode(cpu, memory, cards, _TRACE_CARD_MIB, model)
        for (cpu, memory, cards), model in _rows(node_lists[0], ("cpu_milli", "memory_mib", "gpu"), "model")
    ]
    if not any(node.cards for node in nodes):
        raise InvalidInputError(f"{node_lists[0]}: no node has a GPU")
    return [Trace(each.stem.rpartition("pod_list_")[2], nodes, _read_pods(each)) for each in pod_lists]


def generated_trace() -> Trace:
    """Cards of four sizes, and pods that ask for any number of MiB."""
    rng = random.Random(0)
    machines = [
        (TraceNode(32_000, 131_072, 4, 15_360, "T4"), 50),
        (TraceNode(64_000, 262_144, 4, 24_576, "A10"), 40),
        (TraceNode(128_000, 786_432, 8, 46_068, "L40S"), 15),
        (TraceNode(128_000, 1_048_576, 8, 81_920, "A100"), 15),
    ]
    # Teams run replicas of the same thing, so some shapes are common and most are rare.
    shapes = [_generated_pod(rng) for _ in range(200)]
    pods = rng.choices(shapes, [1 / (rank + 10) for rank in range(len(shapes))], k=2000)
    return Trace("generated", [node for node, count in machines for _ in range(count)], pods)


def _generated_pod(rng: random.Random) -> TracePod:
    draw = rng.random()
    if draw < 0.12:
        cpu = rng.choice([2, 4, 8, 16])
        return TracePod(1000 * cpu, 4096 * cpu, 0, 0)
    mib = min(max(int(rng.lognormvariate(9.4, 0.8)), 1000), 78_000)
    cards = rng.choice([2, 2, 4]) if draw > 0.92 else 1
    millicores = max(int(cards * mib * rng.uniform(0.05, 0.35)) // 500 * 500, 500)
    return TracePod(millicores, int(cards * mib * rng.uniform(0.5, 2)), cards, mib)


def _read_pods(path: Path) -> list[TracePod]:
    pods = []
    columns = ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
    for (cpu, memory, cards, milli), models in _rows(path, columns, "gpu_spec"):
        share = max(milli, 1) * _TRACE_CARD_MIB // 1000 if cards == 1 and milli < 1000 else 0
        pods.append(TracePod(cpu, memory, cards, share, tuple(sorted(set(filter(None, models.split("|")))))))
    if not any(pod.cards for pod in pods):
        raise InvalidInputError(f"{path}: no pod asks for a GPU")
    return pods


def _rows(path: Path, numbers: tuple[str, ...], optional_text: str) -> Iterator[tuple[list[int], str]]:
    for where, row in read_rows(path, numbers):
        yield [whole_number(row[column], column, where) for column in numbers], row.get(optional_text, "")


def read_rows(
    path: Path, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield where each row starts, and its cells by column. Those that a short row lacks are empty."""
    header: list[str] = []
    for where, cells in _records(path):
        if not header:
            header = [cell.lower() for cell in cells]
            for column in (*required, *(each for each in optional if each in header)):
                if header.count(column) != 1:
                    raise InvalidInputError(f"{where}: expected one column named {column}")
        elif any(cells[len(header) :]):
            raise InvalidInputError(f"{where}: {len(cells)} cells, but the header has {len(header)}")
        else:
            yield where, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))


def _records(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield where each record starts, and its cells. A quoted cell may run over several lines."""
    lines = decode_text(read_file(path), str(path)).splitlines()
    numbered = [
        (n, line) for n, line in enumerate(lines, 1) if line.strip(" \t,;") and not line.startswith("#")
    ]
    # Spreadsheets in many countries save with semicolons.
    delimiter = max(",;\t", key=numbered[0][1].count) if numbered else ","
    if numbered and (declared := _SEPARATOR.match(numbered[0][1])):
        delimiter, numbered = declared[1], numbered[1:]
    # Only a quote left open reads on into the empty line at the end.
    reader = csv.reader(
        [*(f"{line}\n" for _, line in numbered), ""], delimiter=delimiter, skipinitialspace=True
    )
    while reader.line_num < len(numbered):
        where = f"{path}:{numbered[reader.line_num][0]}"
        try:
            cells = next(reader)
        except csv.Error as error:
            raise InvalidInputError(f"{where}: {error}") from None
        if reader.line_num > len(numbered):
            raise InvalidInputError(f"{where}: a quote is never closed")
        yield where, [cell.strip() for cell in cells]


def whole_number(text: str, column: str, where: str, most: int = 0) -> int:
    most = most or _MOST.get(column, _MOST_OTHERWISE)
    if not _NUMBER.fullmatch(text) or not (value := float(text)).is_integer() or value > most:
        raise InvalidInputError(f"{where}: {column} is {quoted(text)}; expected a whole number up to {most}")
    return int(value)

"""`fastfit snapshot`."""

import json
import sys
from collections import Counter
from pathlib import Path

import msgspec

from extender.cli import terminal
from extender.cli.client import Client, remote
from extender.cli.opening import opened
from extender.cli.options import Format, Source
from extender.cluster.export import Export, export
from extender.devices.sources import vendor_domains
from extender.model.errors import InvalidInputError


async def snapshot(source: Source, file: Path | None, output: Format | None) -> bool:
    file = None if str(file) == "-" else file
    if file and (file.is_dir() or not file.parent.is_dir()):
        raise InvalidInputError(f"{file} is not a file in a folder that exists")
    saved = await take(source)
    objects = [msgspec.json.decode(each) for each in saved.items]
    head = {"apiVersion": saved.api_version, "kind": saved.kind, "omitted": saved.omitted}
    if (output or (file and file.suffix.lower() in (".yaml", ".yml") and "yaml")) == "yaml":
        text = terminal.as_yaml([head | {"items": objects}])
    else:
        # One object a line, for grep and diff.
        items = ",\n".join(json.dumps(each, separators=(",", ":")) for each in objects)
        text = f'{json.dumps(head)[:-1]}, "items": [\n{items}\n]}}\n'
    if file is None:
        sys.stdout.write(text)
        return True
    try:
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidInputError(f"cannot write {file}: {error.strerror}") from None
    kinds = Counter(each["kind"] for each in objects)
    nodes, pods = kinds.pop("Node", 0), kinds.pop("Pod", 0)
    counts = f"{terminal.counted(nodes, 'node')}, {terminal.counted(pods, 'pod')}"
    terminal.say(f"Saved {counts} and {terminal.counted(kinds.total(), 'other object')} in {file}.")
    return True


async def take(source: Source) -> Export:
    async with remote(source) if source.server else opened(source) as origin:
        with terminal.progress("Reading the cluster"):
            saved = await (
                origin.get("/v1/snapshot", Export)
                if isinstance(origin, Client)
                else export(origin, vendor_domains())
            )
    for resource, why in saved.omitted.items():
        terminal.note(f"{resource} were left out: {why}", "warning")
    return saved

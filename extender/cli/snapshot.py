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
from extender.files.configuration import load_settings
from extender.model.errors import InvalidInputError
from extender.model.wording import counted


async def snapshot(source: Source, file: Path | None, output: Format | None) -> bool:
    file = None if str(file) == "-" else file
    if file and (file.is_dir() or not file.parent.is_dir()):
        raise InvalidInputError(f"{file} is not a file in a folder that exists")
    saved = await take(source)
    objects = [msgspec.json.decode(each) for each in saved.items]
    head = {
        "apiVersion": saved.api_version,
        "kind": saved.kind,
        "omitted": saved.omitted,
        "keepsDisruption": saved.keeps_disruption,
    }
    if output == "yaml" or (output is None and file and file.suffix.lower() in (".yaml", ".yml")):
        text = terminal.as_yaml([head | {"items": objects}])
    else:
        # One object a line, for grep and diff.
        items = ",\n".join(json.dumps(each, separators=(",", ":")) for each in objects)
        text = f'{json.dumps(head)[:-1]}, "items": [\n{items}\n]}}\n'
    if file is None:
        sys.stdout.write(text)
        return True
    terminal.save(file, text)
    kinds = Counter(each["kind"] for each in objects)
    nodes, pods = kinds.pop("Node", 0), kinds.pop("Pod", 0)
    counts = f"{counted(nodes, 'node')}, {counted(pods, 'pod')}"
    terminal.say(f"Saved {counts} and {counted(kinds.total(), 'other object')} in {file}.")
    return True


async def take(source: Source) -> Export:
    async with remote(source) if source.server else opened(source) as origin:
        with terminal.progress("Reading the cluster"):
            saved = await (
                origin.get("/v1/snapshot", Export)
                if isinstance(origin, Client)
                else export(origin, vendor_domains(load_settings(source.config).gpu))
            )
    for resource, why in saved.omitted.items():
        terminal.note(f"{resource} were left out: {why}", "warning")
    return saved

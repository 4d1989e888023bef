"""`fastfit render`."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import inspect, structs

from extender.apps.render.service_group import Rendered, ServiceGroup
from extender.cli import files, terminal
from extender.cli.names import agreed, default_namespace
from extender.cli.opening import asking_without_cluster
from extender.cli.options import Format, Source
from extender.files.amounts import check_sizes
from extender.files.documents import decode_text, parse_documents, typed_for
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError, naming


async def render(source: Source, paths: Sequence[Path] | None, namespace: str | None, output: Format) -> bool:
    groups = list(_groups(source, paths, namespace))
    if not groups:
        raise InvalidInputError(f"{files.titled(paths)} holds no service group")
    manifests: list[dict[str, Any]] = []
    async with asking_without_cluster(source) as client:
        for file, group in groups:
            with naming(file):
                manifests += (await client.post("/v1/workloads/render", group, Rendered)).manifests
    if output == "json":
        terminal.say_data({"apiVersion": "v1", "kind": "List", "items": manifests}, output)
    else:
        sys.stdout.write(terminal.as_yaml(manifests))
    return True


def _groups(
    source: Source, paths: Sequence[Path] | None, namespace: str | None
) -> Iterator[tuple[str, ServiceGroup]]:
    for file, data in files.contents(paths):
        text = decode_text(data, file)
        for document in parse_documents(text, file):
            for each in document if isinstance(document, list) else [document]:
                check_sizes(each, file, text)
                group = convert(typed_for(each, inspect.type_info(ServiceGroup)), ServiceGroup, file)
                own = group.namespace if each.get("namespace") else ""
                home = agreed(own, namespace, f"{file}: {group.name}") or default_namespace(source)
                yield file, structs.replace(group, namespace=home)

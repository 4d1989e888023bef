"""Lists what a release offers, from outside. `record.py` stored these lists, and the tests make them anew."""

import inspect
import re
from concurrent.futures import ThreadPoolExecutor

import yaml
from prometheus_client.parser import text_string_to_metric_families

import extender
from tests.compatibility.support import run
from tests.e2e.processes import ROOT


def fields(schema: dict, named: dict, path: str = "") -> set[str]:
    """Each field of a JSON schema as "path", "path type" and "path = value". `named` resolves references."""
    if "$ref" in schema:
        return fields(named[schema["$ref"].rpartition("/")[2]], named, path)
    kinds = schema.get("type", [])
    kinds = [
        *([kinds] if isinstance(kinds, str) else kinds),
        *(f"= {each}" for each in schema.get("enum", ())),
    ]
    found = {path, *(f"{path} {each}" for each in kinds if each != "null")} if path else set()
    parts = [(f"{path}.{name}".lstrip("."), each) for name, each in schema.get("properties", {}).items()]
    parts += [(path, each) for each in (*schema.get("anyOf", ()), *schema.get("oneOf", ()))]
    parts += [(f"{path}[]", schema.get("items")), (f"{path}.*", schema.get("additionalProperties"))]
    for where, part in parts:
        # What lies inside a pod or a node is Kubernetes's surface.
        if isinstance(part, dict) and where in ("Pod", "pod", "Nodes.items[]"):
            found.add(where)
        elif isinstance(part, dict):
            found |= fields(part, named, where)
    return found


def route_fields(http) -> dict:
    """By path and not by the schemas' names, which are those of private types."""
    document = http.get("/openapi.json").json()
    named, found = document["components"]["schemas"], {}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            for part, body in (
                {"request": operation.get("requestBody", {})} | operation["responses"]
            ).items():
                if "content" in body:
                    schema = body["content"]["application/json"]["schema"]
                    found[f"{method.upper()} {path} {part}"] = sorted(fields(schema, named))
    return found


def crd_fields() -> dict:
    found = {}
    for file in sorted(ROOT.glob("manifests/crds/*.yaml")):
        spec = yaml.safe_load(file.read_text())["spec"]
        for version in filter(lambda each: each["served"], spec["versions"]):
            names = spec["names"]
            title = f"{names['plural']}.{spec['group']}/{version['name']} {names['kind']} {spec['scope']}"
            found[title] = sorted(
                fields(version["schema"]["openAPIV3Schema"], {})
                | {f"subresource {each}" for each in version.get("subresources", ())}
                | {f"short name {each}" for each in names.get("shortNames", ())}
            )
    return found


def helm_values() -> dict:
    def keys(block: dict, prefix: str = ""):
        for key, value in block.items():
            yield prefix + key
            if isinstance(value, dict):
                yield from keys(value, f"{prefix}{key}.")

    values, schema = (
        yaml.safe_load((ROOT / "manifests" / name).read_text())
        for name in ("values.yaml", "values.schema.json")
    )
    named = schema.get("$defs", {}) | schema.get("definitions", {})
    return {"values.yaml": sorted(keys(values)), "values.schema.json": sorted(fields(schema, named))}


def flags(commands) -> dict:
    def of(command: str) -> list[str]:
        done = run(*command.split()[1:], "--help", env={"COLUMNS": "250", "TERMINAL_WIDTH": "250"})
        text = re.sub(r"\x1b\[[\d;]*m", "", done.stdout)
        # Only those that begin a row: a description may mention others.
        rows = re.findall(r"^[│| ][ *]{1,5}(-[\w-]+(?:[ ,/]+-[\w-]+)*)", text, re.MULTILINE)
        return sorted({flag for row in rows for flag in re.findall(r"-[\w-]+", row)})

    with ThreadPoolExecutor(2) as pool:
        return dict(zip(commands, pool.map(of, commands), strict=True))


def metrics(text: str) -> dict:
    """The type and the labels of each of fastfit's own metrics."""
    return {
        family.name: [family.type, *sorted({label for each in family.samples for label in each.labels})]
        for family in text_string_to_metric_families(text)
        if not family.name.startswith(("python_", "process_")) and not family.name.endswith("_created")
    }


def parameters(name: str) -> list[str]:
    """Of a name such as "Fastfit.load", as "position name=default". Types are left out: they are private."""
    target = extender
    for part in name.split("."):
        target = getattr(target, part)

    def shown(at: int, each: inspect.Parameter) -> str:
        place = at if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.description
        default = getattr(each.default, "__name__", repr(each.default))
        return f"{place} {each.name}" + ("" if each.default is each.empty else f"={default}")

    given = [each for each in inspect.signature(target).parameters.values() if each.name != "self"]
    return [shown(at, each) for at, each in enumerate(given)]

"""Files of YAML or JSON, as tools write them and as people do."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from extender.files.amounts import check_object
from extender.files.yaml_reader import plain_scalar, read_yaml
from extender.model.errors import InvalidInputError, TooLargeError, quoted

# YAML's parser would read most JSON too, but many times slower, and neither values that follow each other
# nor escaped surrogate pairs. So text made only of JSON's tokens, even if cut short, is JSON's to parse.
_JSON = re.compile(
    r"""(?= [\s\[]*+ (?: \{\s*["}] | \] ) )
    (?: [\s\[\]{}]++
      | " (?: [^"\\\x00-\x1f]++ | \\["\\/bfnrtu] )*+ (?: " | \Z )
      | [:,] (?! \s*[,\]}] )
      | (?: -?(?:0|[1-9][0-9]*+) (?:\.[0-9]++)? (?:[eE][-+]?[0-9]++)? | true | false | null )
        (?= \s*[,\]}] | \Z )
    )*+""",
    re.VERBOSE,
)
_SPACE = re.compile(r"\s*")
_KIND = re.compile(r"[A-Za-z][-A-Za-z0-9]*")
# Every other kind is decoded, which types each field. This one is printed again for a strict reader.
_PASSED_ON = "KubeSchedulerConfiguration"
_TEXT_FIELD = re.compile(r"(name|namespace|key|values?|match\w+|.*(Name|Namespace|Key))")
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None


def decode_text(data: bytes, source: str) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark. `source` names the file in errors."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(f"{source}, line {line}: not Unicode text; save the file as UTF-8") from None


def read_documents(data: bytes, source: str) -> list[Any]:
    """Return each document that is not empty, as JSON-compatible data."""
    return parse_documents(decode_text(data, source), source)


def parse_documents(text: str, source: str) -> list[Any]:
    parse = _read_json if _JSON.fullmatch(text) else read_yaml
    return [
        _retyped(each) if isinstance(each, dict) and each.get("kind") == _PASSED_ON else each
        for each in parse(text, source)
    ]


def read_objects(data: bytes, source: str, trust_stored: bool = False) -> list[dict[str, Any]]:
    """Return the Kubernetes objects in order, taken out of any lists that hold them.

    With `trust_stored`, an object that has a UID is not searched for mistakes: a cluster has it just so.
    """
    objects: list[dict[str, Any]] = []
    text = decode_text(data, source)
    pending = parse_documents(text, source)[::-1]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += reversed(item)
        elif isinstance(item, dict) and _is_list(item):
            pending += reversed(_items_of(item, source))
        elif isinstance(item, dict) and isinstance(item.get("kind"), str) and item["kind"]:
            if not _KIND.fullmatch(item["kind"]) or item["kind"].lower() == "list":
                raise InvalidInputError(
                    f"{source}: {quoted(item['kind'])} is not a kind; write it like Pod, Node or List"
                )
            metadata = item.get("metadata")
            if not (trust_stored and isinstance(metadata, dict) and metadata.get("uid")):
                check_object(item, source, text)
            objects.append(item)
        elif item not in (None, {}):
            raise InvalidInputError(
                f"{source}: object {len(objects) + 1} has no `kind`, so it is not a Kubernetes object: "
                f"{quoted(item)}"
            )
    return objects


def _retyped(data: Any, key: str = "") -> Any:
    if _TEXT_FIELD.fullmatch(key):
        return data
    if isinstance(data, dict):
        return {name: _retyped(value, name) for name, value in data.items()}
    if isinstance(data, list):
        return [_retyped(each) for each in data]
    if isinstance(data, str) and re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]{1,18})?", data):
        return float(data) if "." in data else int(data)
    return _TRUTHS.get(data.lower(), data) if isinstance(data, str) else data


def _is_list(item: dict[str, Any]) -> bool:
    kind = str(item.get("kind") or "List")
    return kind.endswith("List") and ("items" in item or item.get("kind") == "List")


def _items_of(holder: dict[str, Any], source: str) -> list[Any]:
    items = holder.get("items") or []
    if not isinstance(items, list):
        raise InvalidInputError(f"{source}: `items` must be a list; start each object with '- '")
    # The API server leaves the kind off the items of a PodList.
    kind = str(holder.get("kind") or "").removesuffix("List")
    if not kind:
        return items
    implied = {key: holder[key] for key in ("kind", "apiVersion") if key in holder} | {"kind": kind}
    return [implied | item if isinstance(item, dict) else item for item in items]


def _read_json(text: str, source: str) -> list[Any]:
    """Read values that follow each other, as `jq` and appended `kubectl` output have them."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            read_yaml(text, source)  # raises the same complaint, with the line that `json` cannot give
            raise InvalidInputError(f"{source}: the key {quoted(key)} is repeated")
        return mapping

    decoder = json.JSONDecoder(object_pairs_hook=unique, parse_int=plain_scalar, parse_float=plain_scalar)
    documents, position = [], 0
    try:
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            document, position = decoder.raw_decode(text, space.end())
            documents.append(document)
        # An escape can spell half a character, which nothing downstream could write.
        msgspec.json.encode(documents)
    except UnicodeEncodeError:
        raise InvalidInputError(f"{source}: a \\u escape is half of a surrogate pair") from None
    except json.JSONDecodeError as error:
        raise InvalidInputError(
            f"{source}, line {error.lineno}: not valid JSON: {error.msg}; was the file cut short?"
        ) from None
    except RecursionError:
        raise TooLargeError(f"{source}: nested too deeply") from None
    return documents

"""Reads an app's requirement from an OlaresManifest.yaml."""

import re
from itertools import product
from typing import Any, NamedTuple

from extender.apps.messages import AppRequirement, refuse_card_count
from extender.files.amounts import BadAmount, problem_with
from extender.files.documents import decode_text, parse_documents
from extender.model import quantity
from extender.model.errors import InvalidInputError, quoted

_MARK = re.compile(r"""^[\s{,]*["']?olaresManifest\.(version|type)\b""", re.MULTILINE)
_ACTION = re.compile(r"\s*\{\{-?\s*(?P<word>if|else|end|\$\w+\s*:?=)\s*(?P<rest>[^{}]*?)\s*-?\}\}\s*(#.*)?")
_ADMIN = "and .Values.admin .Values.bfl.username (eq .Values.admin .Values.bfl.username)"
_MOST_CONDITIONS = 4
_FIELDS = {
    "requiredCpu": "cpu",
    "requiredMemory": "memory",
    "requiredDisk": "disk",
    "requiredGpu": "gpu",
    "requiredGPUMemory": "gpu",
}
_GPU_LIMITS = ("limitedGpu", "limitedGPUMemory")
_FROM_CHART = "-1"


class OlaresChoice(NamedTuple):
    """What a manifest leaves to whoever installs it."""

    admin: bool | None = None
    accelerator: str | None = None


class OlaresApp(NamedTuple):
    name: str
    requirement: AppRequirement
    # The fields that are to be worked out from the rendered chart.
    from_chart: tuple[str, ...] = ()
    # An accelerator for which no GPU memory is named, so that no card is asked for.
    unchecked: str = ""
    # Its limit on GPU memory, which Olares gives to containers in place of the required amount.
    injected_gpu: str = ""


def is_olares(file: str, data: bytes) -> bool:
    return file.endswith("OlaresManifest.yaml") or bool(_MARK.search(decode_text(data, file)))


def read_olares(file: str, data: bytes, choice: OlaresChoice) -> OlaresApp:
    """A manifest is a template. Every way through its branches is read, and they have to agree."""
    lines = decode_text(data, file).split("\n")
    actions = [_ACTION.fullmatch(line) if len(line) < 500 else None for line in lines]
    conditions = {
        _condition(action["rest"])[0]: number
        for number, action in reversed(list(enumerate(actions, 1)))
        if action and action["word"] == "if"
    }
    known = {} if choice.admin is None else {_ADMIN: choice.admin}
    unknown = sorted(conditions.keys() - known.keys(), key=lambda each: conditions[each])
    if len(unknown) > _MOST_CONDITIONS:
        raise InvalidInputError(
            f"{file}: too many template conditions; delete the branches that do not apply"
        )
    readings = {
        _read(file, _chosen(file, lines, actions, known | dict(zip(unknown, truths, strict=True))), choice)
        for truths in product((True, False), repeat=len(unknown))
    }
    if len(readings) == 1:
        return readings.pop()
    if _ADMIN in unknown:
        raise InvalidInputError(
            f"{file}, line {conditions[_ADMIN]}: what the app needs depends on who installs it; "
            "pass --as-admin or --as-user"
        )
    raise InvalidInputError(
        f"{file}, line {conditions[unknown[0]]}: what the app needs depends on a template's condition; "
        "delete the branch that does not apply"
    )


def _condition(written: str) -> tuple[str, bool]:
    """The condition without a `not` around it, and whether it had one."""
    text = " ".join(written.split())
    negated = re.fullmatch(r"not \((.*)\)", text)
    return (negated[1], True) if negated else (text, False)


def _chosen(file: str, lines: list[str], actions: list[re.Match[str] | None], truths: dict[str, bool]) -> str:
    """Lines that do not apply are blanked, so that the others keep their numbers."""
    branches: list[bool] = []
    kept = []
    for number, (line, action) in enumerate(zip(lines, actions, strict=True), 1):
        kept.append(line if action is None and all(branches) else "")
        if action is None or action["word"].startswith("$"):
            continue
        if action["word"] == "if":
            condition, negated = _condition(action["rest"])
            branches.append(truths[condition] != negated)
        elif not branches or action["rest"]:
            raise InvalidInputError(
                f"{file}, line {number}: only a plain `if`, `else` and `end` can be followed; "
                "delete the branches that do not apply"
            )
        elif action["word"] == "else":
            branches[-1] = not branches[-1]
        else:
            branches.pop()
    if branches:
        raise InvalidInputError(f"{file}: a template's `if` has no `end`; was the file cut short?")
    return "\n".join(kept)


def _read(file: str, text: str, choice: OlaresChoice) -> OlaresApp:
    documents = parse_documents(text, file)
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise InvalidInputError(f"{file}: an OlaresManifest is one mapping; give other objects their own -f")
    spec, metadata = (_mapping(documents[0].get(key), file, key) for key in ("spec", "metadata"))
    blocks, mode = {"spec": spec}, ""
    if spec.get("accelerator"):
        index, mode = _accelerator(file, spec["accelerator"], choice.accelerator)
        blocks[f"spec.accelerator[{index}]"] = spec["accelerator"][index]
    written, limit = {}, ""
    for path, block in blocks.items():
        for key, value in block.items():
            if key not in _FIELDS and key.lower() in map(str.lower, _FIELDS):
                meant = next(each for each in _FIELDS if each.lower() == key.lower())
                raise InvalidInputError(f"{file}: {path}.{key} is not a field; did you mean {meant}?")
            if key in _FIELDS and value not in (None, ""):
                written[_FIELDS[key]] = key, _amount(file, text, f"{path}.{key}", key, str(value))
            if key in _GPU_LIMITS and value not in (None, ""):
                limit = _amount(file, text, f"{path}.{key}", key, str(value))
    if not written:
        raise InvalidInputError(f"{file}: spec has none of {', '.join(_FIELDS)}; is it indented wrongly?")
    return OlaresApp(
        str(metadata.get("name") or ""),
        AppRequirement(**{name: size for name, (_, size) in written.items() if size != _FROM_CHART}),
        tuple(key for key, size in written.values() if size == _FROM_CHART),
        mode if mode != "cpu" and "gpu" not in written else "",
        limit if "gpu" in written and _is_some(written["gpu"][1]) and _is_some(limit) else "",
    )


def _is_some(amount: str) -> bool:
    return amount not in ("", _FROM_CHART) and quantity.parse(amount) > 0


def _mapping(value: Any, file: str, path: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise InvalidInputError(f"{file}: {path} must be a mapping, not {quoted(value)}")
    return value or {}


def _accelerator(file: str, entries: Any, wanted: str | None) -> tuple[int, str]:
    if not isinstance(entries, list):
        raise InvalidInputError(f"{file}: spec.accelerator must be a list; start each entry with '- '")
    modes = [str(_mapping(each, file, "an entry of spec.accelerator").get("mode")) for each in entries]
    if wanted in modes or (wanted is None and len(modes) == 1 and entries[0]):
        index = modes.index(wanted) if wanted else 0
        return index, modes[index]
    raise InvalidInputError(
        f"{file}: spec.accelerator offers {', '.join(modes)}; pick one with --accelerator"
    )


def _amount(file: str, text: str, field: str, key: str, value: str) -> str:
    if value == _FROM_CHART:
        return value
    if problem := problem_with(value, in_bytes=_FIELDS.get(key) != "cpu"):
        raise BadAmount(field, key, value, problem).error(file, text)
    if key in _GPU_LIMITS or _FIELDS[key] == "gpu":
        refuse_card_count(quantity.to_units(quantity.parse(value)), value, f"{file}: {field}")
    return value

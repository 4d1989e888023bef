"""What a value without quotes means, and so which text needs quotes."""

import math
import re
from enum import Enum
from typing import Any

import yaml


class Dialect(Enum):
    # Manifests: exactly as kubectl reads them.
    KUBECTL = "kubectl"
    # Snapshots and other programs' files: the same, but text stays text where it can only be that.
    STORED = "stored"
    # fastfit's own formats: `1.10`, `007` and `on` stay text until a field needs a number or a boolean.
    WRITTEN = "written"


_WORDS = {
    spelling: value
    for value, words in ((True, "y yes on true"), (False, "n no off false"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]++|[0-9]++(\.[0-9]*+)?)([eE][-+]?[0-9]++)?")
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_PLAIN_DECIMAL = re.compile(r"-?[0-9]{1,19}\.[0-9]+")
_STRING = "tag:yaml.org,2002:str"
_PYYAML: Any = yaml.resolver.Resolver()


def kubectl_scalar(text: str) -> Any:
    """The rules of go-yaml v2. Dates and `12:30` are text, and a whole float is an integer, as in JSON."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    # After a leading point, an underscore may only stand between digits.
    digits = re.sub(r"(?<=[0-9])_(?=[0-9])", "", text) if text[0] == "." else text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return text


def written_scalar(text: str) -> Any:
    """Type a value only where its spelling can be had back."""
    if _PLAIN_INTEGER.fullmatch(text):
        return int(text)
    if text in ("true", "false") or _WORDS.get(text, text) is None:
        return _WORDS[text]
    if _PLAIN_DECIMAL.fullmatch(text) and repr(float(text)) == text:
        return float(text)
    return text


def stored_scalar(text: str) -> Any:
    """The first snapshots were quoted by PyYAML's rules, under which `Y`, `n` and `1e3` are text."""
    written = written_scalar(text)
    if not isinstance(written, str) or isinstance(value := kubectl_scalar(text), str):
        return written
    if _NOT_FINITE.fullmatch(text) or _PYYAML.resolve(yaml.ScalarNode, text, (True, False)) == _STRING:
        return text
    return value


class Dumper(yaml.CSafeDumper):
    """Quotes what PyYAML or kubectl would not read back as text."""


def _represent_text(dumper: Dumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar(_STRING, text, None if isinstance(kubectl_scalar(text), str) else "'")


Dumper.add_representer(str, _represent_text)

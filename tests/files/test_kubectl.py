"""YAML is read and written as the real kubectl reads it. kubectl contacts no cluster here."""

import json
import subprocess
from itertools import product

import pytest

from extender.cli.terminal import as_yaml
from extender.files.documents import read_objects
from extender.model.errors import InvalidInputError
from tests.e2e.processes import tool

WORDS = """
y Y yes Yes YES yEs n N no No NO on On ON oN off Off OFF true True TRUE tRUE false False t f
~ null Null NULL nULL nil 8_000 8__0_ _8 04000 089 -017 +12 0o17 0O17 0o8 0x 0x1F 0X_1f -0x1f
0b101 -0b11 0b2 1e3 1E+3 1e-4 1.e3 1.10 1.0 -.5 .5 .5_0 ._5 1_0.5 5e41234 1e 0x1p3 1.2.3 inf
12:30 190:20:30.15 2025-01-02 2025-01-02T03:04:05Z 9223372036854775807 1e30 16Gi = 0.1e-6
"""
SPELLINGS = [
    *WORDS.split(),
    *("123456789012345678901234567890", "0xFFFFFFFFFFFFFFFFFF", "\N{ARABIC-INDIC DIGIT ONE}", "<<", ""),
    *(text for text in map("".join, product("018_.e+x", repeat=3))),
]
BODIES = [
    *(f"a: {each}" for each in SPELLINGS),
    *(
        f"{each}: a"
        for each in ("yes", "n", "Off", "010", "0x10", "1_0", "1.10", "1e3", "2025-01-02", "'on'")
    ),
    *(f"a: {each}" for each in ("!!str 4", "!!int '4'", "!!float 4", "!!bool 'yes'", "!!null ''", "! 4")),
    *(
        f"a: {each}"
        for each in ("!Ref 4", "!!binary aGk=", "!!timestamp 2025-01-02", "!!set {b, c}", "!x [1]")
    ),
    "{a: 0, <<: {a: 1, b: 1}}",
    "{<<: {a: 1, b: 1}, a: 0}",
    "{a: 0, <<: {a: 1}, a: 0}",
    "{<<: [{a: 1}, {a: 2, b: 2}]}",
    "{<<: {a: 1}, <<: {a: 2}}",
    "{'<<': {a: 1}}",
    "[&x {a: on}, {<<: *x}, &x 010, *x, {*x : 1}]",
    "{a: {b: 1, c: yes}, a: {c: true, b: 0x1}}",
]
HEAD = "apiVersion: example.com/v1\nkind: Case\nmetadata: {name: case}\nspec:\n  "


@pytest.fixture
def kubectl(tmp_path):
    (config := tmp_path / "kubeconfig").write_text("apiVersion: v1\nkind: Config\n")
    command = [tool("kubectl"), "--kubeconfig", config]
    command += ["label", "--local", "-f", "-", "absent-", "-o", "jsonpath={.spec}{'\\n'}"]

    def read(text):
        done = subprocess.run(command, input=text, capture_output=True, text=True, env={}, check=False)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return read


def specs(text, stored=False):
    return [each["spec"] for each in read_objects(text.encode(), "f", stored)]


def spelt(values):
    return [json.dumps(each, sort_keys=True) for each in values]


def test_yaml_means_what_it_means_to_kubectl(kubectl):
    text = "---\n".join(f"{HEAD}{body}\n" for body in BODIES)
    text += f"--- # one\n---\n{HEAD}a: 1\n...\n---#two\n{HEAD}a: |\n    no last newline"
    cases = [*BODIES, "separators", "end"]
    assert dict(zip(cases, spelt(specs(text)), strict=True)) == dict(
        zip(cases, spelt(kubectl(text)), strict=True)
    )


@pytest.mark.parametrize("body", ["a: .inf", "~: a", "a: !!int b", "a: !!binary '?'", "<<: 1"])
def test_what_kubectl_cannot_read_is_refused(kubectl, body):
    with pytest.raises(AssertionError, match="error"):
        kubectl(HEAD + body)
    with pytest.raises(InvalidInputError, match="line 5"):
        specs(HEAD + body)


def test_what_is_written_reads_back(kubectl):
    texts = [*SPELLINGS, ".inf", ".NaN", "a\n---\nb", "\N{GRINNING FACE}"]
    spec = {"texts": texts, "keys": dict.fromkeys(texts, 1), "others": [1e-05, 0.5, -3, True, None]}
    text = as_yaml(
        [{"apiVersion": "example.com/v1", "kind": "Case", "metadata": {"name": "a"}, "spec": spec}]
    )
    assert spelt(kubectl(text)) == spelt(specs(text)) == spelt(specs(text, stored=True)) == spelt([spec])

import contextlib
import json
import re
from pathlib import Path

import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from extender.files.configuration import load_settings
from extender.files.documents import read_documents, read_objects
from extender.files.json_reader import read_json
from extender.files.scalars import Dialect
from extender.model.errors import InvalidInputError, TooLargeError

PODS = [{"kind": "Pod", "metadata": {"name": name}} for name in ("a", "é")]
FORMS = {
    "documents": "---\n# Source: chart/a.yaml\n---\n"
    + yaml.safe_dump_all(PODS, allow_unicode=True)
    + "---\n",
    "list": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": PODS}),
    "array": yaml.safe_dump(PODS),
    "flow": "[{kind: Pod, metadata: {name: a}}, {kind: Pod, metadata: {name: é}}]",
    "json array": json.dumps(PODS, indent="\t"),
    "json lines": "\n".join(map(json.dumps, PODS)),
    "json documents": "\n---\n".join(map(json.dumps, PODS)),
    "json with a comment": json.dumps(PODS) + " # two pods",
    "typed list": json.dumps({"kind": "PodList", "items": [{"metadata": each["metadata"]} for each in PODS]}),
    "nested lists": json.dumps([{"kind": "List", "items": None}, {"kind": "List", "items": [PODS, None]}]),
}


def read(text: str):
    return read_documents(text.encode(), "f.yaml", Dialect.WRITTEN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_objects(form, newline, encoding):
    assert read_objects(FORMS[form].replace("\n", newline).encode(encoding), "f") == PODS


@pytest.mark.parametrize("text", ["2025-01-02T03:04:05Z", "1.10", "007", "on", "no", "1e3", "12:30", ".inf"])
def test_a_value_that_typing_would_change_stays_text(text):
    assert read(f"a: {text}") == [{"a": text}]


def test_other_values_are_typed_and_keys_are_text():
    assert read("{1: 2, true: -0.5, b: true, c: , d: ~, e: '3', f: !!str 4}") == [
        {"1": 2, "true": -0.5, "b": True, "c": None, "d": None, "e": "3", "f": "4"}
    ]


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ('{"a": [1, 2,],}', {"a": [1, 2]}),
        ('{"a": 1, # why\n "b": "#"}', {"a": 1, "b": "#"}),
        ('{"a": b, "c": 007, "d": NaN}', {"a": "b", "c": "007", "d": "NaN"}),
        ('{"a": 1, 2: 3, "b": }', {"a": 1, "2": 3, "b": None}),
        (r'{"a": "\x41"}', {"a": "A"}),
        (r'{"a": "\ud83d\ude00 # ---", "b": 1.10}', {"a": "\N{GRINNING FACE} # ---", "b": "1.10"}),
    ],
)
def test_text_that_opens_like_json_is_read_at_any_size(text, data):
    assert read(text) == read(text + " " * (1 << 20)) == [data]


def test_a_scheduler_configuration_is_typed_for_kube_scheduler():
    head = {"kind": "KubeSchedulerConfiguration"}
    text = "kind: KubeSchedulerConfiguration\na: {b: False, c: ['50', 0.50], d: 5s, schedulerName: '007'}"
    assert read(text) == [head | {"a": {"b": False, "c": [50, 0.5], "d": "5s", "schedulerName": "007"}}]


def test_own_keys_beat_merged_ones_and_earlier_merges_beat_later():
    text = "- &x {a: 1, b: 1}\n- &y {b: 2, c: 2}\n- {a: 0, <<: [*x, *y]}\n- {<<: *x, a: 0}"
    assert read(text)[0][2:] == [{"a": 0, "b": 1, "c": 2}, {"a": 0, "b": 1}]


def test_an_alias_of_a_merge_key_is_text():
    assert read("&m <<: {a: 1}\nb: *m") == [{"a": 1, "b": "<<"}]


def test_templates_meant_for_other_programs_pass():
    text = "a: '{{.STORAGE}}/db'\nb: |\n  {{ .Values.x }}\nc: down on {{ $labels.node }}"
    assert read(text) == [
        {"a": "{{.STORAGE}}/db", "b": "{{ .Values.x }}\n", "c": "down on {{ $labels.node }}"}
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n  b: 1\n  b: 2", "line 3: the key 'b' is repeated; keep one"),
        ("a: 1\na: true", "line 2: the key 'a' is repeated"),
        ("kind: A\nkind: B", "line 2: .*put a line of '---' between objects"),
        ("a: 1\nb: {{ .Values.b }}", "line 2: .*helm template"),
        ("a: 1\nb: app:{{ .Values.tag }}", "line 2: .*helm template"),
        ('a: 1\nname: "{{ .Release.Name }}"', "line 2: .*helm template"),
        ("a: 1\n{{- if .Values.b }}\nb: 1", "line 2: .*helm template"),
        ("a:\n\tb: 1", "line 2: .*tabs; use spaces"),
        ("a:\n  b: 1\n\tc: 1", "line 3: .*tabs; use spaces"),
        ("a:\n    b: 1\n  c: 1", "line 3: .*indentation"),
        ("a: 'open\nb: 1\n", "line 1: .*quotes"),
        ("```yaml\na: 1", "line 1: .*Markdown fence"),
        ("a:\N{NO-BREAK SPACE}1\nb: 2", "line 2: .*no-break space"),
        ('// saved today\n{\n"a": 1}', "line 1: a comment starts with '#'"),
        ("a: *missing", "line 1: no anchor 'missing'"),
        ("a: &self [*self]", "line 1: no anchor 'self'"),
        ("<<: 1", "line 1: '<<' merges a mapping"),
        ("a: !Ref b", "line 1: unknown tag '!Ref'"),
        ("a: 1\nb: \x01", "line 2: .*text file"),
    ],
)
def test_errors_give_the_file_the_line_and_the_fix(text, message):
    with pytest.raises(InvalidInputError, match=rf"^f\.yaml, {message}"):
        read(text)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a: 1\nb: é".encode("latin-1"), "line 2: not Unicode text"),
        (b"kind: A\n---\nKind: Pod", "object 2 has no `kind`"),
        ("kind:\N{NO-BREAK SPACE}Pod".encode(), "no-break space"),
        (b"kind: Node.", "'Node.' is not a kind"),
        (b"kind: list\nitems: []", "'list' is not a kind"),
        (b"error: the server is down", "not a Kubernetes object"),
        (b"kind: List\nitems: {a: 1}", "`items` must be a list"),
        (rb'{"kind": "\ud800"}', "surrogate"),
    ],
)
def test_what_is_not_an_object_is_refused(data, message):
    with pytest.raises(InvalidInputError, match=message):
        read_objects(data, "f")


def test_an_alias_bomb_is_refused():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]" for n in range(1, 30)]
    with pytest.raises(TooLargeError, match="aliases expand"):
        read("\n".join(["l0: &l0 lol", *levels]))


@pytest.mark.parametrize("opening", ["[", '{"a":', "- "])
def test_deep_nesting_is_refused(opening):
    with pytest.raises(TooLargeError, match="nested too deeply"):
        read(opening * 300_000)


def test_big_json_is_read_whole_or_reported_as_cut_short():
    text = json.dumps({"kind": "List", "items": PODS * 20_000})
    assert read_objects(text.encode(), "f") == PODS * 20_000
    assert len(read(text + text)) == 2
    with pytest.raises(InvalidInputError, match="cut short"):
        read(text[:-9])


@given(
    st.dictionaries(
        st.text(),
        st.recursive(
            st.none() | st.booleans() | st.integers(-(10**18), 10**18) | st.text(),
            lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
            max_leaves=8,
        ),
        max_size=4,
    )
)
def test_what_tools_write_reads_back(data):
    assert read(json.dumps(data)) == read(yaml.safe_dump(data)) == [data]


@given(st.lists(st.sampled_from([*"{}[]:,-?|'\"\n\t #a1", ": ", "&a ", "*a", "<<", "---", "kind"])))
def test_any_text_gives_json_data_or_a_message(pieces):
    with contextlib.suppress(InvalidInputError):
        documents = read("".join(pieces))
        assert msgspec.json.decode(msgspec.json.encode(documents)) == documents


def in_pieces(text: str):
    return [each for each in read_json(text, "f", Dialect.KUBECTL, in_pieces=True) if each is not None]


def test_json_read_in_pieces_is_the_same():
    data = {"items": PODS * 2000, "empty": [[], {}], "long": ["\N{GRINNING FACE}" * 9000, 0.5, None]}
    assert in_pieces(json.dumps(data) + json.dumps(data, indent=1)) == [data, data]
    with pytest.raises(TooLargeError, match="nested too deeply"):
        in_pieces("[" * 300_000)


@pytest.mark.parametrize("read", [read, in_pieces])
@pytest.mark.parametrize("padding", [0, 100_000])
def test_a_repeated_json_key_is_refused_only_if_its_values_differ(read, padding):
    text = '{"a": {"b": 1, "c": 2}, "pad": "' + "x" * padding + '", "a": {"c": 2, "b": %s}}'
    assert read(text % "1")[0]["a"] == {"b": 1, "c": 2}
    with pytest.raises(InvalidInputError, match="the key 'a' is repeated, as "):
        read(text % "true")


@pytest.mark.parametrize(
    "end", ['"b"}', '"b" "c"}', '"b": 1]', '1: 2, "b": 3', '"b": [1 ', '"b": 1,', '"b": 1}}']
)
def test_large_json_that_is_broken_is_refused(end):
    with pytest.raises(InvalidInputError):
        in_pieces('{"a": "' + "x" * 100_000 + '", ' + end)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("kind: Pod\nmetadata: {labels: {gpu: on}}", "metadata.labels.gpu"),
        ("kind: Other\nmetadata: {name: 123}", "metadata.name"),
        ("kind: Pod\nspec: {nodeSelector: {a: 1.10}}", "spec.nodeSelector.a"),
        ("kind: Pod\nspec: {containers: [{env: [{value: 1e-4}]}]}", "spec.containers[0].env[0].value"),
        (
            "kind: Other\nspec: {a: {spec: {containers: [{args: [a, 80]}]}}}",
            "spec.a.spec.containers[0].args[1]",
        ),
        ('{"kind": "ConfigMap", "data": {"port": 80}}', "data.port"),
    ],
)
def test_a_number_or_a_boolean_where_the_api_takes_text_is_refused(text, place):
    with pytest.raises(InvalidInputError, match=f": {re.escape(place)}: .*put it in quotes"):
        read_objects(text.encode(), "f")


@pytest.mark.parametrize(
    "text",
    [
        "kind: PriorityClass\nvalue: 1",
        "kind: Other\nspec: {parameters: [{name: 1, value: on}]}",
        "kind: Pod\nspec: {containers: [{restartPolicyRules: [{exitCodes: {values: [42]}}]}]}",
        "kind: Pod\nspec: {shareProcessNamespace: yes, priority: 1, overhead: {cpu: 1}}",
    ],
)
def test_numbers_and_booleans_pass_elsewhere(text):
    assert read_objects(text.encode(), "f") == [yaml.safe_load(text)]


def test_a_released_snapshot_keeps_its_meaning():
    """The released `fastfit snapshot` wrote both files from one cluster."""
    saved = [Path(__file__).with_name(f"released-snapshot.{suffix}") for suffix in ("yaml", "json")]
    assert "y: Y\n" in saved[0].read_text()
    assert read_objects(saved[0].read_bytes(), "f", True) == json.loads(saved[1].read_text())["items"]


def test_a_snapshot_written_by_hand_follows_kubectl_except_in_text_fields():
    text = (
        b"kind: Node\nmetadata: {name: 007, labels: {gpu: on}}\nspec: {unschedulable: yes, a: [8_000, 04000]}"
    )
    [node] = read_objects(text, "f", trust_stored=True)
    assert node["metadata"] == {"name": "007", "labels": {"gpu": "on"}}
    assert node["spec"] == {"unschedulable": True, "a": [8000, 2048]}


def test_settings_keep_their_text_and_take_kubectls_booleans_and_numbers(tmp_path):
    (path := tmp_path / "s.yaml").write_text(
        "schedulerName: no\npreemption: {enabled: yes}\ngpu: {defaultMemory: 8_000}"
    )
    settings = load_settings(path)
    assert (settings.scheduler_name, settings.preemption.enabled) == ("no", True)
    assert settings.gpu.default_memory == 8000


@pytest.mark.parametrize("empty", ["null", "{}", "[]"])
def test_a_repeated_key_may_replace_an_empty_value_but_not_discard_one(empty):
    assert read(f"a: {empty}\na: {{b: 1}}") == read(f'{{"a": {empty}, "a": {{"b": 1}}}}') == [{"a": {"b": 1}}]
    with pytest.raises(InvalidInputError, match="repeated"):
        read(f"a: {{b: 1}}\na: {empty}")

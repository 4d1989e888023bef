"""Each kind of file, as people write it."""

import pytest

from tests.cli.support import deployment, fastfit, refusal, text
from tests.e2e.builders import node, placed_pod

POOL = """\
kind: ResourcePool
metadata: {name: p}
spec:
  quota:
    hard: {requests.memory: 8Gi}
---
kind: ResourcePoolClaim
metadata: {name: c, creationTimestamp: 2026-01-02T03:04:05Z}
spec:
  claim:
    requests.memory: 1Gi
"""
GROUP = "name: db\nservices:\n- image: postgres\n  resources:\n    cpu: 1\n    memory: 1Gi\n"
OLARES = """\
olaresManifest.version: '0.10.0'
metadata:
  name: llm
spec:
  requiredCpu: 0.5
  requiredMemory: 1Gi
  requiredGpu: 7.5Gi
"""
SETTINGS = "gpu: {resources: {memory: nvidia.com/gpumem}}\napps:\n  diskFloor: 1Gi\n"
# The arguments before the file, and a text with one amount of 1Gi.
FILES = {
    "manifests": (["admit", "--demo", "-f"], text(deployment("d", 1000))),
    "pod": (["explain", "--demo", "-f"], text(deployment("d", 1000))),
    "snapshot": (
        ["top", "--snapshot"],
        text(node("n", [100]), placed_pod("p", "n", "GPU-n-0", 9, memory="1Gi")),
    ),
    "pools": (["claims", "-f"], POOL),
    "group": (["render", "-f"], GROUP),
    "olares": (["admit", "--demo", "-f"], OLARES),
    "settings": (["top", "--demo", "--config"], SETTINGS),
}
BOMB = "\n".join(["l0: &l0 x", *(f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]" for n in range(1, 30))])


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(content: str, encoding: str = "utf-8") -> str:
        (tmp_path / "file.yaml").write_bytes(content.encode(encoding))
        return "file.yaml"

    return save


@pytest.mark.parametrize("kind", FILES)
def test_powershell_and_helm_change_nothing(kind, saved):
    arguments, content = FILES[kind]
    plain = fastfit(*arguments, saved(content))
    assert plain.code == 0, plain.err
    dressed = f"---\n# Source: chart/templates/a.yaml\n---\n{content}---\n".replace("\n", "\r\n")
    for encoding in ("utf-16", "utf-8-sig"):
        assert fastfit(*arguments, saved(dressed, encoding)) == plain


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(("written", "meant"), [("512m", "512Mi"), ("4GB", "4Gi")])
def test_a_slip_in_a_size_gets_the_file_the_place_and_the_fix(kind, written, meant, saved):
    arguments, content = FILES[kind]
    line = content[: content.index(" 1Gi")].count("\n") + 1
    message = refusal(*arguments, saved(content.replace(" 1Gi", f" {written}")))
    place = "file.yaml: apps.diskFloor" if kind == "settings" else f"file.yaml, line {line}: "
    assert (place in message, f"did you mean {meant}?" in message) == (True, True), message


@pytest.mark.parametrize("kind", FILES)
def test_an_alias_bomb_is_refused(kind, saved):
    arguments, content = FILES[kind]
    assert "aliases expand" in refusal(*arguments, saved(content + BOMB))


def test_thousandths_pass_where_they_are_no_slip(saved):
    stored = placed_pod("p", "n", "GPU-n-0", 9, memory="512m")
    stored["metadata"]["uid"] = "1"
    assert fastfit("top", "--snapshot", saved(text(node("n", [100]), stored))).code == 0
    spark = {"apiVersion": "spark.io/v1", "kind": "Spark", "spec": {"limits": {"memory": "512m"}}}
    canonical = deployment("d", 1000, memory="1288490188800m")
    assert fastfit("admit", "--demo", "-f", saved(text(spark, canonical))).code == 0


BRANCHED = """\
olaresManifest.version: '0.10.0'
metadata: {name: llm}
spec:
  {{- if and .Values.admin .Values.bfl.username (eq .Values.admin .Values.bfl.username) }}
  requiredMemory: 1Gi
  requiredGpu: 20Gi
  {{- else }}
  requiredMemory: 64Mi
  {{- end }}
{{- if .Values.sysVersion }}
envs: []
{{- end }}
"""
MODES = """\
olaresManifest.version: '0.12.0'
spec:
  accelerator:
  - {mode: nvidia, requiredCpu: "1", requiredGPUMemory: 20Gi}
  - {mode: cpu, requiredCpu: "4"}
  - {mode: nvidia-gb10, requiredCpu: "-1"}
"""


def test_an_olares_requirement_is_tried_as_one_pod(cluster, saved):
    answer = fastfit("admit", "-f", saved(OLARES), *cluster, "-o", "json").data
    assert (answer["placements"][0]["cards"], answer["moreCopies"]) == (["GPU-n1-1"], 1)
    assert "count of cards" in refusal("admit", "-f", saved(OLARES.replace("7.5Gi", "4")), *cluster)
    assert "did you mean requiredGpu?" in refusal(
        "admit", "-f", saved(OLARES.replace("Gpu", "GPU")), *cluster
    )


def test_only_the_olares_branches_that_matter_need_a_choice(cluster, saved):
    arguments = "admit", "-f", saved(BRANCHED), *cluster
    assert "line 4: what the app needs depends on who installs it" in refusal(*arguments)
    assert (fastfit(*arguments, "--as-admin").code, fastfit(*arguments, "--as-user").code) == (1, 0)
    saved(BRANCHED.replace("envs: []", "  requiredCpu: 1"))
    assert "line 10: what the app needs depends on a template" in refusal(*arguments, "--as-user")


def test_an_olares_accelerator_is_chosen_and_may_leave_amounts_to_the_chart(cluster, saved):
    arguments = "admit", "-f", saved(MODES), *cluster
    assert "offers nvidia, cpu, nvidia-gb10" in refusal(*arguments)
    assert [fastfit(*arguments, "--accelerator", mode).code for mode in ("nvidia", "cpu")] == [1, 0]
    arguments += ("--accelerator", "nvidia-gb10")
    assert "requiredCpu: -1 means that the chart decides" in refusal(*arguments)
    code, out, _ = fastfit(*arguments, "-f", "-", stdin=text(deployment("d", 1000)))
    assert (code, "no card was looked for" in out) == (0, True)

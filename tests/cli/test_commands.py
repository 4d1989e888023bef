import json
import os
import pty
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from extender.cli.main import as_kubectl_plugin, make_command
from extender.cluster.kinds import CLAIM
from tests.cli.support import deployment, fastfit, refusal, text, write
from tests.e2e.builders import card, node, placed_pod, pod

ROOT = Path(__file__).parents[2]
POOLS = [
    each for name in ("pool", "pool-claims") for each in ("-f", ROOT / f"manifests/examples/{name}.yaml")
]
GROUP = {"name": "db", "services": [{"image": "postgres", "resources": {"cpu": 1, "memory": "1Gi"}}]}


def test_top_shows_cards_holders_stranded_memory_and_the_largest_pod(cluster):
    code, out, err = fastfit("top", *cluster)
    assert (code, err) == (0, "")
    assert "############....  18000 / 24000 MiB  research/train" in out
    assert "22000 MiB (55%) is free, but fits none" in out
    assert "16000 MiB on one card, with 64 CPU and 512 GiB of RAM, on n1" in out


def test_top_leads_with_totals_and_marks_nodes_that_take_no_pods(tmp_path):
    def tainted(name, key, effect="NoSchedule"):
        return node(name, [1000], taints=[{"key": key, "effect": effect}])

    nodes = [
        node("a", [1000], unschedulable=True),
        tainted("b", "node.kubernetes.io/unreachable", "NoExecute"),
        tainted("c", "team"),
        tainted("d", "soft", "PreferNoSchedule"),
    ]
    source = "--snapshot", write(tmp_path / "s.yaml", *nodes)
    lines = fastfit("top", *source).out.splitlines()
    assert lines[0].endswith("4 nodes (2 out of service), 4 cards (2 idle, 2 out of service), 0 pods")
    marks = [line.partition("0 / 64")[2].strip() for line in lines if "0 / 64" in line]
    assert marks == ["cordoned", "unreachable", "tainted team:NoSchedule", ""]
    data = fastfit("top", *source, "-ojson").data
    assert [each["outOfService"] for each in data["nodes"]] == [["cordoned"], ["unreachable"], [], []]


def test_claims_lists_one_that_no_pool_serves(tmp_path):
    stray = {"apiVersion": CLAIM.api_version, "kind": CLAIM.name, "metadata": {"name": "c", "namespace": "a"}}
    source = "--snapshot", write(tmp_path / "s.yaml", stray | {"spec": {"pool": "gone", "claim": {"cpu": 1}}})
    assert "a/c: there is no pool gone" in fastfit("claims", *source).out
    assert fastfit("claims", *source, "-n", "b", "-ojson").data["unserved"] == []


def test_version_is_the_packages():
    assert fastfit("--version")[:2] == (0, f"fastfit {version('kube-fastfit')}\n")


def test_no_help_shows_a_python_type():
    commands = [[], ["app"], *(["app", name] for name in ("status", "stop", "resume"))]
    commands += [[name] for name in get_command(make_command()).commands]
    for command in commands:
        shown = fastfit(*command, "--help").out
        assert "--help" in shown
        assert not re.search(r"<(bool|str|int|path|list)", shown), command


def test_top_shows_the_first_nodes_unless_told_which(tmp_path):
    nodes = [node(f"n{n:02}", [1000]) for n in range(23)]
    held = placed_pod("p", "n22", "GPU-n22-0", 1, namespace="a")
    source = "--snapshot", write(tmp_path / "many.yaml", *nodes, held)
    assert "and 3 more nodes" in fastfit("top", *source).out
    assert fastfit("top", *source, "--all").out.count("GPU-n") == 23
    for narrowed in (["n22"], ["-n", "a"]):
        assert [n["name"] for n in fastfit("top", *narrowed, *source, "-ojson").data["nodes"]] == ["n22"]
    assert "no node 'n23'" in refusal("top", "n23", *source)


@pytest.mark.parametrize("name", [["web/waiter"], ["pod/waiter", "-n", "web"], []])
def test_explain_says_why_and_what_to_change(cluster, name):
    code, out, _ = fastfit("explain", *name, *cluster)
    assert code == 1
    assert out.startswith("web/waiter does not fit now: needs 20000 MiB")
    assert "would let it run\n  - set nvidia.com/gpumem to 16000" in out
    assert "research/train" in out


def test_explain_helps_with_a_name_that_is_not_there(cluster):
    assert "has no pod 'waiter'; did you mean web/waiter?" in refusal("explain", "waiter", *cluster)
    assert "but -n says 'other'" in refusal("explain", "web/waiter", "-n", "other", *cluster)
    assert fastfit("explain", "-n", "research", *cluster)[:2] == (
        0,
        "No pod is waiting for a node in namespace research.\n",
    )


def test_explain_says_where_to_look_when_a_waiting_pod_fits(tmp_path):
    path = write(tmp_path / "s.yaml", node("n", [card(f"GPU-{'0123456789ab' * 3}", 100)]), pod("p", 10))
    code, out, _ = fastfit("explain", "p", "--snapshot", path)
    assert (code, "Room is not the cause" in out, "0123456789ab" * 3 in out) == (0, True, True)
    assert "  GPU-01234567...  " in fastfit("top", "--snapshot", path).out


def test_explain_takes_pods_and_workloads_from_files(cluster):
    assert fastfit("explain", "-f", "-", *cluster, stdin=text(pod("p", 1000))).code == 0
    ran = fastfit(
        "explain", "-f", "-", *cluster, "-ojson", stdin=text(pod("p", 1000), deployment("d", 30000))
    )
    assert (ran.code, [each["verdict"] for each in ran.data["items"]]) == (1, ["Fits", "NeverFits"])


def test_admit_places_every_pod_and_counts_further_copies(cluster):
    ran = fastfit("admit", "-f", "-", *cluster, "-o", "json", stdin=text(deployment("chat", 3000, 2)))
    # Seven such pods fit, so three copies of two.
    assert (ran.code, len(ran.data["placements"]), ran.data["moreCopies"]) == (0, 2, 2)
    code, out, _ = fastfit("admit", "-f", "-", *cluster, stdin=text(deployment("chat", 3000, 8)))
    assert (code, out.startswith("No: default/chat"), "pod 8 of 8" in out) == (1, True, True)
    tiny = text(deployment("tiny", None, cpu="1m"))
    assert "At least 99 more copies" in fastfit("admit", "-f", "-", *cluster, stdin=tiny).out


def test_admit_says_so_when_a_second_copy_is_past_the_limit_on_pods(cluster, monkeypatch):
    monkeypatch.setattr("extender.server.apps.MAX_PODS", 3)
    out = fastfit("admit", "-f", "-", *cluster, stdin=text(deployment("chat", 1000, 2))).out
    assert "It is too large for copies to be counted." in out


def test_admit_reads_a_folder_and_names_the_file_at_fault(cluster, tmp_path):
    (chart := tmp_path / "chart").mkdir()
    write(chart / "a.yaml", deployment("a", 1000))
    write(chart / "b.yaml", {"apiVersion": "ray.io/v9", "kind": "RayCluster", "spec": pod("p")["spec"]})
    assert refusal("admit", "-f", "chart", *cluster).startswith("fastfit: chart/b.yaml (RayCluster/) holds")
    assert fastfit("admit", "-f", "chart", "--skip", "RayCluster", *cluster).code == 0


def test_a_failed_helm_is_no_yes(cluster):
    assert "standard input is empty" in refusal("admit", "-f", "-", *cluster)
    assert "holds no Kubernetes objects" in refusal("admit", "-f", "-", *cluster, stdin="---\n# Source: a\n")


def test_app_commands_on_a_snapshot_change_only_memory(tmp_path):
    labels = {"app.kubernetes.io/instance": "chat"}
    running = placed_pod("chat-1", "n", "GPU-n-0", 10, labels=labels) | {"status": {"phase": "Running"}}
    path = write(tmp_path / "s.yaml", node("n", [1000]), deployment("chat", 10), running)
    code, out, err = fastfit("app", "stop", "chat", "--wait", "--snapshot", path)
    assert (code, "Deployment/chat" in out, "only memory" in err) == (0, True, True)
    assert fastfit("app", "status", "chat", "--snapshot", path)[:1] == (0,)
    assert "no app default/other" in refusal("app", "status", "other", "--snapshot", path)
    write(path, node("n", [1000]), running)
    code, out, _ = fastfit("app", "stop", "chat", "--snapshot", path)
    assert (code, out.startswith("Could not stop all"), "Pod/chat-1" in out) == (1, True, True)


def test_render_prints_what_admit_takes(cluster):
    rendered = fastfit("render", "-f", "-", "-n", "data", stdin=text(GROUP)).out
    assert {each["metadata"]["namespace"] for each in yaml.safe_load_all(rendered)} == {"data"}
    assert fastfit("admit", "-f", "-", *cluster, stdin=rendered).out.startswith("Yes: data/db")


def test_claims_of_files_need_no_cluster():
    code, out, _ = fastfit("claims", *POOLS)
    assert (code, "speech/serving   Allocated" in out, "vision/training  Waiting #1" in out) == (
        0,
        True,
        True,
    )
    own = fastfit("claims", "research", *POOLS, "-n", "vision", "-o", "json").data
    assert [each["name"] for each in own["claims"]] == ["training"]
    assert "holds no ResourcePool 'other'" in refusal("claims", "other", *POOLS)
    misspelt = POOLS[1].read_text().replace("orderedQueue", "orderdQueue")
    assert "did you mean orderedQueue?" in refusal("claims", "-f", "-", stdin=misspelt)


@pytest.mark.parametrize("command", ["top", "explain", "claims", "check"])
@pytest.mark.parametrize("file", ["demo.json", "demo.yaml"])
def test_a_snapshot_of_the_demo_answers_as_the_demo_does(command, file, tmp_path):
    assert fastfit("snapshot", tmp_path / file, "--demo").code == 0
    assert (tmp_path / file).read_text().startswith("{" if file.endswith("json") else "apiVersion")
    as_json = fastfit(command, "--demo", "-o", "json")
    assert fastfit(command, "--snapshot", tmp_path / file, "-o", "json") == as_json
    assert yaml.safe_load(fastfit(command, "--demo", "-o", "yaml").out) == as_json.data


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["top"], "try fastfit without a cluster: --demo"),
        (["top", "--demo", "--context", "c"], "give only one of"),
        (["top", "--server", ""], "--server is empty"),
        (["top", "--demo", "--token", "t"], "go with --server"),
        (["top", "--server", "127.0.0.1:8888"], "write a URL like"),
        (["top", "--server", "http://[bad"], "write a URL like"),
        (
            ["top", "--server", "https://127.0.0.1:1", "--certificate-authority", "no.crt"],
            "cannot read no.crt",
        ),
        (["admit", "--demo"], "name a file or a folder with -f"),
        (["admit", "-f", "x", "--reserve"], "--reserve needs --server"),
        (["app", "status", "a", "--demo", "--timeout", "soon"], "like 90s"),
        (["explain", "a/..", "--demo"], "is not a name"),
        (["snapshot", "no/such/file", "--demo"], "not a file in a folder that exists"),
    ],
)
def test_a_mistake_exits_2_and_names_its_cause(arguments, cause):
    assert cause in refusal(*arguments)


def test_shared_options_may_come_first():
    assert fastfit("--demo", "-n", "team-b", "explain", "chat-1") == fastfit(
        "explain", "team-b/chat-1", "--demo"
    )


def on_a_terminal(*arguments) -> str:
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "extender", *map(str, arguments)]
    env = {"TERM": "xterm", "LANG": "C.UTF-8", "HOME": os.environ["HOME"]}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, cwd=ROOT, env=env):
        os.close(theirs)
        shown = b""
        try:
            while chunk := os.read(ours, 65536):
                shown += chunk
        except OSError:  # how Linux ends a terminal's output
            pass
    os.close(ours)
    return shown.decode()


def test_names_stay_text_and_only_a_terminal_gets_colour_and_progress(tmp_path):
    odd = "[blink]:bomb:\x1b]0;title\x07\x9b\u202e"
    waiting = pod("p", 1, schedulerName=odd, annotations={"hami.io/gpu-scheduler-policy": odd})
    source = "--snapshot", write(tmp_path / "s.yaml", node("n", [card("GPU-0", 10, type=odd)]), waiting)
    escaped = r"[blink]:bomb:\x1b]0;title\x07\x9b\u202e"
    shown = on_a_terminal("top", *source)
    assert (escaped in shown, "\x1b]" in shown, "\x1b[1m" in shown) == (True, False, True)
    assert "Reading the snapshot" in shown
    for command in ("top", "explain", "check", "snapshot"):
        for output in ([], ["-o", "json"], ["-o", "yaml"]):
            ran = fastfit(command, *source, *output)
            assert "[blink]:bomb:" in ran.out
            assert (ran.out + ran.err).replace("\n", "").isprintable()
    unnamed = json.dumps({"kind": "Pod", "metadata": {"name": odd}, "spec": {"contianers": []}})
    assert escaped in refusal("explain", "-f", "-", *source, stdin=unnamed)


def test_a_replay_shows_how_far_it_is(tmp_path):
    (tmp_path / "node_list.csv").write_text("cpu_milli,memory_mib,gpu\n8000,8192,2\n")
    (tmp_path / "pod_list.csv").write_text("cpu_milli,memory_mib,num_gpu,gpu_milli\n100,100,1,250\n")
    shown = on_a_terminal("replay", str(tmp_path), "--seeds", "1")
    assert "Replaying" in shown and "100%" in shown


def test_help_and_completion_import_nothing_heavy():
    script = (
        "import sys; from extender.cli.main import main\n"
        "try: main()\n"
        "finally: print({'kubernetes', 'aiohttp', 'starlette', '_fastfit', 'yaml'} & set(sys.modules))"
    )

    def run(*arguments, **env):
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=os.environ | env).stdout

    assert "explain" in (shown := run("--help")) and shown.endswith("set()\n")
    words = {"_FASTFIT_COMPLETE": "complete_bash", "COMP_WORDS": "fastfit explain --sn", "COMP_CWORD": "2"}
    assert run(**words) == "--snapshot\nset()\n"


def test_the_plugin_goes_by_kubectls_name(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["kubectl-fastfit", "top", "--help"])
    with pytest.raises(SystemExit):
        as_kubectl_plugin()
    assert "kubectl fastfit top" in capsys.readouterr().out

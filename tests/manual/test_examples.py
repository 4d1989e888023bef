"""What the manual tells a newcomer to run does what it says."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from extender import Fastfit
from extender.runtime.sources import DEMO
from tests.cli.support import fastfit

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "manifests/examples"


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def quick_start(program: str) -> list[list[str]]:
    lines = (
        shlex.split(line, comments=True) for block in blocks("README.md", "sh") for line in block.splitlines()
    )
    return [words[1:] for words in lines if words[:1] == [program]]


def curl(command: str) -> dict:
    direct = os.environ | {"no_proxy": "127.0.0.1"}
    return json.loads(subprocess.check_output(shlex.split(command), env=direct, timeout=30))


@pytest.fixture
def demo():
    """The address of `make run`'s server, on a free port, and the requests that it prints."""
    recipe = re.search(r"^run:.*\n\t\$\(BIN\)/(.*)\n\n", (ROOT / "Makefile").read_text(), re.MULTILINE)[1]
    program, *arguments = recipe.split()
    command = [Path(sys.executable).with_name(program), *arguments]
    anywhere = os.environ | {"FASTFIT_SERVER_LISTEN": "127.0.0.1:0"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=anywhere) as server:
        try:
            printed = ""
            while not printed.endswith("/v1/nodes\n"):
                line = server.stdout.readline()
                assert line, printed
                printed += line
            requests = [each.strip() for each in printed.split("\n\n") if each.lstrip().startswith("curl")]
            yield re.search(r"http://\S+", printed)[0], requests
        finally:
            server.kill()


def test_make_run_serves_the_requests_that_it_prints(demo):
    assert quick_start("make") == [["run"], ["test"]]
    filtered, listed = map(curl, demo[1])
    assert (filtered["NodeNames"], filtered["Error"]) == (["gpu-big", "gpu-mixed"], "")
    assert len(listed["nodes"]) == 6


def test_the_readme_commands_answer():
    answers = [fastfit(*arguments) for arguments in quick_start(".venv/bin/fastfit")]
    assert [(each.code, each.err) for each in answers] == [(0, ""), (1, ""), (0, ""), (0, "")]
    for answer, part in zip(
        answers, ("Largest pod", "The smallest change", "1 move", "BORROWED"), strict=True
    ):
        assert part in answer.out


def test_the_readme_pod_is_placed():
    (resources,) = map(yaml.safe_load, blocks("README.md", "yaml"))
    pod = {"metadata": {"name": "p"}, "spec": {"containers": [{"name": "main"} | resources]}}
    fit = Fastfit.load(DEMO)
    assert len(fit.bind(pod, fit.place(pod))) == 1


PAGES = [f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md"))]
SHOWN = [block for page in PAGES for block in blocks(page, "console")]
ON_THE_DEMO = {
    line.partition("#")[0].strip()
    for page in PAGES
    for block in blocks(page, "sh")
    for line in block.splitlines()
    if re.match(r"fastfit (?!serve)[^|]*--demo", line)
}


@pytest.mark.parametrize("command", sorted(ON_THE_DEMO))
def test_a_command_on_the_demo_answers(command):
    ran = fastfit(*shlex.split(command)[1:])
    assert ran.code in (0, 1) and ran.out, ran


@pytest.mark.parametrize("block", SHOWN, ids=lambda block: block.split()[2])
def test_a_command_prints_what_its_page_shows(block):
    command, _, shown = block.partition("\n")
    assert fastfit(*shlex.split(command)[2:]).out == shown.replace("█", "#").replace("░", ".")


def test_the_demo_has_a_gang_a_borrower_and_a_move():
    def answer(*command):
        return json.loads(fastfit(*command, "--demo", "-o", "json").out)

    first, plan = answer("queue")["waiting"][0], answer("defrag")
    assert (first["name"], first["pods"]) == ("pretrain", 2)
    assert [move["pod"] for move in plan["moves"]] == ["search/rank-2"]
    assert plan["unblocks"] == ["team-a/pretrain-0", "team-a/pretrain-1"]
    assert re.search(r"search +requests.nvidia.com/gpu +1 +1.5 +0.5 +0\n", fastfit("claims", "--demo").out)


def test_the_python_example_runs():
    (example,) = blocks("docs/python.md", "python")
    printed = subprocess.check_output([sys.executable, "-c", example], cwd=ROOT, text=True)
    assert f"# {printed.splitlines()[0]}\n" in example


def test_the_app_example_is_admitted_and_reserved(demo):
    body = shlex.quote(f"@{EXAMPLES / 'app-admission.json'}")
    answer = curl(f"curl -s {demo[0]}/v1/apps/admit -H 'Content-Type: application/json' -d {body}")
    assert answer["admitted"], answer
    cards = [card for node in curl(f"curl -s {demo[0]}/v1/nodes")["nodes"] for card in node["cards"]]
    assert any(card["heldBy"] for card in cards)


def test_the_service_group_example_renders_into_an_app_that_fits():
    rendered = fastfit("render", "-f", EXAMPLES / "service-group.yaml")
    admitted = fastfit("admit", "--demo", "-f", "-", stdin=rendered.out)
    assert (rendered.code, admitted.code) == (0, 0), (rendered, admitted)


def test_the_later_claim_of_the_pool_examples_waits():
    ran = fastfit("claims", "-f", EXAMPLES / "pool.yaml", "-f", EXAMPLES / "pool-claims.yaml")
    assert re.search(r"speech/serving.*Allocated", ran.out), ran.out
    assert re.search(r"vision/training +Waiting #1", ran.out), ran.out


def test_the_example_of_cards_is_allocated_with_no_warning():
    ran = fastfit("claims", "-f", EXAMPLES / "pool-cards.yaml")
    assert re.search(r"team-a/cards +Allocated", ran.out), ran.out
    assert "Warnings" not in ran.out
    assert (EXAMPLES / "pool-cards.yaml").read_text() in (EXAMPLES.parents[1] / "docs/pools.md").read_text()


def test_the_example_of_sharing_is_allocated_with_no_warning():
    ran = fastfit("claims", "-f", EXAMPLES / "pool-sharing.yaml")
    assert ran.out.count("Allocated") == 2 and "Warnings" not in ran.out, ran.out
    assert blocks("docs/sharing.md", "yaml") == [(EXAMPLES / "pool-sharing.yaml").read_text()]


def test_no_example_goes_untested():
    source = Path(__file__).read_text()
    assert [each.name for each in EXAMPLES.iterdir() if each.name not in source] == []

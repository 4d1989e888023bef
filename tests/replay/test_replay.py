import json
import random
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from extender import InvalidInputError
from extender.replay import experiment
from extender.replay.trace import Trace, TraceNode, TracePod, generated_trace, read_traces

NODES = "sn,cpu_milli,memory_mib,gpu,model\na,32000,65536,2,A10\nb,32000,65536,2,A100\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\np,1000,1024,1,250,A10|A10\nq,0,0,2,1000,\n"


def traces_in(folder, pods):
    (folder / "node_list.csv").write_text(NODES)
    (folder / "pod_list_<b>.csv").write_bytes(pods)
    return read_traces(folder)


@pytest.mark.parametrize(
    "saved",
    [
        PODS.encode(),
        PODS.replace("\n", "\r\n").encode("utf-8-sig"),
        PODS.encode("utf-16"),
        ("sep=;\n" + PODS.replace(",", ";")).encode(),
        PODS.replace("1024", "1.024E+03").replace("250", "250.0").encode(),
        ("# exported\n" + PODS.replace(",", ";") + ";;;\n").encode(),
        PODS.replace("250", '"250"').replace(",", ", ").encode(),
        PODS.replace("\np,", '\n"two\nlines",').encode(),
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, saved):
    (trace,) = traces_in(tmp_path, saved)
    assert trace.pods == [TracePod(1000, 1024, 1, 4000, ("A10",)), TracePod(0, 0, 2, 0)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PODS.replace("250", "0.25"), ":2: gpu_milli is '0.25'"),
        (PODS.replace("num_gpu", "gpus"), ":1: expected one column named num_gpu"),
        (PODS.replace("1024", "1,024"), ":2: 7 cells"),
        (PODS.replace("1024", "1.000"), ":2: memory_mib is '1.000'"),
        (PODS.replace("1024", "1.5E+00"), ":2: memory_mib is"),
        (PODS.replace("A10|A10", '"A10'), ":2: a quote is never closed"),
        ("", "no pod asks for a GPU"),
    ],
)
def test_a_bad_trace_names_the_line(tmp_path, text, message):
    with pytest.raises(InvalidInputError, match=message):
        traces_in(tmp_path, text.encode())


@pytest.mark.parametrize("listed", [3, 500])
def test_arrivals_ask_for_130_percent(listed):
    trace = Trace("t", [TraceNode(1, 1, 10, 1000, "m")], [TracePod(0, 0, 1, 100)] * listed)
    assert len(experiment.arrivals(trace, random.Random(0))) == 130


def test_a_model_matches_only_itself(tmp_path):
    (trace,) = traces_in(tmp_path, PODS.encode())
    assert experiment.replay(trace._replace(pods=trace.pods[:1]), "binpack", 0).allocated == 50


@pytest.mark.parametrize("churn", [False, True])
def test_the_default_policy_packs_mixed_cards_best(churn):
    whole = generated_trace()
    trace = whole._replace(nodes=whole.nodes[::5])
    ours, *others = (
        experiment.replay(trace, policy, 0, churn).allocated
        for policy in ("fragmentation", "binpack", "bestfit")
    )
    assert 100 >= ours > max(others)


@pytest.mark.parametrize("percents", [(15, 35, 55, 70), (20, 35, 40), (25, 40, 45, 75)])
def test_the_default_policy_does_not_count_on_more_small_pods_than_there_are(percents):
    pods = [TracePod(100, 100, 1, 160 * percent) for percent in percents]
    trace = Trace("t", [TraceNode(96_000, 393_216, 8, 16_000, "m")] * 20, pods)
    ours, best_fit = (
        experiment.replay(trace, policy, 0).allocated for policy in ("fragmentation", "bestfit")
    )
    assert ours > best_fit - 0.5


def test_the_command_prints_figures_and_draws_them(tmp_path):
    traces_in(tmp_path, PODS.encode())
    plot = tmp_path / "plot.svg"
    command = [
        sys.executable,
        "-m",
        "extender",
        "replay",
        tmp_path,
        "--seeds",
        "2",
        "--plot",
        plot,
        "-o",
        "json",
    ]
    rows = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [(row["trace"], len(row["seeds"])) for row in rows] == [("<b>", 2)] * 4
    drawn = ElementTree.parse(plot)
    assert len(drawn.findall(".//{*}polyline")) == 4
    assert drawn.find(".//{*}text").text.startswith("<b>")

"""The summary of a large cluster: how long it takes, and how long it holds the loop."""

from bench import clusters
from bench.test_waiting_pods import NODES, timed
from extender.reports.summary import summarize


def test_summary(report):
    summary, total, longest = timed(summarize(clusters.loaded_runtime(NODES).core.ledger))
    assert summary.nodes == NODES
    report(f"summary, {NODES} nodes", total, "ms")
    report(f"summary, {NODES} nodes: longest slice", longest, "ms")

"""A what-if on a live cluster reads the pods' own rules, and writes nothing."""

from tests.cli.support import fastfit
from tests.e2e.builders import node, placed_pod


def test_a_drain_is_tried_with_a_kubeconfig_and_through_a_server(api, start):
    api.create_all([node("a", [16000]), node("b", [16000]), node("c", [16000], labels={"disk": "fast"})])
    api.create(placed_pod("picky", "a", "GPU-a-0", 8000, nodeSelector={"disk": "fast"}))
    api.create(placed_pod("pinned", "a", "GPU-a-0", 4000, nodeSelector={"kubernetes.io/hostname": "a"}))
    proxy = start.proxy()
    for source in (("--kubeconfig", proxy.kubeconfig), ("--server", start.fastfit().url)):
        ran = fastfit("what-if", "--without", "a", "-o", "json", *source)
        moves = [(each["pod"], each["to"]) for each in ran.data["moves"]]
        assert (ran.code, moves, ran.data["unplaced"]) == (1, [("default/picky", "c")], ["default/pinned"])
        assert ran.data["warnings"] == []
    assert [line for line in proxy.requests if not line.startswith("GET ")] == []

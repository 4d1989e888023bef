"""What a newcomer reads in the demo."""

from tests.cli.support import fastfit, refusal, write
from tests.e2e.builders import node, pod
from tests.page.support import serving


def test_a_gang_is_told_its_reason_once_and_every_node_is_accounted_for():
    out = fastfit("explain", "team-a/pretrain-0", "--demo").out
    assert out.count("only 1 of 2 members fit") == 1
    assert "It is number 1 in the queue.\n" in out
    rows = [" ".join(row.split()) for row in out.partition("Node by node\n")[2].splitlines()]
    assert rows[0] == "1 node room for this pod alone lab-2"
    assert sum(int(row.split()[0]) for row in rows) == 6


def test_the_queue_names_the_nearest_reason_first_and_counts_those_that_it_leaves_out():
    (row,) = [row for row in fastfit("queue", "--demo").out.splitlines() if "team-b/chat-1" in row]
    assert "no node has room for it (1 CardInsufficientMemory" in row
    assert row.endswith(", 2 for other reasons)")


def test_a_node_without_gpus_is_neither_a_near_miss_nor_the_obstacle(tmp_path):
    assert "near misses" not in fastfit("explain", "team-a/finetune-0", "--demo").out
    tainted = node("gpu", [16000]) | {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}

    def obstacle(gpu, **fields):
        path = write(tmp_path / "cluster.yaml", node("cpu"), gpu, pod("p", 1000, **fields))
        return fastfit("explain", "default/p", "--snapshot", path, "-o", "json").data["obstacle"]

    assert "untolerated taint" in obstacle(tainted)
    assert "is 0 on cpu" in obstacle(node("gpu", [16000]), nodeSelector={"kubernetes.io/hostname": "cpu"})


def test_the_advice_on_types_of_node_can_be_followed(tmp_path):
    assert "GPU nodes to autoscaling.groupLabels" in fastfit("autoscaling", "--demo").out
    settings = write(tmp_path / "settings.yaml", {"autoscaling": {"groupLabels": ["dedicated"]}})
    assert "dedicated=lab" in fastfit("autoscaling", "--demo", "--config", settings).out


def test_the_served_demo_offers_the_move_and_says_at_once_why_it_cannot_make_it(tmp_path):
    with serving(tmp_path, "--demo") as server:
        assert "only in a live cluster" in refusal("defrag", "--apply", "--wait", "--server", server.url)
        page = server.http.get("/").text
    assert "<b>Smallest change:</b> move search/rank-2 elsewhere" in page
    assert page.count("only 1 of 2 members fit") == 1
    assert "room for this pod alone" in page

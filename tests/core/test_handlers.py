import msgspec

from extender.cluster.kinds import NODE, POD
from tests.manifests import container, node, pod, record, runtime_with


def relist(handler, *objects):
    handler.begin_list()
    for each in objects:
        handler.apply(msgspec.json.encode(each))
    handler.end_list()


def test_a_relist_frees_what_vanished_and_counts_the_drift():
    kept, gone = pod("kept", container(cpu="1"), on="a"), pod("gone", container(cpu="2"), on="a")
    core = runtime_with(node("a"), node("b"), kept, gone).core
    relist(core.handlers[POD], kept)
    relist(core.handlers[NODE], node("a"))
    assert (core.ledger.tally("a").requested["cpu"], list(core.ledger.nodes)) == (1000, ["a"])
    assert (core.handlers[POD].drift, core.handlers[NODE].drift) == (1, 1)


def test_a_list_that_breaks_off_frees_nothing():
    core = runtime_with(node("a"), pod("p", container(cpu="1"), on="a")).core
    core.handlers[POD].begin_list()
    assert core.ledger.tally("a").requested["cpu"] == 1000


def test_a_relist_ends_only_the_holds_of_pods_that_were_bound_before_it_began():
    core = runtime_with(node("a")).core
    holds = {
        name: core.scheduler.commit(record(core.ledger, pod(name)), "a") for name in ("old", "new", "unsure")
    }
    holds["old"].confirmed = True
    core.handlers[POD].begin_list()
    holds["new"].confirmed = True
    core.handlers[POD].end_list()
    assert sorted(hold.pod.name for hold in core.ledger.holds) == ["new", "unsure"]

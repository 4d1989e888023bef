"""GPU-hours: what counts, how it is stored, and who may see it."""

import asyncio
import csv
import random
import re
import time
from unittest.mock import patch

import pytest

from extender.cluster.interface import ApiError
from extender.cluster.kinds import NODE, POD
from extender.cluster.memory import MemoryCluster
from extender.cluster.pacing import Pacer, run_now
from extender.model.quantity import UNIT
from extender.model.wording import timestamp
from extender.placement.statement import Statement
from extender.reports.usage import days, meter
from extender.reports.usage.days import DAY, HOUR, OTHERS, Day, Key
from extender.reports.usage.recorder import SAVE_SECONDS
from extender.reports.usage.report import add_up
from extender.reports.usage.store import CONFIG_MAP, DAYS_KEPT, name_for
from extender.runtime.runtime import Runtime
from extender.settings import Settings
from tests.chart.helm import CHART
from tests.cli.support import fastfit, refusal, write
from tests.manifests import Clock, card, container, node, pod, record
from tests.server.support import Loopback

MIDNIGHT = 20_000 * DAY


def holder(name, mib, started, namespace="team", cores=0, on="n"):
    cards, status = f"{on}-0,NVIDIA,{mib},{cores}:;", {"phase": "Running", "startTime": timestamp(started)}
    made = pod(
        name, container(mib, cores=cores or None), on=on, cards=cards, namespace=namespace, status=status
    )
    # Time spent waiting for a node is no use.
    made["metadata"]["creationTimestamp"] = timestamp(started - 5 * HOUR)
    return made


def pool(name, key):
    spec = {"selectors": [{"matchLabels": {}}], "quota": {"hard": {key: "4"}}}
    return {
        "apiVersion": "fastfit.dev/v1alpha1",
        "kind": "ResourcePool",
        "metadata": {"name": name},
        "spec": spec,
    }


class Site:
    """A cluster with one card of 1000 MiB, whose time passes when it is told to."""

    def __init__(self, *objects):
        self.clock, self.cluster = Clock(), MemoryCluster()
        self.clock.now = MIDNIGHT - HOUR
        for each in (node("n", [1000]), *objects):
            self.cluster.put(each)
        self.leader = self.replica()

    def replica(self) -> Runtime:
        return Runtime(self.cluster, Settings(), self.clock)

    def start(self, name, mib, **more):
        self.cluster.put(holder(name, mib, self.clock.now, **more))

    def end(self, name):
        self.cluster.drop(POD, "team", name)

    def wait(self, seconds, step=10, counting=None):
        for passing in [0, *[step] * (seconds // step)]:
            self.clock.now += passing
            for each in counting or [self.leader]:
                run_now(each.usage.step())

    def ask(self, replica=None, **query) -> dict:
        return (
            Loopback(replica or self.leader).call("GET", "/v1/usage", params=query).raise_for_status().json()
        )

    def seconds(self, replica=None, **query) -> float:
        return round(self.ask(replica, **query)["gpuHours"] * HOUR, 1)


def test_half_a_card_for_two_hours_is_one():
    site = Site(pool("cpus", "requests.cpu"), pool("gpus", "limits.nvidia.com/gpumem"))
    site.start("p", 500)
    site.wait(2 * HOUR)
    site.end("p")
    site.wait(60)
    for replica in (site.leader, site.replica()):
        report = site.ask(replica)
        assert report["namespaces"] == [{"namespace": "team", "gpuHours": 1}]
        assert [(each["pool"], each["gpuHours"]) for each in report["rows"]] == [("gpus", 1)]
        assert [each["gpuHours"] for each in report["days"][-3:]] == [0, 0.5, 0.5]
        assert report["warnings"] == []
    assert site.seconds(since=timestamp(MIDNIGHT)) == site.seconds(until=timestamp(MIDNIGHT)[:10]) == HOUR / 2
    assert site.ask(namespace="other")["rows"] == []
    (series,) = re.findall(
        "^fastfit_gpu_seconds_total.*", Loopback(site.leader).call("GET", "/metrics").text, re.M
    )
    assert re.fullmatch(r'\w+\{namespace="team",pool="gpus",model="[^"]+"\} 3600.000', series)


SLICED = {"nvidia.com/gpu.replicas": "4", "nvidia.com/gpu.count": "1"}
MIG = {"nvidia.com/gpu.product": "NVIDIA-A30-MIG-1g.6gb"}


@pytest.mark.parametrize(
    ("host", "user", "cards"),
    [
        (node("m", [1000]), holder("p", 100, 0, cores=60, on="m"), 0.6),
        (node("m", [1000] * 4), pod("p", container(500), on="m", cards="unreadable"), 0.5),
        (node("m", allocatable={"amd.com/gpu": "4"}), pod("p", container(**{"amd.com/gpu": 2}), on="m"), 2),
        (node("m", (), SLICED, None, {"nvidia.com/gpu": "4"}), pod("p", container(gpu=1), on="m"), 0.25),
        (node("m", (), MIG, None, {"nvidia.com/gpu": "4"}), pod("p", container(gpu=1), on="m"), 0.25),
        (node("m", [1000]), pod("p", container(500)), 0),
    ],
    ids=["cores", "charged on every card", "counted", "time slice", "static MIG", "waiting"],
)
def test_what_counts_as_a_card(host, user, cards):
    site = Site()
    site.wait(0)
    site.cluster.put(host)
    site.cluster.put(user)
    site.wait(100)
    assert site.seconds() == 100 * cards


def test_held_room_counts_only_once_its_pod_is_bound():
    site, waiting = Site(pod("p", container(500))), pod("p", container(500))
    core = site.leader.core
    core.ledger.holds.put(
        "uid-p", Statement(core.ledger).best(record(core.ledger, waiting)), "provisional", 600
    )
    site.wait(100)
    assert site.seconds() == 0
    run_now(core.binder.bind("default", "p", "uid-p", "n"))
    site.wait(100)
    assert site.seconds() == 50


def test_a_failover_loses_only_the_last_moments_of_pods_that_ended_in_it():
    site = Site()
    site.start("lasting", 500)
    site.start("brief", 100)
    site.wait(110)
    site.end("brief")
    site.clock.now += 30
    site.leader = site.replica()
    site.wait(60)
    assert 200 * 0.5 + (110 - SAVE_SECONDS) * 0.1 <= site.seconds() <= 200 * 0.5 + 110 * 0.1
    assert site.ask()["warnings"] == []


def test_a_pod_that_began_during_a_quick_handover_counts_from_its_start():
    site = Site()
    site.start("lasting", 500)
    site.wait(SAVE_SECONDS)
    site.clock.now += 8
    site.start("new", 100)
    site.leader = site.replica()
    site.wait(0)
    assert site.seconds() == (SAVE_SECONDS + 8) * 0.5


@pytest.mark.parametrize("skew", [0, 90, -90])
def test_two_that_both_think_they_lead_count_nothing_twice(skew):
    site = Site()
    site.clock.now = MIDNIGHT - 200
    site.start("p", 1000)
    rival = Runtime(site.cluster, Settings(), lambda: site.clock.now + skew)
    site.wait(400, counting=[site.leader, rival])
    site.wait(200)
    assert site.seconds() == site.seconds(site.replica()) == 600


def test_a_long_outage_is_filled_from_the_pods_that_outlived_it_and_is_told_of():
    site = Site()
    site.start("old", 500)
    site.wait(20)
    site.clock.now += 3 * DAY
    site.start("new", 250)
    site.clock.now += HOUR
    site.leader = site.replica()
    site.wait(0)
    assert site.seconds() == (20 + 3 * DAY + HOUR) * 0.5 + HOUR * 0.25
    assert "was not counting" in site.ask()["warnings"][0]


def test_35_days_are_kept_in_a_ring_that_the_chart_names():
    site = Site()
    site.start("p", 1000)
    site.wait(80 * DAY, step=DAY)
    assert len(site.cluster.objects(CONFIG_MAP)) == DAYS_KEPT
    site.end("p")
    assert site.seconds(site.replica(), since="35d") == 35 * DAY
    assert "only the last 37 days are kept" in site.ask(since="60d")["warnings"]
    named = re.findall(r"fastfit-usage-\d+", (CHART / "fastfit.yaml").read_text())
    assert named == [name_for(number) for number in range(DAYS_KEPT)]


def test_a_day_with_too_many_rows_merges_the_smallest_and_loses_no_hour(monkeypatch):
    monkeypatch.setattr(days, "MOST_BYTES", 20_000)
    day, draw = Day.empty(1), random.Random(0)
    for size in range(1, 2001):
        day.add(Key(f"{draw.getrandbits(160):x}", "", "A100"), size * UNIT, DAY, DAY + HOUR)
    packed = run_now(days.pack(day, Pacer()))
    rows = run_now(days.unpack(packed, Pacer())).rows
    assert len(packed) <= 20_000 and sum(map(sum, rows.values())) == sum(range(2001)) * HOUR
    kept = sorted(hours[0] // HOUR for key, hours in rows.items() if key != OTHERS)
    assert len(kept) > 100 and kept == list(range(2001 - len(kept), 2001))


def test_a_namespace_whose_hours_were_merged_is_told_so(monkeypatch):
    monkeypatch.setattr(days, "_MOST_ROWS", 1)
    site = Site()
    site.start("p", 100)
    site.start("q", 800, namespace="large")
    site.wait(SAVE_SECONDS)
    report = site.ask(namespace="team")
    assert report["rows"] == [] and "too many rows" in report["warnings"][0]


def test_a_pool_with_too_many_namespaces_to_list_is_still_billed():
    vast = pool("gpus", "limits.nvidia.com/gpumem") | {"status": {"namespaceCount": 30_000}}
    site = Site(vast, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team"}})
    site.leader.pools.store.live = True
    site.start("p", 500)
    site.wait(100)
    assert [each["pool"] for each in site.ask()["rows"]] == ["gpus"]


def test_a_pool_for_one_card_model_is_billed_only_for_that_model():
    pools = [pool(name, "limits.nvidia.com/gpumem") for name in ("first", "second")]
    for each, model in zip(pools, ("H100", "A10"), strict=True):
        each["spec"]["sharing"] = {"enabled": True, "cardModel": model}
    site = Site(*pools)
    site.start("p", 500)
    site.wait(100)
    assert [each["pool"] for each in site.ask()["rows"]] == ["second"]


def test_five_thousand_namespaces_that_change_every_hour_all_fit_a_day():
    day, draw = Day.empty(1), random.Random(0)
    for _ in range(5000):
        key = Key(f"user-{draw.getrandbits(128):x}", "research", "NVIDIA A100-SXM4-80GB")
        for hour in range(24):
            day.add(key, draw.randrange(8 * UNIT), DAY + hour * HOUR, DAY + (hour + 1) * HOUR)
    rows = run_now(days.unpack(run_now(days.pack(day, Pacer())), Pacer())).rows
    assert len(rows) == 5000 and OTHERS not in rows


@pytest.mark.parametrize("landed", [False, True])
def test_a_write_that_fails_loses_nothing_and_adds_nothing(landed, monkeypatch):
    site = Site()
    site.start("p", 1000)
    site.wait(40)
    replace = site.cluster.replace

    async def failing(*arguments):
        if landed:
            await replace(*arguments)
        raise ApiError(0, "no reply")

    with monkeypatch.context() as patch:
        patch.setattr(site.cluster, "replace", failing)
        site.wait(20)
        assert site.ask()["warnings"] == ["usage is not being stored: no reply"]
    site.wait(140)
    site.end("p")
    site.wait(40)
    assert (site.seconds(site.replica()), site.ask()["warnings"]) == (200, [])


def test_a_damaged_day_is_named_and_the_others_still_count():
    site = Site()
    site.start("p", 1000)
    site.wait(2 * HOUR, step=HOUR)
    damage = {"binaryData": {"day.json.gz": "AAAA"}}
    run_now(site.cluster.patch(CONFIG_MAP, "default", name_for(19_999), damage))
    assert site.seconds() == HOUR
    assert f"{name_for(19_999)} cannot be read" in site.ask()["warnings"][0]


def test_a_follower_counts_nothing():
    site = Site()
    site.leader.core.gate.granting_when.append(lambda: "not the leader")
    site.start("p", 1000)
    site.wait(100)
    assert site.cluster.objects(CONFIG_MAP) == []


def test_a_tenant_is_given_only_its_own_hours_also_in_the_totals():
    site = Site()
    site.start("p", 500)
    site.start("q", 250, namespace="secret")
    site.wait(100)
    now = site.clock.now
    totals = asyncio.run(add_up(site.leader.usage, now - DAY, now, now, {"team"}.__contains__))
    assert [key.namespace for key in totals.rows] == ["team"]
    assert sum(sum(each.values()) for each in totals.days.values()) == 50


def test_the_page_plots_each_day():
    site = Site()
    site.start("p", 500)
    site.wait(3 * HOUR, step=HOUR)
    page = Loopback(site.leader).call("GET", "/").text
    assert re.findall(r"team: ([\d.]+) GPU-hours on ([-\d]+)<", page) == [
        ("0.5", "2024-10-03"),
        ("1", "2024-10-04"),
    ]


def test_the_command_estimates_from_a_snapshot_and_writes_no_formula(tmp_path):
    model = '=HYPERLINK("http://x");\r=1'
    objects = node("n", [card("n-0", 1000, type=model)]), holder("p", 500, time.time() - 3 * HOUR)
    asking = "usage", "--snapshot", write(tmp_path / "c.yaml", *objects), "--since", "2h"
    ran = fastfit(*asking, "-o", "json")
    assert ran.data["namespaces"] == [{"namespace": "team", "gpuHours": 1}]
    assert "only the pods that run now" in ran.err
    assert list(csv.reader(fastfit(*asking, "-o", "csv").out.splitlines())) == [
        ["namespace", "pool", "model", "gpuHours"],
        ["team", "", "'" + model.replace("\r", "\\r"), "1.0"],
    ]
    assert re.search(r"^team +1.00 +100%$", fastfit(*asking).out, re.MULTILINE)


def test_pods_without_a_start_time_are_not_left_out_in_silence(tmp_path):
    timeless = pod("p", container(500), on="n", cards="n-0,NVIDIA,500,0:;")
    ran = fastfit("usage", "--snapshot", write(tmp_path / "c.yaml", node("n", [1000]), timeless))
    assert "no start time were left out, in default" in ran.err
    assert fastfit("usage", "--demo", "-o", "json").data["gpuHours"] > 0


@pytest.mark.parametrize("since", ["7", "", "a week", "-1d", "0s", "9999-01-01", "7d&namespace=x"])
def test_a_span_that_makes_no_sense(since):
    assert "since: " in refusal("usage", "--demo", f"--since={since}")


def test_a_hold_does_not_have_its_node_added_up_again():
    site = Site()
    site.start("p", 500)
    ledger = site.leader.core.ledger
    counter = meter.Meter(ledger)

    def cards() -> float:
        return sum(run_now(counter.read(Pacer())).values()) / UNIT

    with patch.object(meter, "holdings", wraps=meter.holdings) as added_up:
        assert cards() == 0.5
        coming = Statement(ledger).fits_on(record(ledger, pod("q", container(250))), "n")
        ledger.holds.put(coming.uid, coming, "provisional")
        assert (cards(), cards(), added_up.call_count) == (0.5, 0.5, 1)
        site.start("q", 250, namespace=coming.namespace)
        assert cards() == 0.75
        site.cluster.drop(NODE, "", "n")
        assert cards() == 0

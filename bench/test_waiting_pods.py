"""Pods that wait on a large cluster: what explain, retries and preemption take, and what others lose."""

import asyncio
import gc
import statistics
import time

import msgspec
import pytest

from bench import clusters, rounds
from bench.timing import Timing, report_timing
from extender.cluster.kinds import POD
from extender.ledger.question import make_offer
from extender.model.decoding import convert
from extender.model.objects import Pod
from extender.queue.preemption.budgets import Budgets
from extender.queue.preemption.planner import Planner
from extender.settings import Settings
from extender.settings.preemption import PreemptionSettings
from tests.e2e.builders import namespace, node
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.processes import wait_until
from tests.e2e.stack import refusal

NODES = 5000
# Longer than the longest backoff, so that the first bind puts all waiting pods ahead.
LULL_SECONDS = 12
TURNED_AWAY = {"conditions": [{"type": "PodScheduled", "status": "False"}]}


@pytest.fixture(scope="module")
def runtime():
    loaded = clusters.loaded_runtime(NODES, settings=Settings(preemption=PreemptionSettings(enabled=True)))
    # As `fastfit serve` does once it has started.
    gc.collect()
    gc.freeze()
    yield loaded
    gc.unfreeze()


def asking(name, mib, cards=1):
    gpu = {"nvidia.com/gpu": str(cards), "nvidia.com/gpumem": str(mib)}
    made = clusters.plain(clusters.pod(name, "team-00", "2", "8Gi", gpu))
    made["spec"]["priority"] = 100
    return made | {"status": TURNED_AWAY}


def timed(work):
    """Return the result, the milliseconds that it took, and the longest that it kept others waiting."""

    async def watch():
        task, began, longest = asyncio.create_task(work), time.perf_counter(), 0.0
        while not task.done():
            before = time.perf_counter()
            await asyncio.sleep(0)
            longest = max(longest, time.perf_counter() - before)
        return task.result(), (time.perf_counter() - began) * 1e3, longest * 1e3

    return asyncio.run(watch())


@pytest.mark.parametrize(("mib", "verdict"), [(1000, "Fits"), (81920, "DoesNotFitNow"), (90000, "NeverFits")])
def test_explain(runtime, report, mib, verdict):
    result, total, longest = timed(runtime.explain(asking("asked-0", mib)))
    assert result.verdict == verdict
    report(f"explain, {NODES} nodes, {verdict}", total, "ms")
    report(f"explain, {NODES} nodes, {verdict}: longest slice", longest, "ms")


def test_preemption_plan(runtime, report):
    ledger = runtime.core.ledger
    pod = ledger.read(convert(asking("urgent-0", 81920), Pod, "pod"))

    async def planning():
        # A planner made outside the event loop never gives way.
        return await Planner(ledger, Budgets(())).plan(pod, dict.fromkeys(ledger.nodes, ()))

    plan, total, longest = timed(planning())
    assert plan.victims
    report(f"preemption plan, {NODES} nodes", total, "ms")
    report(f"preemption plan, {NODES} nodes: longest slice", longest, "ms")


def test_listeners_and_a_round_with_a_thousand_pods_waiting(runtime, report):
    core, ledger = runtime.core, runtime.core.ledger
    for number in range(1000):
        core.handlers[POD].apply(msgspec.json.encode(asking(f"waiting-{number}", 81920 - number % 50)))
    _, total, _ = timed(runtime.waiting.retries.retry())
    report("first round after a restart, 1,000 pods waiting", total, "ms")
    pod = next(iter(ledger.pending.values()))
    decision = core.scheduler.place(pod, make_offer(ledger))
    assert not decision.nodes()
    for name, listeners, arguments in (
        ("on_decision", core.scheduler.on_decision, (decision,)),
        ("on_room", ledger.on_room, (clusters.node_name(0),)),
        ("on_pod", ledger.on_pod, (pod, pod)),
    ):
        ours = [each for each in listeners if each.__module__.endswith(("waiters", "preemptor"))]
        began = time.perf_counter()
        for _ in range(10_000):
            for listener in ours:
                listener(*arguments)
        report(
            f"{name} listeners of retries and preemption",
            (time.perf_counter() - began) * 100,
            "us",
            at_most=3,
        )
    _, total, _ = timed(runtime.waiting.retries.retry())
    report("round after room on one node, 1,000 pods waiting", total, "ms")


@pytest.mark.parametrize("cards", ["whole", "shared"])
def test_past_waiting_pods_of_higher_priority(api, control_plane, start, report, cards):
    """Only fastfit can turn the waiting pods away. Shared cards add the node lock and the plugin's writes.

    Half of the pods with none waiting come before the others, and half after.
    """
    shared = cards == "shared"
    api.create_all(rounds.unversioned(clusters.node(index, shared)) for index in range(1000))
    api.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000})
    api.create_all(map(namespace, ("before", "past", "after", "waiting", "picky")))
    start.scheduler(rounds.scheduler_config(api.kubeconfig, start.fastfit().url))
    small = {"nvidia.com/gpu": "1"} | ({"nvidia.com/gpumem": "4096"} if shared else {})
    too_big = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "100000"}
    with DevicePlugin(control_plane):
        alone = trickle(api, control_plane, "before", small, 50)
        api.create_all(
            rounds.asking(f"big-{n}", "waiting", too_big, priorityClassName="high") for n in range(500)
        )
        wait_until(lambda: all(map(refusal, api.list("Pod", "waiting"))), "the big pods to be refused", 600)
        time.sleep(LULL_SECONDS)
        past = trickle(api, control_plane, "past", small, 200)
        rounds.clear(api, "waiting")
        alone += trickle(api, control_plane, "after", small, 50)
        if shared:
            api.create(node("only", [100_000] * 10))
            picky = trickle(api, control_plane, "picky", too_big, 10)
    title = f"wait, 1.{api.request('GET', '/version')['minor']}, {cards} cards"
    report_timing(report, f"{title}, none waiting", Timing.of(alone))
    if shared:
        report_timing(report, f"{title}, a pod that fits one node", Timing.of(picky))
    title += ", past 500 after a lull"
    report_timing(report, title, Timing.of(past))
    report(f"{title}: over none waiting", statistics.median(past) / statistics.median(alone), "x", at_most=3)


def trickle(api, control_plane, where, gpu, count):
    """Create pods at 10 a second, and return the seconds that each waited to be bound."""
    created, began = {}, time.perf_counter()
    with rounds.BindWatch(control_plane, where) as watch:
        for number in range(count):
            time.sleep(max(began + number / 10 - time.perf_counter(), 0))
            created[f"small-{number}"] = time.perf_counter()
            api.create(rounds.asking(f"small-{number}", where, gpu))
        wait_until(lambda: len(watch.times) == count, "the small pods to be bound", 120)
        return [bound - created[name] for name, bound in watch.times.items()]

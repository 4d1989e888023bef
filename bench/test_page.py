"""How long the page takes at 5,000 nodes, and how long a call waits for the event loop meanwhile."""

import asyncio
import gc
import time

import msgspec

from bench import clusters
from bench.timing import Timing, report_timing
from extender.cluster.kinds import POD
from extender.server.page.overview import Overview
from extender.server.page.view import View
from tests.e2e.builders import pod


def test_the_page_at_5000_nodes(report, request):
    runtime = clusters.loaded_runtime(5000)
    for number in range(2000):
        runtime.core.handlers[POD].apply(
            msgspec.json.encode(pod(f"waiting-{number}", 70000 + number % 50, gpus=8))
        )
    # As `fastfit serve` does once it has started.
    gc.collect()
    gc.freeze()
    request.addfinalizer(gc.unfreeze)

    async def measure():
        overview, waits = Overview(runtime), []
        for name, query in (("first", {}), ("next", {"nodes": "2"}), ("search", {"q": "no such pod"})):
            task = asyncio.ensure_future(overview.draw(View(query, lambda namespace: True)))
            began = time.perf_counter()
            while not task.done():
                turn = time.perf_counter()
                await asyncio.sleep(0)
                # While a thread works, this loop only spins.
                if (wait := time.perf_counter() - turn) > 0.0001:
                    waits.append(wait)
            report(f"page, {name}: time", (time.perf_counter() - began) * 1000, "ms")
            report(f"page, {name}: size", len(task.result().body) / 1024, "KiB", at_most=1024)
        return waits

    waits = asyncio.run(measure())
    report_timing(report, "a slice of the page", Timing.of(waits))
    report("a slice of the page: longest", max(waits) * 1000, "ms")

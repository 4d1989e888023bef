"""Grants go on during a periodic relist, so the watch must too."""

import asyncio

from extender.cluster.informer import Tuning
from extender.cluster.kinds import POD
from extender.cluster.live import connect
from extender.core.handlers import PodHandler
from extender.ledger.ledger import Ledger
from extender.settings.gpu import GpuSettings
from tests.cluster.support import binding, eventually, following, pod


def test_a_relist_neither_hides_nor_undoes_what_happens_meanwhile(api, start):
    proxy, ledger = start.proxy(), Ledger(GpuSettings())
    api.create_all(pod(name) for name in "abcde")

    def nodes():
        return {name: each.node for name, each in ledger.pods_in("default").items()}

    async def scenario():
        cluster = await connect(proxy.kubeconfig, tuning=Tuning(page_size=2))
        try:
            async with following(cluster, POD, handler=PodHandler(ledger)) as (informer, _):
                # Damage that only a list can repair.
                ledger.remove_pod(ledger.pods_in("default")["c"].uid)
                later_pages = proxy.hold("continue=")
                relist = asyncio.create_task(informer.relist())
                await eventually(lambda: later_pages.hits)
                api.post("Pod", "d", "binding", binding("d", "n1"))
                api.delete("Pod", "e")
                api.create(pod("f", {"nodeName": "n2"}))
                await eventually(lambda: nodes() == {"a": "", "b": "", "d": "n1", "f": "n2"})
                assert informer.version == ""
                later_pages.release()
                await relist
                assert nodes() == {"a": "", "b": "", "c": "", "d": "n1", "f": "n2"}
                assert (informer.drift, informer.synced) == (1, True)
                api.delete("Pod", "a")
                await eventually(lambda: "a" not in nodes())
        finally:
            await cluster.close()

    asyncio.run(scenario())

"""All of fastfit over one cluster. The server, the commands and the Python API each make one."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from extender.apps.controller import Apps
from extender.apps.messages import AdmitApp
from extender.cluster.activity import ActivitySource
from extender.cluster.interface import Cluster
from extender.core.core import Core
from extender.core.leadership import Leadership
from extender.model.visibility import Sees, sees_all
from extender.pools.service import Pools
from extender.queue.autoscaling.controller import Autoscaling
from extender.queue.controller import Waiting
from extender.queue.what_if.answer import WhatIf
from extender.queue.what_if.scenario import Change, Scenario
from extender.reports.explain.causes import Cause
from extender.reports.explain.explanation import Explanation
from extender.reports.explain.pods import Created, explain_pod
from extender.reports.metrics.monitoring import Monitoring
from extender.reports.summary import Summary, summarize
from extender.reports.usage.holders import Holders, list_holders
from extender.reports.usage.recorder import Recorder
from extender.scheduling.webhook import PodWebhook
from extender.settings import Settings


class Runtime:
    def __init__(self, cluster: Cluster, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self.core = Core(cluster, settings, clock)
        self.leadership = Leadership(self.core)
        self.monitoring = Monitoring(self.core)
        self.webhook = PodWebhook(cluster, self.core.reservations, self.core.namespaces, settings)
        self.waiting = Waiting(self.core)
        self.webhook.unavailable = self.waiting.gangs.groups.unavailable
        self.autoscaling = Autoscaling(
            self.core, self.waiting.gangs.gangs, self.waiting.queue, self.waiting.reclaimer.search
        )
        self.apps = Apps(self.core, self.webhook)
        self.pools = Pools(self.core)
        self.usage = Recorder(self.core, self.pools.billing.pool_of)
        self.core.tasks.append(self.usage.run)
        self.core.sliced_metrics.append(self.usage.chunks)
        prometheus = settings.apps.prometheus
        self._activity = ActivitySource(prometheus, clock) if prometheus else None
        # Each what-if copies the ledger, so they take turns.
        self._imagining = asyncio.Lock()

    async def explain(
        self, pod: dict[str, Any], sees: Sees = sees_all, beside: Sequence[dict[str, Any]] = ()
    ) -> Explanation:
        """`beside` are objects that come with a manifest, such as its LimitRange."""

        async def create() -> Created:
            made = await self.apps.preview(pod, beside, sees)
            return Created(made.template, [Cause(f.reason, f.message) for f in made.failures], made.doubts)

        return await explain_pod(
            self.core,
            create,
            pod,
            sees,
            self.waiting.standing,
            self.autoscaling.prospect,
            self.waiting.moves.remedy,
            self.waiting.sharing,
        )

    async def summary(self, sees: Sees = sees_all) -> Summary:
        result = await summarize(self.core.ledger, sees)
        result.scattered_gpu_memory = await self.waiting.moves.scattered()
        return result

    async def what_if(self, change: Change, app: AdmitApp | None = None) -> WhatIf:
        try_app = partial(self.apps.try_imagined, await self.apps.read(app)) if app else None
        async with self._imagining:
            self.core.gate.check_ready()
            return await Scenario(self.core, self.waiting.gangs.gangs, change, try_app).run()

    async def holders(self, sees: Sees) -> Holders:
        if self._activity is None:
            return Holders()
        return await list_holders(self.core.ledger, await self._activity.current(), sees)

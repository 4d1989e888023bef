"""Follows the disruption budgets, from the moment that some feature evicts."""

import asyncio

from extender.cluster.cache import Cache
from extender.cluster.interface import Informer
from extender.cluster.kinds import DISRUPTION_BUDGET
from extender.core.core import Core
from extender.queue.preemption.budgets import Budgets, DisruptionBudget


class BudgetWatch:
    """The right to watch them comes with the right to evict, so an install without either never asks."""

    def __init__(self, core: Core, from_the_start: bool) -> None:
        self._cluster = core.cluster
        self._cache = Cache(DisruptionBudget)
        self._informer: Informer | None = None
        self._wanted = asyncio.Event()
        if from_the_start:
            self._informer = core.follow(DISRUPTION_BUDGET, self._cache)
        else:
            core.tasks.append(self._follow_once_wanted)

    @property
    def synced(self) -> bool:
        return self._informer is not None and self._informer.synced

    @property
    def forbidden(self) -> bool:
        return self._informer is not None and self._informer.forbidden

    def want(self) -> None:
        if self._informer is None:
            self._informer = self._cluster.follow(DISRUPTION_BUDGET, self._cache)
            self._wanted.set()

    def current(self) -> Budgets:
        return Budgets(self._cache.objects.values())

    async def _follow_once_wanted(self) -> None:
        await self._wanted.wait()
        assert self._informer is not None
        await self._informer.run()

"""Runs a pass over each pool whose inputs have changed, and hands the writes to the writer."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence

from extender.cluster.events import Events
from extender.cluster.interface import Cluster, Informer
from extender.ledger.records import PodRecord
from extender.model.wording import timestamp
from extender.pools import usage
from extender.pools.amounts import Amounts
from extender.pools.plans import plan_pool, plan_strays
from extender.pools.steps import in_slices
from extender.pools.store import Address, Store
from extender.pools.writer import Plan, Writer

log = logging.getLogger(__name__)

_WRITERS = 8
_TICK_SECONDS = 0.05
_IDLE_SECONDS = 0.5
_CAPACITY_SECONDS = 1.0
# Holds come and go without an event.
_RESYNC_SECONDS = 15.0
# After a pass the controller rests twice as long as it worked, however fast things change.
_REST_FACTOR = 2
_LONGEST_REST_SECONDS = 2.0
# The owner of claims that have no pool.
_STRAYS = ""


class Controller:
    def __init__(
        self,
        cluster: Cluster,
        store: Store,
        events: Events,
        version_of: Callable[[Address], str],
        why_not_granting: Callable[[], str],
        clock: Callable[[], float],
    ) -> None:
        # All that a pass reads from. Set before `run`.
        self.informers: Sequence[Informer] = ()
        self._dirty: set[str] = set()
        self.writer = Writer(cluster, events, version_of, self._may_write, self._dirty.add)
        self._store = store
        self._why_not_granting = why_not_granting
        self._clock = clock
        self._pods_changed: set[str] = set()
        self._capacity: Amounts | None = None
        self._nodes_changed = True
        self._capacity_at = self._resync_at = 0.0
        # The informers were listed after this process last became the one that writes.
        self._fresh = not store.live
        self._said_absent = False
        self._lending_state: object = None
        store.on_change.append(self._changed)
        store.ledger.on_pod.append(self._pod_changed)
        store.ledger.on_node.append(self._node_changed)

    def look_at_all(self) -> None:
        self._dirty |= {*self._store.pools, _STRAYS}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(_WRITERS):
                group.create_task(self.writer.run())
            while True:
                began = time.monotonic()
                if not self._may_write():
                    await self._take_over()
                elif await self.step():
                    await asyncio.sleep(min((time.monotonic() - began) * _REST_FACTOR, _LONGEST_REST_SECONDS))
                in_use = self._store.pools or self._store.claims
                await asyncio.sleep(_TICK_SECONDS if in_use else _IDLE_SECONDS)

    async def step(self) -> bool:
        """Plan the writes of every pool that is due. Return whether any was."""
        if not self._may_write():
            return False
        await self._notice()
        due = sorted(name for name in self._dirty if not self.writer.committing(name))
        for name in due:
            self._dirty.discard(name)
            try:
                plan = await self._plan(name)
            except Exception:
                log.exception("cannot reconcile pool %s", name)
            else:
                if self._may_write():
                    self.writer.submit(name, plan)
        return bool(due)

    async def _plan(self, name: str) -> Plan:
        now, writer = timestamp(self._clock()), self.writer
        if name == _STRAYS:
            return await in_slices(plan_strays(self._store, now))
        if (pool := self._store.pools.get(name)) is None:
            return Plan(None, {})
        steps = plan_pool(
            self._store, pool, self._capacity or {}, writer.unsettled(name), writer.errors(name), now
        )
        return await in_slices(steps)

    async def _notice(self) -> None:
        """Turn what happened outside the store into pools to look at."""
        now = time.monotonic()
        self.writer.sweep()
        if now >= self._resync_at:
            self._resync_at = now + _RESYNC_SECONDS
            self.look_at_all()
        if self._store.pools and self._nodes_changed and now >= self._capacity_at:
            self._nodes_changed, self._capacity_at = False, now + _CAPACITY_SECONDS
            before, self._capacity = self._capacity, await in_slices(usage.capacity(self._store.ledger))
            if before != self._capacity:
                self.look_at_all()
        loans = self._store.ledger.loans
        if loans.pools:
            loans.refresh()
            state = loans.serial, loans.obstructed, loans.barred
            if state != self._lending_state:
                self._lending_state = state
                self._dirty.update(loans.pools)
        namespaces, self._pods_changed = self._pods_changed, set()
        for name, pool in self._store.pools.items():
            if any(each in pool.status.claims or each in pool.status.retained for each in namespaces):
                self._dirty.add(name)

    def _in_charge(self) -> bool:
        return not self._why_not_granting() and all(
            each.synced and not each.absent for each in self.informers
        )

    def _may_write(self) -> bool:
        if not self._in_charge():
            self._fresh = not self._store.live
            self.writer.clear()
            # All pools are looked at once it is in charge, so until then nothing need be noted.
            self._resync_at = 0.0
            self._dirty.clear()
            self._pods_changed.clear()
            return False
        return self._fresh

    async def _take_over(self) -> None:
        """Another process may have written what our watches have yet to show."""
        absent = any(each.absent for each in self.informers)
        if absent and not self._said_absent:
            log.info("the ResourcePool and ResourcePoolClaim CRDs are not installed, so pools are idle")
        self._said_absent = absent
        if not self._in_charge():
            await asyncio.sleep(_IDLE_SECONDS if absent else 0)
            return
        lists = asyncio.gather(*(each.catch_up() for each in self.informers))
        try:
            while not lists.done() and self._in_charge():
                await asyncio.wait([lists], timeout=_TICK_SECONDS)
            self._fresh = lists.done() and self._in_charge()
        finally:
            lists.cancel()
            await asyncio.gather(lists, return_exceptions=True)

    def _changed(self, address: Address, pools: set[str]) -> None:
        self.writer.seen(address, pools)
        self._dirty |= {each if each in self._store.pools else _STRAYS for each in pools} | pools

    def _pod_changed(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if not self._store.pools:
            return
        if (pod := new or old) and (old is None or new is None or not old.charges_like(new)):
            self._pods_changed.add(pod.namespace)

    def _node_changed(self, _: str) -> None:
        self._nodes_changed = True

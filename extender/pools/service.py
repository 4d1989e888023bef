"""Wires the pool controller to a cluster, and answers questions about live pools."""

from typing import Any

from extender.cluster.cache import Cache
from extender.cluster.kinds import CLAIM, POOL, RESOURCE_QUOTA, Kind
from extender.core.core import Core
from extender.model.balance import write_balance
from extender.model.errors import InvalidInputError, UnavailableError
from extender.model.lending import SHARING_LABEL
from extender.model.objects import ResourceQuota
from extender.model.visibility import Sees, sees_all
from extender.model.wording import timestamp
from extender.pools import amounts, guards, statuses, usage
from extender.pools.balances import total_balance
from extender.pools.billing import Billing
from extender.pools.controller import Controller
from extender.pools.metrics import PoolMetrics
from extender.pools.objects import Claim, Pool
from extender.pools.report import ClaimReport, PoolReport, report
from extender.pools.sharing import Sharing
from extender.pools.steps import Steps, in_slices
from extender.pools.store import Address, Store
from extender.pools.survey import choose_pools, strays, survey


class Pools:
    """Answers are worked out when asked, so they need neither a task to have run nor an event loop."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self.store = store = Store(core.reservations, core.namespaces.objects, core.cluster.live)
        self.billing = Billing(store)
        self.controller = Controller(
            core.cluster, store, core.events, self._version_of, core.gate.why_not_granting, core.clock
        )
        self._caches: dict[Kind, Cache[Any]] = {
            POOL: Cache(Pool),
            CLAIM: Cache(Claim),
            RESOURCE_QUOTA: Cache(ResourceQuota),
        }
        self._caches[POOL].on_change.append(store.pool_changed)
        self._caches[CLAIM].on_change.append(store.claim_changed)
        self._caches[RESOURCE_QUOTA].on_change.append(store.quota_changed)
        sharing = Sharing(store)
        self._caches[POOL].on_change.append(sharing.pool_changed)
        self._caches[CLAIM].on_change.append(sharing.claim_changed)
        core.namespaces.on_change.append(sharing.namespace_changed)
        core.gate.granting_when.append(self._why_terms_are_unknown)
        self.controller.informers = [core.follow(kind, cache) for kind, cache in self._caches.items()]
        core.namespaces.on_change.append(lambda old, new: self.controller.look_at_all())
        core.tasks.append(self.controller.run)
        core.sliced_metrics.append(PoolMetrics(store).chunks)

    async def get(self, name: str, sees: Sees = sees_all) -> PoolReport | None:
        """The pool's queue as it stands, with the claims of the namespaces that the caller `sees`."""
        self._check_ready()
        pool = self.store.pools.get(name)
        return (await in_slices(self._reports([pool], sees)))[0] if pool else None

    async def all(self, sees: Sees = sees_all) -> list[PoolReport]:
        self._check_ready()
        return await in_slices(self._reports([pool for _, pool in sorted(self.store.pools.items())], sees))

    async def unserved(self, sees: Sees = sees_all) -> list[ClaimReport]:
        """The claims that are in no pool's report."""
        self._check_ready()
        found = sorted(await in_slices(strays(self.store)), key=lambda each: each[0].full_name)
        return [
            ClaimReport(claim.namespace, claim.metadata.name, message=problem)
            for claim, problem in found
            if sees(claim.namespace)
        ]

    async def check_pool(self, old: Pool | None, new: Pool) -> list[str]:
        """Return warnings, or raise InvalidInputError to refuse the change."""
        return await in_slices(guards.check_pool(self.store, old, new))

    async def check_claim(self, old: Claim | None, new: Claim | None) -> list[str]:
        """Return warnings, or raise InvalidInputError to refuse the change."""
        self._check_ready()
        return await in_slices(guards.check_claim(self.store, old, new))

    def _reports(self, pools: list[Pool], sees: Sees) -> Steps[list[PoolReport]]:
        now, reports = timestamp(self._core.clock()), []
        choices = yield from choose_pools(self.store)
        capacity = (yield from usage.capacity(self._core.ledger)) if pools else {}
        for pool in pools:
            name, writer = pool.metadata.name, self.controller.writer
            newcomers = [claim for claim, chosen, _ in choices if chosen == name]
            try:
                found = yield from survey(self.store, pool, writer.unsettled(name), newcomers)
            except InvalidInputError as error:
                status = statuses.broken_pool_status(pool.status, str(error), now)
                stuck = [
                    ClaimReport(each.namespace, each.metadata.name, message=f"pool {name} cannot be read")
                    for _, each in sorted(self.store.claims.get(name, {}).items())
                    if sees(each.namespace) and not each.status.pool.name
                ]
                reports.append(PoolReport(name, stuck, status.allocation, conditions=status.conditions))
                continue
            result = yield from report(name, found.ordering, found.selected, sees)
            if found.lent:
                result.quotas = {each: amounts.write(found.quota(each)) for each in result.quotas}
                result.sharing = total_balance(found.balances.values())
                result.teams = {
                    each: write_balance(balance)
                    for each, balance in found.balances.items()
                    if sees(each) and any(map(any, (balance.owned.values(), balance.used.values())))
                }
            errors = {where: error for where, error in writer.errors(name).items() if sees(where)}
            result.conditions = statuses.pool_conditions(found, capacity, errors, now)
            result.claims += [
                ClaimReport(each.namespace, each.metadata.name, message=statuses.not_selected(name, each))
                for each in sorted(found.outsiders, key=lambda each: each.full_name)
                if sees(each.namespace)
            ]
            reports.append(result)
        return reports

    def _why_terms_are_unknown(self) -> str:
        """No quota limits the cards of a namespace that shares, so nothing is placed without its pool."""
        if all(each.synced for each in self.controller.informers):
            return ""
        quotas = self._core.ledger.quotas
        shared = (quota for namespace, _ in quotas.keys() for quota in quotas.objects(namespace))  # noqa: SIM118
        if any(SHARING_LABEL in quota.metadata.labels for quota in shared):
            return "fastfit is not ready: still listing the pools that share their cards"
        return ""

    def _check_ready(self) -> None:
        self._core.gate.check_ready()
        for kind, informer in zip(self._caches, self.controller.informers, strict=True):
            if not informer.synced:
                raise UnavailableError(
                    f"pools are not ready: {informer.problem or f'still listing {kind.plural}'}"
                )

    def _version_of(self, address: Address) -> str:
        kind, namespace, name = address
        known = self._caches[kind].get(namespace, name)
        return str(known.metadata.resource_version) if known else ""

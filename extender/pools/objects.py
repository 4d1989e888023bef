"""Pools and claims as the API has them. Capsule's objects decode as the same types."""

from msgspec import field

from extender.model import objects
from extender.model.balance import WrittenBalance
from extender.model.labels import selects
from extender.model.lending import RecentUse
from extender.model.objects import LabelSelector, Metadata, QuotaSpec, Requirement, Shaped
from extender.pools.amounts import Written

FINALIZER = "fastfit.dev/pool"
POOL_LABEL = "fastfit.dev/pool"
RELEASE_KEYS = ("fastfit.dev/release", "projectcapsule.dev/release")


class Condition(objects.Condition, frozen=True):
    last_transition_time: str = ""


class Selector(Shaped, frozen=True):
    match_labels: dict[str, str] | None = None
    match_expressions: tuple[Requirement, ...] | None = None

    def selects(self, labels: dict[str, str]) -> bool:
        """As in Capsule, `matchLabels: {}` selects every namespace and a bare `{}` none."""
        if self.match_labels is None and self.match_expressions is None:
            return False
        return selects(LabelSelector(self.match_labels or {}, self.match_expressions or ()), labels)


class PoolConfig(Shaped, frozen=True):
    ordered_queue: bool = False
    defaults_zero: bool = False
    delete_bound_resources: bool = False


class SharingSpec(Shaped, frozen=True):
    enabled: bool = False
    # Borrowed work is not evicted before it has run this long.
    min_runtime_seconds: int = 0
    # The pool counts only cards of this model.
    card_model: str = ""


class PoolSpec(Shaped, frozen=True):
    selectors: tuple[Selector, ...] = ()
    quota: QuotaSpec | None = None
    defaults: Written = field(default_factory=dict)
    config: PoolConfig = PoolConfig()
    sharing: SharingSpec = SharingSpec()


class Grant(Shaped, frozen=True):
    """What a pool has given to one claim."""

    name: str = ""
    uid: str = ""
    claims: Written = field(default_factory=dict)

    def is_for(self, claim: Metadata) -> bool:
        """A claim made again under the same name is another claim. Manifests have no UID to tell by."""
        return self.uid == claim.uid if self.uid and claim.uid else self.name == claim.name


class Retained(Shaped, frozen=True):
    """What a namespace is charged beyond its claims."""

    amounts: Written = field(default_factory=dict)
    # For a namespace that has left the pool: when the last pod that counts was created.
    pods_until: str | None = None


class Allocation(Shaped, frozen=True, omit_defaults=False):
    hard: Written = field(default_factory=dict)
    used: Written = field(default_factory=dict)
    available: Written = field(default_factory=dict)


class Exhaustion(Shaped, frozen=True, omit_defaults=False):
    available: str | int | float = "0"
    requesting: str | int | float = "0"


class SharingStatus(WrittenBalance, frozen=True, rename="camel"):
    """The sums over all teams."""

    # By namespace. A new leader reads from here whose turn it is.
    recent_use: dict[str, RecentUse] = field(default_factory=dict)


class PoolStatus(Shaped, frozen=True):
    observed_generation: int = 0
    namespace_count: int | None = None
    claim_count: int | None = None
    waiting_count: int | None = None
    namespaces: tuple[str, ...] = ()
    # By namespace, each in queue order. This is the only record of who has what.
    claims: dict[str, tuple[Grant, ...]] = field(default_factory=dict)
    retained: dict[str, Retained] = field(default_factory=dict)
    allocation: Allocation = field(default_factory=Allocation)
    exhaustions: dict[str, Exhaustion] = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()
    sharing: SharingStatus | None = None


class Pool(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: PoolSpec = field(default_factory=PoolSpec)
    status: PoolStatus = field(default_factory=PoolStatus)

    @property
    def quota(self) -> QuotaSpec:
        return self.spec.quota or QuotaSpec()

    @property
    def keys(self) -> list[str]:
        """All that it writes into quotas."""
        return list(self.quota.hard | self.spec.defaults)


class ClaimSpec(Shaped, frozen=True):
    pool: str = ""
    claim: Written | None = None
    # These count only in a pool that shares.
    weight: float = 1
    card_model: str = ""
    borrowing_limit: Written = field(default_factory=dict)
    lending_limit: Written = field(default_factory=dict)


class PoolReference(Shaped, frozen=True):
    name: str = ""
    uid: str = ""


class ClaimStatus(Shaped, frozen=True):
    observed_generation: int = 0
    pool: PoolReference = PoolReference()
    allocated: Written = field(default_factory=dict)
    position: int = 0
    conditions: tuple[Condition, ...] = ()
    # Of its whole namespace.
    sharing: WrittenBalance | None = None


class Claim(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = field(default_factory=ClaimStatus)

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or "default"

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.metadata.name}"

    @property
    def pool(self) -> str:
        """`kubectl replace` blanks a pool that was chosen for the claim, and must not move it."""
        return self.spec.pool or self.status.pool.name

    @property
    def asks_release(self) -> bool:
        notes = self.metadata.annotations
        return bool(notes) and any(notes.get(key, "").lower() == "true" for key in RELEASE_KEYS)

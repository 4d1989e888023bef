"""The kernel's codes as fixed text. A message with a live number in it makes kube-scheduler spin."""

from collections.abc import Callable
from typing import NamedTuple

from _fastfit.codes import Code, split
from _fastfit.query import Query
from extender.ledger.shapes import Shape
from extender.model.wording import counted

# What a namespace may have stands in the way, so no move and no new node would help.
OVER_QUOTA = (
    "ResourceQuotaNotFit",
    "NeverBorrows",
    "BorrowingLimitReached",
    "BorrowingBarred",
    "NothingToBorrow",
    "BorrowingPaused",
    "LendingUnavailable",
)
# Reasons that end when pods do, from the nearest miss to the farthest.
PASSING = (
    *OVER_QUOTA,
    "CardsInsufficientForPod",
    "NumaNotFit",
    "VendorRuleNotMet",
    "SearchLimitReached",
    "UnifiedMemoryInsufficient",
    "ExclusiveDeviceAllocateConflict",
    "CardMigTopologyInfeasible",
    "CardInsufficientCore",
    "CardInsufficientMemory",
    "CardTimeSlicingExhausted",
)


class Reason(NamedTuple):
    # One word that programs and metrics can match on.
    name: str
    text: str
    # Whether kube-scheduler's own preemption may cure it.
    resolvable: bool = False
    # For a shortage of a node's resource, which one.
    resource: str = ""
    # The node's cards are the cause.
    about_cards: bool = False

    @property
    def passes(self) -> bool:
        """Whether it ends when other pods do."""
        return self.resolvable or self.name in PASSING


def _cards(name: str, text: str) -> Reason:
    return Reason(name, f"{name}: {text}", about_cards=True)


# Why a pod may not go beyond its team's claim on a sharing pool.
NEVER_BORROWS = _cards("NeverBorrows", "over the team's claim, and this work may not be evicted")
BORROWING_LIMIT = _cards("BorrowingLimitReached", "over the team's claim and its borrowing limit")
BORROWING_BARRED = _cards(
    "BorrowingBarred", "over the team's claim, and its disruption budgets block a reclaim"
)
NOTHING_TO_BORROW = _cards("NothingToBorrow", "over the team's claim, and the pool has too little to lend")
BORROWING_PAUSED = _cards("BorrowingPaused", "over the team's claim, and an owner is waiting for its cards")
LENDING_UNAVAILABLE = _cards(
    "LendingUnavailable", "over the team's claim, and fastfit lacks the rights to reclaim"
)
SIZE_UNKNOWN_TO_POOL = _cards(
    "CardMemoryUnknown", "node does not report its GPU memory, which the team's pool counts"
)

_FIXED = {
    Code.UNKNOWN_NODE: Reason("UnknownNode", "node(s) unknown to fastfit"),
    Code.LEAVING: Reason("NodeLeaving", "node(s) are being removed by an autoscaler"),
    Code.CORDONED: Reason("NodeUnschedulable", "node(s) were unschedulable"),
    Code.NODE_NAME: Reason("NodeName", "node(s) didn't match the requested node name"),
    Code.TAINT: Reason("TaintToleration", "node(s) had untolerated taint(s)"),
    Code.EVICTING_TAINT: Reason("NoExecuteTaint", "node(s) had taints that the pod didn't tolerate"),
    Code.AFFINITY: Reason("NodeAffinity", "node(s) didn't match Pod's node affinity/selector"),
    Code.RESERVED_APART: Reason(
        "ReservedAntiAffinity", "node(s) are reserved for a pod that anti-affinity keeps apart from this one"
    ),
    Code.PORTS: Reason("NodePorts", "node(s) didn't have free ports for the requested pod ports", True),
    Code.CARD_PARTITIONED: _cards(
        "CardInMigMode", "the MIG card lists no profiles; that needs HAMi's device plugin 2.10 or later"
    ),
    Code.MIG_NOT_WHOLE: _cards("CardInMigMode", "the pod asks for whole cards, and these are in MIG mode"),
    Code.MIG_PLACEMENT: _cards("CardMigTopologyInfeasible", "no free MIG placement is large enough"),
    Code.CARD_UNHEALTHY: _cards("CardNotHealth", "GPU is unhealthy"),
    Code.CARD_CORDONED: _cards("CardCordoned", "GPU is cordoned"),
    Code.CARD_PAUSED: _cards("DevicePluginDown", "the device plugin did not answer for the last pod"),
    Code.CARD_MODEL: _cards("CardTypeMismatch", "GPU type or mode not allowed"),
    Code.CARD_ID: _cards("CardUuidMismatch", "GPU UUID not allowed"),
    Code.CARD_SIZE_UNKNOWN: _cards("CardMemoryUnknown", "node does not report its GPU memory"),
    Code.CARD_TOO_SMALL: _cards("CardTooSmall", "GPU memory of a card is less than asked"),
    Code.MPS_REPLICA_TOO_SMALL: _cards(
        "MpsReplicaTooSmall", "MPS caps a replica at less GPU memory or cores than asked"
    ),
    Code.MPS_SEVERAL_REPLICAS: _cards("MpsOneReplicaOnly", "MPS gives a container only one replica"),
    Code.CARD_SLOTS: _cards("CardTimeSlicingExhausted", "no free GPU slot"),
    Code.CARD_MEMORY: _cards("CardInsufficientMemory", "too little free GPU memory"),
    Code.CARD_CORES: _cards("CardInsufficientCore", "too few free GPU cores"),
    Code.CARD_NOT_IDLE: _cards("ExclusiveDeviceAllocateConflict", "no idle GPU"),
    Code.HOST_MEMORY: _cards("UnifiedMemoryInsufficient", "too little host memory for the GPU share"),
    Code.QUOTA_SIZE_UNKNOWN: _cards(
        "CardMemoryUnknown", "node does not report its GPU memory, which the namespace's quota counts"
    ),
    Code.QUOTA: _cards("ResourceQuotaNotFit", "over the namespace's GPU quota"),
    Code.NUMA: _cards("NumaNotFit", "too few free GPUs on one NUMA node"),
    Code.CONTAINERS_TOGETHER: _cards(
        "CardsInsufficientForPod", "too little GPU memory, cores or slots for all containers"
    ),
    Code.SEARCH_LIMIT: _cards("SearchLimitReached", "gave up looking for GPUs for so many containers"),
    Code.INIT_CARDS: _cards(
        "InitCardsNotReusable", "the next container cannot keep an init container's GPUs"
    ),
    Code.PASSED_OVER: _cards("NodeLocked", "the node's lock is stuck, and another node fits"),
}


def is_about_model(verdict: int) -> bool:
    return split(verdict)[0] == Code.CARD_MODEL


def describe(verdict: int, shape: Shape, query: Query, problem_at: Callable[[int], str]) -> Reason:
    code, detail = split(verdict)
    if code in (Code.INSUFFICIENT, Code.EXCEEDS_NODE):
        resource = query.resources[detail][0]
        text = "Too many pods" if resource == "pods" else f"Insufficient {resource}"
        return Reason("Insufficient", text, code == Code.INSUFFICIENT, resource)
    if code == Code.CARDS_UNREADABLE:
        return _cards("CardsUnreadable", problem_at(detail))
    if code == Code.TOO_FEW_CARDS:
        needed = next(ask.count for ask in shape.asks if ask.count > detail)
        return _cards("NodeInsufficientDevice", f"needs {counted(needed, 'card')}, has {detail}")
    if code == Code.VENDOR_RULE:
        rules = dict.fromkeys(each.rule for each in shape.vendors if each.rule)
        return _cards("VendorRuleNotMet", "; or ".join(rules))
    return _FIXED[code]

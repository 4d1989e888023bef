# A verdict is one int32: a Code in the low byte, and for some codes a detail above it.

cpdef enum Code:
    FITS = 0
    UNKNOWN_NODE
    LEAVING
    CORDONED
    NODE_NAME
    TAINT
    EVICTING_TAINT
    AFFINITY
    RESERVED_APART
    PORTS
    INSUFFICIENT  # detail: index among the query's resources
    EXCEEDS_NODE  # the same, where even the empty node is too small
    CARDS_UNREADABLE  # detail: row
    TOO_FEW_CARDS  # detail: how many the node has
    # Why one card refuses one container, from the farthest miss to the nearest.
    CARD_PARTITIONED
    CARD_UNHEALTHY
    CARD_CORDONED
    CARD_PAUSED
    CARD_MODEL
    CARD_ID
    CARD_SIZE_UNKNOWN
    CARD_TOO_SMALL
    MPS_REPLICA_TOO_SMALL
    MIG_NOT_WHOLE
    CARD_SLOTS
    CARD_MEMORY
    CARD_CORES
    MIG_PLACEMENT
    CARD_NOT_IDLE
    HOST_MEMORY
    QUOTA_SIZE_UNKNOWN
    QUOTA
    # Why cards that would do one by one do not do together.
    MPS_SEVERAL_REPLICAS
    NUMA
    CONTAINERS_TOGETHER
    SEARCH_LIMIT
    INIT_CARDS
    VENDOR_RULE
    # The node fits, but is a last resort, and another fits too.
    PASSED_OVER

cpdef enum Policy:
    BINPACK
    SPREAD
    BESTFIT
    FRAGMENTATION

cdef enum:
    DETAIL_SHIFT = 8

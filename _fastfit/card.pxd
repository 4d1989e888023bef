# One card, one container's ask, and the rule for whether the first can serve the second.

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t

from _fastfit.codes cimport Code
from _fastfit.forecast cimport Outlook, card_waste
from _fastfit.placement cimport Placement

cdef enum:
    ALL_CORES = 100

# How a plugin hands out a card that it only counts. Those from MPS on are advertised several times.
cdef enum:
    UNDIVIDED = 1
    MPS = 2
    TIME_SLICED = 3


cdef struct Card:
    int32_t memory  # MiB; 0 when the node does not say
    int32_t cores
    int32_t slots
    int32_t free_memory  # negative when overbooked, as the next two may be
    int32_t free_cores
    int32_t free_slots
    int32_t model
    int32_t kind  # cards of one kind differ only in what is free and where they sit
    int32_t numa  # negative when unknown
    float waste  # expected as it is; valid only in the table, while its row has an appraisal
    int16_t vendor
    uint8_t partitioned  # it is given out as MIG instances
    uint8_t busy  # someone uses it
    uint8_t state  # FITS, or the Code for why nobody may have it
    uint8_t whole  # 0, or how it is handed out by count: a user takes a slot and no chosen share
    uint8_t owned  # someone has it exclusively; of a MIG card, the slices that are taken
    uint8_t saturated  # other pods have been promised all of its cores


cdef struct Ask:
    int32_t vendor
    int32_t count
    int32_t memory  # MiB on each card; when 0, `percent` of each
    int32_t percent
    int32_t cores
    int32_t minimum  # the least MiB that a card must have in all
    bint lasting  # false for an init container that ends before the next starts
    bint under_quota
    bint alone  # only a card that nobody uses will do
    bint metered  # its cores are only an amount, as a claim's are: all of them keep nobody else away


cdef inline int32_t memory_taken(const Card* card, const Ask* ask) noexcept nogil:
    if card.whole:
        return card.memory // max(card.slots, 1)
    return ask.memory if ask.memory else percent_of(card.memory, ask.percent)


cdef inline int32_t percent_of(int32_t memory, int32_t percent) noexcept nogil:
    # To the device plugin, 0 MiB means no limit.
    return max(<int32_t>(<int64_t>memory * percent // 100), 1)


cdef inline int32_t cores_taken(const Card* card, const Ask* ask) noexcept nogil:
    return card.cores // max(card.slots, 1) if card.whole else ask.cores


cdef inline bint takes_exclusively(const Card* card, const Ask* ask) noexcept nogil:
    return ask.cores == ALL_CORES and card.cores == ALL_CORES and not (card.whole or ask.metered)


cdef inline bint exceeds_replica(const Card* card, const Ask* ask) noexcept nogil:
    """All of the memory, or all of the cores, is what a container asks for when it names no amount."""
    return (
        ask.minimum > memory_taken(card, ask)
        or (ask.percent < 100 and <int64_t>ask.percent * card.slots > 100)
        or cores_taken(card, ask) < ask.cores < ALL_CORES
    )


cdef inline int lack_of_room(const Card* card, const Ask* ask) noexcept nogil:
    if card.partitioned:
        return Code.CARD_PARTITIONED
    if ask.alone and card.whole >= MPS:
        return Code.CARD_MODEL  # The plugin picks the replica, and heeds no policy.
    if card.memory < ask.minimum:
        return Code.CARD_TOO_SMALL if card.memory else Code.CARD_SIZE_UNKNOWN
    if card.free_slots <= 0:
        return Code.CARD_SLOTS
    if card.whole:
        return Code.MPS_REPLICA_TOO_SMALL if card.whole == MPS and exceeds_replica(card, ask) else Code.FITS
    if card.free_memory < memory_taken(card, ask):
        return Code.CARD_MEMORY
    if card.free_cores < ask.cores or card.owned or (card.saturated and not ask.metered):
        return Code.CARD_CORES
    if (takes_exclusively(card, ask) and card.free_slots < card.slots) or (ask.alone and card.busy):
        return Code.CARD_NOT_IDLE
    return Code.FITS


cdef inline bint serves(const Card* card, const Ask* ask) noexcept nogil:
    return card.vendor == ask.vendor and lack_of_room(card, ask) == Code.FITS


cdef inline void take(Card* card, const Ask* ask) noexcept nogil:
    card.free_memory -= memory_taken(card, ask)
    card.free_cores -= cores_taken(card, ask)
    card.free_slots -= 1
    card.owned |= takes_exclusively(card, ask)
    card.busy = True


cdef inline bint wants_whole_card(const Ask* ask) noexcept nogil:
    return ask.percent == 100 or ask.cores == ALL_CORES


cdef inline int32_t instance_memory(int32_t size, const Ask* ask) noexcept nogil:
    """The least MiB that an instance must have. Even the one that fills a card has less than its size."""
    if ask.memory or ask.percent == 100:
        return ask.memory
    return percent_of(size, ask.percent)


cdef inline void take_instance(Card* card, const Placement* placement) noexcept nogil:
    card.free_memory -= placement.memory
    card.free_cores -= placement.cores
    card.free_slots -= 1
    card.owned |= placement.slices


cdef inline bint is_idle(const Card* card) noexcept nogil:
    return card.free_slots == card.slots


cdef inline float present_waste(const Outlook* outlook, const Card* card) noexcept nogil:
    return card_waste(outlook, max(card.free_memory, 0), card.free_cores, card.free_slots)


cdef inline float waste_with(
    const Outlook* outlook, const Card* card, const Ask* ask, int32_t memory
) noexcept nogil:
    """The card's expected waste once it has served an ask that takes `memory` of it, price included."""
    cdef float cost = memory * outlook.cards_per_mib * outlook.price
    if card.whole:
        # Whatever the pod did not ask for is lost, and the card's leftover does not change.
        cost += max(memory - ask.memory, 0) * outlook.cards_per_mib if ask.memory else 0
        return cost + present_waste(outlook, card)
    return cost + card_waste(
        outlook, max(card.free_memory - memory, 0), card.free_cores - ask.cores, card.free_slots - 1
    )


cdef inline float instance_waste(
    const Outlook* outlook, const Card* card, const Ask* ask, const Placement* placement
) noexcept nogil:
    """What an instance adds to its card's expected waste. MiB that the pod did not ask for are lost."""
    cdef float cost = placement.memory * outlook.price
    if not wants_whole_card(ask):
        cost += placement.memory - instance_memory(card.memory, ask)
    cost *= outlook.cards_per_mib
    return cost + outlook.slice_waste[card.owned | placement.slices] - outlook.slice_waste[card.owned]

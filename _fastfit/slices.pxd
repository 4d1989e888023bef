# Asks for several replicas of cards that NVIDIA's own plugin shares. The plugin picks the replicas and they
# are all alike, so the search places one for each container, and the rest are only counted.

from libc.stdint cimport int32_t, int64_t

from _fastfit.card cimport MPS, Ask, Card, cores_taken, memory_taken
from _fastfit.codes cimport Code


cdef struct Surplus:
    # What the slices beyond each container's first cost the quota, and a host with unified memory.
    int64_t memory
    int64_t cores
    int64_t on_host


cdef inline int64_t peak_count(const Ask* asks, int32_t ask_count, int32_t vendor) noexcept nogil:
    cdef int64_t running = 0, peak = 0
    cdef int32_t index
    for index in range(ask_count):
        if asks[index].vendor == vendor:
            peak = max(peak, running + asks[index].count)
            if asks[index].lasting:
                running += asks[index].count
    return peak


cdef inline int keep_first_slice(
    const Card* cards, int32_t card_count, Ask* asks, int32_t ask_count, int32_t index, bint same_numa,
    Surplus* surplus,
) noexcept nogil:
    """If one ask is for several replicas, cut it down to one. Return why it cannot have them all."""
    cdef Ask* ask = &asks[index]
    cdef int64_t free = 0, memory = 0, cores = 0, before, fewer
    cdef int32_t at, found = 0
    if ask.count == 1:
        return Code.FITS
    for at in range(card_count):
        if cards[at].vendor != ask.vendor or cards[at].whole < MPS:
            continue
        if cards[at].whole == MPS:
            return Code.MPS_SEVERAL_REPLICAS
        found += 1
        free += max(cards[at].free_slots, 0)
        memory = max(memory, <int64_t>memory_taken(&cards[at], ask))
        cores = max(cores, <int64_t>cores_taken(&cards[at], ask))
    if not found:
        return Code.FITS
    before = peak_count(asks, ask_count, ask.vendor)
    if before > free:
        return Code.CARD_SLOTS
    if same_numa and found > 1:
        return Code.NUMA
    surplus.on_host += <int64_t>ask.minimum * (ask.count - 1)
    ask.count = 1
    if ask.under_quota:
        fewer = before - peak_count(asks, ask_count, ask.vendor)
        surplus.memory += fewer * memory
        surplus.cores += fewer * cores
    return Code.FITS

# What the pods to come will probably leave unused. Amounts of GPU are in cards.
# These figures are floats, and only ever rank: none decides a fit.

cimport cython
from libc.stdint cimport int32_t, int64_t

from _fastfit.placement cimport SLICE_SETS

cdef enum:
    # A card's free memory is looked up in this many steps, so whole percentages are exact.
    LEVELS = 400
    # Steps of the tables over a node's free CPU and memory.
    STEPS = 256
    MOST_IDLE = 64


cdef struct HostOutlook:
    # By the free amount per free card: the share of that GPU which pods would lack the resource to use.
    float[STEPS + 1] stranded
    float steps_per_ratio
    # By the free amount: the share of pods that would not fit at all.
    float[STEPS + 1] barred
    float steps_per_amount


cdef struct Outlook:
    # For one kind of card, over the pods that can use it.
    float levels_per_mib
    float cards_per_mib
    # How much a card of this kind counts, against one of average size.
    float worth
    # What it costs to use one up, which is more for a kind that is in demand.
    float price
    # How much of a card pods can fill with one slot, and with one core.
    float reach_per_slot
    float reach_per_core
    float[LEVELS + 1] leftover
    # By a node's idle cards: how many of them pods of several cards would leave over.
    float[MOST_IDLE + 1] odd_cards
    HostOutlook cpu
    HostOutlook memory
    # For a MIG card, by the slices that are in use.
    float[SLICE_SETS] slice_waste


@cython.final
cdef class Forecast:
    cdef Outlook* outlooks


cdef inline float card_waste(
    const Outlook* outlook, int32_t free_memory, int32_t free_cores, int32_t free_slots
) noexcept nogil:
    """The part of a card that will stay unused. `free_memory` is from 0 to the card's size."""
    cdef float reach = min(free_slots * outlook.reach_per_slot, free_cores * outlook.reach_per_core)
    reach = max(reach, <float>0)
    cdef int32_t level = <int32_t>(free_memory * outlook.levels_per_mib + <float>0.5)
    return max(outlook.leftover[level], free_memory * outlook.cards_per_mib - reach)


cdef inline float node_waste(
    const Outlook* outlook, float free_gpu, int32_t idle_cards, int64_t cpu, int64_t memory
) noexcept nogil:
    """The free GPU that will stay unused for the node's sake, whatever is left on each card."""
    cdef float per_card = <float>1 / max(free_gpu, <float>0.001)
    cdef float stranded = max(
        between(outlook.cpu.stranded, cpu * per_card * outlook.cpu.steps_per_ratio),
        between(outlook.memory.stranded, memory * per_card * outlook.memory.steps_per_ratio),
    )
    cdef float barred = max(
        between(outlook.cpu.barred, cpu * outlook.cpu.steps_per_amount),
        between(outlook.memory.barred, memory * outlook.memory.steps_per_amount),
    )
    return free_gpu * (stranded + barred) + outlook.odd_cards[min(idle_cards, <int32_t>MOST_IDLE)]


cdef inline float between(const float* table, float at) noexcept nogil:
    at = min(at, <float>(STEPS - 1))
    cdef int32_t step = <int32_t>at
    return table[step] + (at - step) * (table[step + 1] - table[step])

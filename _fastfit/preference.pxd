# How each card policy ranks the cards of one node.

from libc.stdint cimport int32_t, int64_t

from _fastfit.card cimport Ask, Card, cores_taken, instance_memory, instance_waste, memory_taken
from _fastfit.card cimport present_waste, serves, waste_with
from _fastfit.codes cimport Policy
from _fastfit.forecast cimport Outlook
from _fastfit.placement cimport Placement
from _fastfit.table cimport SCALE, share


cdef inline int64_t preference(
    int policy, const Outlook* outlooks, const Card* card, const Ask* ask
) noexcept:
    """Lower is better. Fullness counts slots, cores and memory alike, with the ask on the card."""
    cdef const Outlook* outlook
    cdef float waste
    if not serves(card, ask):
        return 0
    if policy == Policy.BESTFIT:
        return card.free_memory
    if policy == Policy.FRAGMENTATION:
        outlook = &outlooks[card.kind]
        waste = waste_with(outlook, card, ask, memory_taken(card, ask)) - present_waste(outlook, card)
        # Of two cards that waste the same, the fuller one wins.
        return <int64_t>(waste * outlook.worth * SCALE) + share(card.free_memory, card.memory) // 100
    return by_fullness(policy, card, memory_taken(card, ask), cores_taken(card, ask))


cdef inline int64_t instance_preference(
    int policy, const Outlook* outlooks, const Card* card, const Ask* ask, const Placement* placement
) noexcept:
    """The same for a MIG instance. Only the fragmentation policy tells one card's placements apart."""
    cdef float waste
    if policy == Policy.BESTFIT:
        return card.free_memory
    if policy != Policy.FRAGMENTATION:
        return by_fullness(policy, card, instance_memory(card.memory, ask), ask.cores)
    waste = instance_waste(&outlooks[card.kind], card, ask, placement)
    return <int64_t>(waste * outlooks[card.kind].worth * SCALE) + share(card.free_memory, card.memory) // 100


cdef inline int64_t by_fullness(int policy, const Card* card, int32_t memory, int32_t cores) noexcept:
    cdef int64_t fullness = (
        share(card.slots - card.free_slots + 1, card.slots)
        + share(<int64_t>card.cores - card.free_cores + cores, card.cores)
        + share(<int64_t>card.memory - card.free_memory + memory, card.memory)
    )
    return fullness if policy == Policy.SPREAD else -fullness

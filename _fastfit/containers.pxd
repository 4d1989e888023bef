# What the containers of one pod come to together, on the cards of one node.

from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t
from libc.string cimport memcmp

from _fastfit.card cimport Ask, Card, cores_taken, memory_taken, serves


cdef struct Peak:
    int64_t memory
    int64_t cores
    bint outside_quota


cdef struct Kin:
    # The kubelet hands an init container's cards on. Each is an ask's index, or -1.
    int32_t giver
    int32_t heir


cdef inline void raise_peak(Peak* peak, const Card* start, const Card* now, const Ask* extra) noexcept:
    cdef int64_t memory = <int64_t>start.free_memory - now.free_memory
    cdef int64_t cores = <int64_t>start.free_cores - now.free_cores
    if extra != NULL:
        memory += memory_taken(now, extra)
        cores += cores_taken(now, extra)
    peak.memory, peak.cores = max(peak.memory, memory), max(peak.cores, cores)


cdef inline bint could_hold_all(
    const Card* cards, int32_t card_count, const Ask* asks, int32_t ask_count
) noexcept:
    """A cheap bound: all free memory and all free slots against all that is asked."""
    cdef int64_t memory = 0, slots = 0
    cdef int32_t at
    cdef bint any_whole = False
    for at in range(card_count):
        memory += max(cards[at].free_memory, 0)
        slots += max(cards[at].free_slots, 0)
        any_whole |= cards[at].whole
    for at in range(ask_count):
        if asks[at].lasting:
            memory -= <int64_t>asks[at].memory * asks[at].count
            slots -= asks[at].count
    return slots >= 0 and (memory >= 0 or any_whole)


cdef inline bint is_among(int32_t at, const int32_t* picks, int32_t count) noexcept:
    cdef int32_t nth
    for nth in range(count):
        if picks[nth] == at:
            return True
    return False


cdef inline void keep_in_family(
    int32_t index,
    const Ask* asks,
    const Kin* kin,
    const int32_t* picks,
    int32_t width,
    const Card* cards,
    int32_t card_count,
    int64_t* keys,
) noexcept:
    """Make an init container take the cards that it inherits, and none that its heirs cannot.

    The asks that keep running have their picks by now, and so have the init containers before this one.
    """
    cdef int32_t at, heir, giver = kin[index].giver
    for at in range(card_count):
        if giver >= 0 and is_among(at, picks + giver * width, asks[giver].count):
            keys[at] = INT64_MIN
        heir = kin[index].heir
        while heir >= 0 and not asks[heir].lasting and serves(&cards[at], &asks[heir]):
            heir = kin[heir].heir
        if heir >= 0 and not (asks[heir].lasting and is_among(at, picks + heir * width, asks[heir].count)):
            keys[at] = INT64_MAX


cdef inline bint all_inherit(
    const Ask* asks, int32_t ask_count, const Kin* kin, const int32_t* picks, int32_t width
) noexcept:
    """Whether each heir has all the cards of the init container before it."""
    cdef int32_t index, nth, heir
    for index in range(ask_count):
        heir = kin[index].heir
        for nth in range(asks[index].count if heir >= 0 else 0):
            if not is_among(picks[index * width + nth], picks + heir * width, asks[heir].count):
                return False
    return True


cdef inline bint repeats(
    const Card* start, const Card* now, int32_t first, int32_t at, bint history
) noexcept:
    """Whether an earlier candidate is in just the same state, so that this one can do no better."""
    cdef int32_t other
    # An init container sees only some of what the pod took, so then only untouched cards are alike.
    if history and now[at].free_slots != start[at].free_slots:
        return False
    for other in range(first, at):
        if memcmp(&now[other], &now[at], sizeof(Card)) == 0:
            if not history or now[other].free_slots == start[other].free_slots:
                return True
    return False

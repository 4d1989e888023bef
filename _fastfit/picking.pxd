# Takes one container's cards from a list in which each has a key. Lower is better, and INT64_MAX is out.

from libc.stdint cimport INT64_MAX, int32_t, int64_t

from _fastfit.card cimport Card


cdef inline bint pick_lowest(
    const Card* cards, int32_t count, int64_t* keys, int32_t* picks, int32_t wanted, bint together
) noexcept:
    """With `together`, the cards share a NUMA node. The keys are used up."""
    cdef int32_t at, best, taken = 0
    while taken < wanted:
        best = -1
        for at in range(count):
            if together and (cards[at].numa < 0 or (taken and cards[at].numa != cards[picks[0]].numa)):
                continue
            if keys[at] < (INT64_MAX if best < 0 else keys[best]):
                best = at
        if best >= 0:
            picks[taken], keys[best] = best, INT64_MAX
            taken += 1
        elif together and taken:
            taken = 0  # That NUMA node is too small, and its cards are now struck out.
        else:
            return False
    return True

"""What will be left over on a card with so much free, once pods of the cluster's sizes have filled it."""

from _fastfit.forecast cimport LEVELS

# The chance, at each step of filling a card, that no further pod comes. It discounts rare sizes.
cdef double STOP = 0.006
# A card may count on this much of its even share of the pods of each size.
cdef double RATION = 0.85
cdef int RATIONING_ROUNDS = 8
# Where the forecast sees little difference, the tighter fit wins.
cdef double TIGHT_FIT_WEIGHT = 0.02


cdef void expect_leftovers(float* leftover, const double* mix) noexcept:
    """`mix` gives the share of the pods that have each size. Both arrays run from 0 to LEVELS."""
    cdef double[LEVELS + 1] chance
    cdef double expected, odds
    cdef Py_ssize_t free, size
    ration(chance, mix)
    for free in range(LEVELS + 1):
        expected, odds = STOP * free / LEVELS, STOP
        for size in range(1, free + 1):
            expected += chance[size] * leftover[free - size]
            odds += chance[size]
        leftover[free] = expected / odds
    for free in range(LEVELS + 1):
        leftover[free] += TIGHT_FIT_WEIGHT * free * (LEVELS - free) / (LEVELS * LEVELS)


cdef void ration(double* chance, const double* mix) noexcept:
    """Lower the chance of each size until filling a card takes no more of it than the mix can supply.

    Otherwise every gap counts on the same few small pods.
    """
    cdef double[LEVELS + 1] draws
    cdef double mean_share = 0
    cdef Py_ssize_t size, _
    for size in range(LEVELS + 1):
        chance[size] = mix[size]
        mean_share += mix[size] * size / LEVELS
    for _ in range(RATIONING_ROUNDS):
        count_draws(draws, chance)
        for size in range(1, LEVELS + 1):
            if mix[size]:
                chance[size] = mix[size] * min(RATION / (mean_share * draws[size]), 1.0)


cdef void count_draws(double* draws, const double* chance) noexcept:
    """Filling an empty card takes `chance[size] * draws[size]` pods of each size."""
    cdef double[LEVELS + 1] odds, reached
    cdef double weight, total = 0
    cdef Py_ssize_t taken, size
    for size in range(LEVELS + 1):
        odds[size] = chance[size] + (odds[size - 1] if size else STOP)
        reached[size] = size == 0
    for taken in range(LEVELS + 1):
        weight = reached[taken] / odds[LEVELS - taken]
        total += weight
        draws[LEVELS - taken] = total
        for size in range(1, LEVELS - taken + 1 if weight else 0):
            reached[taken + size] += weight * chance[size]

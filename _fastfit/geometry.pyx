"""The ways in which one kind of MIG card can be divided."""

from libc.stdint cimport int32_t, uint64_t

from _fastfit.card cimport ALL_CORES
from _fastfit.placement cimport MOST_PLACEMENTS, SLICE_SETS, Placement, count_bits, lowest_bit

# The chance, at each step of filling a card, that no further pod comes. It discounts rare sizes.
cdef double STOP = 0.001
# Small instances fill any gap, so the leftover alone would not keep free slices together for large ones.
cdef double UNUSABLE_WEIGHT = 0.12
# Of two cards that waste the same, on any nodes, the fuller is filled first, so that the other can drain.
cdef double FULLER_FIRST = 0.03


cdef class Geometry:
    def __cinit__(self, tuple placements not None):
        """Each is a name, MiB, cores and slices. Of two that do as well, the first wins."""
        cdef int32_t at, used
        if len(placements) > MOST_PLACEMENTS:
            raise ValueError("a card has too many placements")
        self.names, self.count = tuple([each[0] for each in placements]), len(placements)
        for at, (_, memory, cores, slices) in enumerate(placements):
            self.placements[at] = Placement(memory, cores, slices)
            if not slices:
                raise ValueError("a placement covers no slice")
            self.slices |= self.placements[at].slices
            for used in range(SLICE_SETS):
                if not used & self.placements[at].slices:
                    self.free[used] |= 1ULL << at

    cdef uint64_t options(self, int32_t memory, bint whole) noexcept:
        """The placements that serve an ask, without those that contain a cheaper one that does too."""
        cdef uint64_t found = 0
        cdef int32_t at, other
        cdef const Placement* placement
        for at in range(self.count):
            placement = &self.placements[at]
            if placement.memory < memory or (whole and placement.cores < ALL_CORES):
                continue
            for other in range(at):
                if found >> other & 1 and lies_within(&self.placements[other], placement):
                    break
            else:
                found |= 1ULL << at
        return found

    cdef int expect_waste(self, float* waste, dict mix) except -1:
        """For each set of slices in use, write the part of the card that will probably stay unused.

        `mix` gives the share of all instances for each set of options.
        """
        cdef double[SLICE_SETS] leftover
        cdef double expected, odds, unusable, chance, least, full
        cdef uint64_t options, free
        cdef int32_t used
        # Backwards, since a card's leftover follows from those of the fuller cards that it can become.
        for used in reversed(range(SLICE_SETS)):
            expected, odds, unusable = STOP * self.free_part(used), STOP, 0
            for options, chance in mix.items():
                unusable += chance * self.free_part(self.filled(used, options))
                free, least = self.free[used] & options, 1
                if free:
                    while free:
                        least = min(least, leftover[used | self.placements[lowest_bit(free)].slices])
                        free &= free - 1
                    expected, odds = expected + chance * least, odds + chance
            leftover[used] = expected / odds
            full = 1 - self.free_part(used)
            waste[used] = leftover[used] + UNUSABLE_WEIGHT * unusable - FULLER_FIRST * full * full
        return 0

    cdef int32_t filled(self, int32_t used, uint64_t options) noexcept:
        while self.free[used] & options:
            used |= self.placements[lowest_bit(self.free[used] & options)].slices
        return used

    cdef double free_part(self, int32_t used) noexcept:
        return <double>count_bits(self.slices & ~used) / count_bits(self.slices)


cdef inline bint lies_within(const Placement* small, const Placement* large) noexcept:
    return not small.slices & ~large.slices and small.memory <= large.memory and small.cores <= large.cores

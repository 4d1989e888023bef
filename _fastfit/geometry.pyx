"""The ways in which one kind of MIG card can be divided."""

from libc.stdint cimport int32_t, uint64_t

from _fastfit.card cimport ALL_CORES
from _fastfit.placement cimport MOST_PLACEMENTS, SLICE_SETS, Placement, count_bits, lowest_bit


cdef class Geometry:
    def __cinit__(self, tuple placements not None):
        """Each is a name, MiB, cores and slices. Of two that do as well, the first wins."""
        cdef int32_t at, used
        if len(placements) > MOST_PLACEMENTS:
            raise ValueError("a card has too many placements")
        self.names, self.count = tuple([each[0] for each in placements]), len(placements)
        for at, (_, memory, cores, slices) in enumerate(placements):
            self.placements[at] = Placement(memory, cores, slices)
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

    cdef void expect_waste(self, float* waste, uint64_t options, double weight) noexcept:
        """For each set of slices in use, add the part of the card that is free and of no use to such asks."""
        cdef int32_t used, filled
        for used in range(SLICE_SETS):
            filled = used
            while self.free[filled] & options:
                filled |= self.placements[lowest_bit(self.free[filled] & options)].slices
            waste[used] += weight * count_bits(self.slices & ~filled) / count_bits(self.slices)


cdef inline bint lies_within(const Placement* small, const Placement* large) noexcept:
    return not small.slices & ~large.slices and small.memory <= large.memory and small.cores <= large.cores

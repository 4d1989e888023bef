# One place on a MIG card where an instance of one profile may lie.

from libc.stdint cimport int32_t, uint8_t, uint64_t

cdef enum:
    # A card has up to eight memory slices, so a set of them is a byte.
    SLICE_SETS = 256
    # A set of placements is a uint64.
    MOST_PLACEMENTS = 64


cdef struct Placement:
    int32_t memory
    int32_t cores
    uint8_t slices


cdef extern from *:
    int count_bits "__builtin_popcountll"(uint64_t bits) noexcept nogil
    int lowest_bit "__builtin_ctzll"(uint64_t bits) noexcept nogil

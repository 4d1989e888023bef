cimport cython
from libc.stdint cimport int32_t, uint8_t, uint64_t

from _fastfit.placement cimport MOST_PLACEMENTS, SLICE_SETS, Placement


@cython.final
cdef class Geometry:
    cdef tuple names  # of the placements
    cdef int32_t count
    cdef Placement[MOST_PLACEMENTS] placements
    cdef uint8_t slices  # all that any placement covers
    cdef uint64_t[SLICE_SETS] free  # by the slices in use: a bit for each placement that they leave free

    cdef uint64_t options(self, int32_t memory, bint whole) noexcept
    cdef int expect_waste(self, float* waste, dict mix) except -1
    cdef int32_t filled(self, int32_t used, uint64_t options) noexcept
    cdef double free_part(self, int32_t used) noexcept

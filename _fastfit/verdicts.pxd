cimport cython
from libc.stdint cimport int32_t, int64_t

from _fastfit.names cimport Offer


@cython.final
cdef class Verdicts:
    cdef Offer offer
    cdef readonly Py_ssize_t fitting
    cdef readonly bint divided
    # Each array lies beside the offer's names.
    cdef int32_t* codes
    cdef int64_t* costs
    cdef int32_t* groups
    cdef int32_t* places  # scratch for the writers
    cdef int32_t last_group
    cdef Py_ssize_t cheapest

    cdef int prepare_costs(self) except -1
    cdef void record(self, Py_ssize_t at, int64_t cost, int32_t group) noexcept
    cdef bint precedes(self, Py_ssize_t left, Py_ssize_t right) noexcept
    cdef Py_ssize_t list_places(self, bint failed) except -1
    cdef bytearray rank(self)

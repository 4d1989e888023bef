cimport cython
from libc.stdint cimport int32_t, uint32_t


cdef struct Span:
    # A JSON string, quotes included, inside a buffer that the span's holder keeps alive.
    uint32_t start
    uint32_t size
    int32_t row  # -1 for a name that is no node's


@cython.final
cdef class Offer:
    cdef Py_buffer view  # keeps `text` alive
    cdef const char* text
    cdef Span* spans
    cdef Py_ssize_t count
    cdef NameIndex index

    cdef str name(self, Py_ssize_t at)


@cython.final
cdef class NameIndex:
    cdef bytes text
    cdef Span* slots
    cdef Span* all_spans
    cdef Py_ssize_t count
    cdef uint32_t mask
    cdef Py_ssize_t rows

    cdef Offer new_offer(self, text, Py_ssize_t most)
    cdef int32_t find(self, const char* name, uint32_t size) noexcept
    cdef inline int32_t find_from(self, uint32_t slot, const char* name, uint32_t size) noexcept
    cdef bint find_all(self, const char* names, Span* spans, Py_ssize_t count) except -1

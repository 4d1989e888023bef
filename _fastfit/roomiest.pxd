cimport cython
from libc.stdint cimport int32_t

from _fastfit.card cimport Ask, Card


cdef enum:
    UNDECIDED = -1


@cython.final
cdef class Roomiest:
    cdef int32_t* vendor  # NOT_PLAIN where the card does not speak for its node
    cdef int32_t* memory
    cdef int32_t* free_memory
    cdef int32_t* free_cores

    cdef int grow(self, Py_ssize_t old, Py_ssize_t capacity) except -1
    cdef void write(self, int32_t at, const Card* card, bint plain_node) noexcept
    cdef void judge(self, Py_ssize_t rows, Ask ask, int32_t* verdicts) noexcept

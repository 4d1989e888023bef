cimport cython
from libc.stdint cimport int32_t, int64_t

from _fastfit.card cimport Card

cdef enum:
    MOST_LINKED = 64


@cython.final
cdef class Links:
    cdef int32_t count
    cdef int32_t* scores  # a square, by the cards' places on the node
    cdef int32_t strongest


@cython.final
cdef class Linker:
    cdef bint links_first  # otherwise they only break ties between keys
    cdef int64_t steps_left_in_all

    # The rest describes the choice in hand.
    cdef Links links
    cdef const int32_t* origin
    cdef const Card* cards
    cdef int32_t count
    cdef int32_t wanted
    cdef bint together
    cdef int64_t[MOST_LINKED] keys
    cdef int32_t[MOST_LINKED] trial
    cdef int32_t* best
    cdef int64_t best_score
    cdef int64_t best_key
    cdef int64_t lowest_key
    cdef int64_t steps_left

    cdef bint pick(
        self, const Card* cards, int32_t count, int64_t* keys, int32_t* picks, int32_t wanted, bint together
    ) noexcept
    cdef int64_t between(self, int32_t at, const int32_t* others, int32_t count) noexcept
    cdef int64_t among(self, const int32_t* picks, int32_t count) noexcept
    cdef int64_t usefulness(self, int32_t at) noexcept
    cdef void pick_least_useful(self) noexcept
    cdef void pick_best_connected(self) noexcept
    cdef void grow_from(self, int32_t seed) noexcept
    cdef void explore(self, int32_t taken, int32_t first, int64_t score) noexcept
    cdef void consider(self, int64_t score) noexcept
    cdef bint may_join(self, int32_t at, int32_t taken) noexcept

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from _fastfit.card cimport Card
from _fastfit.forecast cimport Forecast, Outlook
from _fastfit.links cimport Links
from _fastfit.names cimport NameIndex
from _fastfit.roomiest cimport Roomiest
from _fastfit.rules cimport Rules, Traits

cdef enum:
    UNADVERTISED = -1
    SCALE = 1000000


cdef struct Row:
    int32_t first_card
    int32_t card_count
    int32_t card_capacity
    uint8_t unreadable  # its cards could not be read
    uint8_t unified  # its cards use the host's memory
    uint8_t locked
    uint8_t uniform  # its cards are all ready, and of one kind
    uint8_t replicated  # some card is under MPS or time-sliced
    uint8_t partitioned  # some card is given out as MIG instances
    uint8_t linked  # its entry has links
    int32_t kind  # of its largest card
    int32_t idle_cards
    float waste
    uint64_t appraisal  # 0 while `waste` is out of date; else a number that is never used again
    Card roomiest  # among the cards with a free slot, the one with the most free memory
    int64_t fullness  # used shares of slots, cores and memory, each out of SCALE, summed
    int64_t free_gpu  # in cards, out of SCALE
    uint64_t free_placements  # on a uniform node of MIG cards, those that are free on any


@cython.final
cdef class Column:
    cdef int64_t* allocatable  # UNADVERTISED where the node has no such resource
    cdef int64_t* free
    cdef Py_ssize_t capacity
    cdef Py_ssize_t nodes  # that advertise it

    cdef int grow(self, Py_ssize_t capacity) except -1


@cython.final
cdef class Mask:
    cdef uint8_t* breaches  # 0 until judged
    cdef int32_t* groups  # 0 until judged
    cdef dict group_ids


@cython.final
cdef class Entry:
    cdef Traits traits
    cdef int32_t row
    cdef list columns
    cdef dict allocatable
    cdef list card_ids
    cdef Links links
    cdef Load load


@cython.final
cdef class Load:
    cdef Entry entry
    cdef int64_t* free  # beside the entry's columns
    cdef Card* cards
    cdef tuple ports
    cdef int64_t fullness
    cdef int64_t free_gpu
    cdef int32_t idle_cards
    cdef int32_t roomiest
    cdef uint64_t free_placements
    cdef uint64_t numbering


@cython.final
cdef class Table:
    cdef Py_ssize_t size
    cdef Py_ssize_t capacity
    cdef Row* rows
    cdef list entries
    cdef dict row_of
    cdef list spare_rows
    cdef dict columns
    cdef Roomiest roomiest
    cdef Card* cards
    cdef Py_ssize_t cards_used
    cdef Py_ssize_t cards_capacity
    cdef Py_ssize_t widest
    cdef dict vendors
    cdef dict models
    cdef dict kinds
    cdef list supply
    cdef list geometries  # beside the kinds; None for a card that is not in MIG mode
    cdef str mig_vendor
    cdef Py_ssize_t partitioned  # rows
    cdef Py_ssize_t linked  # rows
    cdef uint64_t numbering  # changes when kinds, models and vendors get new numbers
    cdef list shapes
    cdef Forecast forecast
    cdef dict masks
    cdef uint64_t appraisals
    cdef dict takings  # scoring's cache, by what a pod asks of cards
    cdef Py_ssize_t discouraged
    cdef NameIndex name_index

    cdef const Outlook* outlooks(self) except NULL
    cdef Mask mask(self, Rules rules)
    cdef list lay_over(self, list overlay)
    cdef void renumber(self, Load load) noexcept
    cdef void restore(self, list covered) noexcept
    cdef void write(self, Load load) noexcept
    cdef int32_t claim_row(self, str name) except -1
    cdef int clear_row(self, int32_t row) except -1
    cdef int forget_unused_kinds(self) except -1
    cdef int make_room_for_cards(self, Row* row, int32_t count) except -1


cdef inline int64_t share(int64_t part, int64_t whole) noexcept nogil:
    """Return part / whole out of SCALE. For scores only: it is not exact, and must not decide a fit."""
    return <int64_t>(<double>part * SCALE / whole) if whole > 0 else 0

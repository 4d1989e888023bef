"""Each row's roomiest card as columns. On a plain node, of equal shared cards, it settles most asks."""

from cpython.mem cimport PyMem_Free
from libc.stdint cimport int32_t

from _fastfit.card cimport Ask, Card, percent_of
from _fastfit.codes cimport Code
from _fastfit.memory cimport grown

cdef enum:
    NOT_PLAIN = -2


cdef class Roomiest:
    def __dealloc__(self):
        PyMem_Free(self.vendor)
        PyMem_Free(self.memory)
        PyMem_Free(self.free_memory)
        PyMem_Free(self.free_cores)

    cdef int grow(self, Py_ssize_t old, Py_ssize_t capacity) except -1:
        self.vendor = <int32_t*>grown(self.vendor, old * 4, capacity * 4)
        self.memory = <int32_t*>grown(self.memory, old * 4, capacity * 4)
        self.free_memory = <int32_t*>grown(self.free_memory, old * 4, capacity * 4)
        self.free_cores = <int32_t*>grown(self.free_cores, old * 4, capacity * 4)
        return 0

    cdef void write(self, int32_t at, const Card* card, bint plain_node) noexcept:
        cdef bint plain = plain_node and card.memory > 0 and card.free_slots > 0
        plain = plain and not (card.whole or card.owned or card.saturated or card.partitioned)
        self.vendor[at] = card.vendor if plain else NOT_PLAIN
        self.memory[at] = card.memory
        self.free_memory[at] = card.free_memory
        self.free_cores[at] = card.free_cores

    cdef void judge(self, Py_ssize_t rows, Ask ask, int32_t* verdicts) noexcept:
        """What `lack_of_room` comes to on a plain node, in a form that plain SSE2 can vectorise."""
        cdef const int32_t* vendors = self.vendor
        cdef const int32_t* memory = self.memory
        cdef const int32_t* free_memory = self.free_memory
        cdef const int32_t* free_cores = self.free_cores
        cdef Py_ssize_t row
        cdef int32_t code
        # First what the ask would take of each card.
        for row in range(rows):
            verdicts[row] = ask.memory if ask.memory else percent_of(memory[row], ask.percent)
        for row in range(rows):
            code = UNDECIDED if free_cores[row] < ask.cores else <int32_t>Code.FITS
            code = Code.CARD_MEMORY if free_memory[row] < verdicts[row] else code
            code = Code.CARD_TOO_SMALL if memory[row] < ask.minimum else code
            verdicts[row] = code if vendors[row] == ask.vendor else UNDECIDED

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t

from _fastfit.card cimport Ask, Card
from _fastfit.containers cimport Kin, Peak
from _fastfit.forecast cimport Outlook
from _fastfit.links cimport Linker
from _fastfit.query cimport Query
from _fastfit.slices cimport Surplus
from _fastfit.table cimport Column, Table

cdef enum:
    # A search recurses once for each card that it picks.
    DEEPEST = 4096


@cython.final
cdef class Search:
    cdef Table table
    cdef Query query
    cdef Column host_memory
    cdef Ask* asks  # followed by room for a copy of them
    cdef int32_t ask_count
    cdef int32_t* lasting  # indices of the asks that run side by side, largest first
    cdef int32_t lasting_count
    cdef Kin* kin  # beside the asks; NULL if none has an heir
    cdef bint can_inherit  # no heir has fewer cards than it would inherit
    cdef uint8_t* model_allowed
    cdef const Outlook* outlooks
    cdef bint by_id
    cdef bint limited
    cdef bint several  # some ask is for more than one card
    cdef int64_t steps_left_in_all
    cdef Linker linker  # None if no node has links

    # The rest describes the node in hand. Each array has room for the table's widest node.
    cdef int32_t width
    cdef int32_t count
    cdef Card* start  # usable cards, before this pod
    cdef Card* now  # the same, with the lasting asks chosen so far
    cdef Card* early  # the same, while an init container runs
    cdef int32_t* origin  # each one's place on the node
    cdef int64_t* keys
    cdef Peak* peaks
    cdef int32_t* picks  # `width` places for each ask
    cdef int64_t host_room
    cdef Surplus surplus
    cdef int64_t steps_left
    cdef int obstacle
    cdef bint linking  # the choice heeds its links
    cdef bint inheriting  # only choices in which each heir has its init container's cards count

    cdef void glance(self, int32_t* verdicts) noexcept
    cdef int judge(self, int32_t row, bint choose) except -1
    cdef void measure_host(self, int32_t row) noexcept
    cdef void link(self, int32_t row, bint wanted) noexcept
    cdef int64_t allowance(self) noexcept
    cdef int lay_out(self, bint inheriting) noexcept
    cdef int judge_replicas(self, int32_t row, bint choose) except -1
    cdef tuple chosen(self, int32_t row)
    cdef int refusal(self, const Card* card, const Ask* ask, int32_t row, int32_t at) except -1
    cdef int shortage(self, const Ask* ask, int32_t row) except -1
    cdef int gather(self, int32_t row, bint partitioned) except -1
    cdef inline bint over_quota(self, int64_t memory, int64_t cores) noexcept
    cdef bint pick(self, int32_t index, const Card* cards) noexcept
    cdef bint pick_by_keys(self, const Card* cards, int32_t* picks, int32_t wanted) noexcept
    cdef bint choose_greedily(self) noexcept
    cdef bint explore(self, int32_t depth, int32_t taken, int32_t first) noexcept
    cdef bint finish(self) noexcept

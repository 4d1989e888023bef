cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint64_t

from _fastfit.card cimport Card
from _fastfit.geometry cimport Geometry
from _fastfit.placement cimport Placement
from _fastfit.query cimport Query
from _fastfit.search cimport Search
from _fastfit.table cimport Table


cdef struct Instance:
    int32_t ask
    int32_t first  # its container's first instance
    int32_t twins  # how many of the instances right after it could change places with it
    int32_t card  # among those gathered
    int32_t placement


@cython.final
cdef class Instances:
    cdef Table table
    cdef Query query
    cdef Search search
    cdef Search rest  # for the pod's asks of other vendors, if it has any
    cdef int32_t vendor
    cdef int32_t kinds
    cdef list geometries
    cdef uint64_t* options  # for each ask, the placements that serve it on each kind of card
    cdef Instance* instances  # largest first
    cdef int64_t wanted
    cdef bint simple  # one instance, and nothing but its size to heed

    # The rest describes the node in hand, whose cards are the search's `start` and `now`.
    cdef int32_t* users  # for each card, the last ask that keeps running and took an instance of it, or -1
    cdef int64_t memory
    cdef int64_t cores
    cdef int64_t memory_limit
    cdef int64_t cores_limit
    cdef int64_t steps_left
    cdef bint on_shares  # it got cards that are not in MIG mode

    cdef int list_instances(self) except -1
    cdef int judge(self, int32_t row, bint choose) except -1
    cdef int judge_instances(self, int32_t row, bint choose) except -1
    cdef int shortage(self, int32_t index, int32_t row) except -1
    cdef int lay_out(self, int32_t row, bint choose) except -1
    cdef tuple chosen(self, int32_t row)
    cdef void reset(self) noexcept
    cdef uint64_t open_to(self, int32_t nth, int32_t at) noexcept
    cdef bint affords(self, const Placement* placement) noexcept
    cdef void take(self, int32_t nth, int32_t at, int32_t placement) noexcept
    cdef bint keep(self, int32_t row) except -1
    cdef bint could_hold_all(self, int32_t nth) noexcept
    cdef int64_t rank(self, int32_t nth, int32_t at, int32_t* placement) noexcept
    cdef bint choose_greedily(self) noexcept
    cdef bint choose_by_links(self, int32_t first) noexcept
    cdef bint explore(self, int32_t nth) noexcept
    cdef bint repeats(self, int32_t first, int32_t at) noexcept


cdef inline PyObject* geometry_of(Instances instances, const Card* card) noexcept:
    return <PyObject*>instances.geometries[card.kind]


cdef inline const Placement* placement_of(Instances instances, const Card* card, int32_t at) noexcept:
    return &(<Geometry>geometry_of(instances, card)).placements[at]


cdef inline uint64_t free_options(Instances instances, const Card* card, int32_t index) noexcept:
    """The placements on a MIG card that are free, and serve one of the asks."""
    cdef uint64_t free = (<Geometry>geometry_of(instances, card)).free[card.owned]
    return free & instances.options[index * instances.kinds + card.kind] if card.free_slots > 0 else 0

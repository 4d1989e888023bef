cimport cython
from libc.stdint cimport int64_t

from _fastfit.rules cimport Rules


@cython.final
cdef class Query:
    cdef readonly tuple resources
    cdef readonly Rules rules
    cdef tuple ports
    cdef tuple asks
    cdef tuple heirs
    cdef bint must_inherit
    cdef object allows_model
    cdef frozenset allowed_ids
    cdef frozenset denied_ids
    cdef bint same_numa
    cdef int node_policy
    cdef int card_policy
    cdef bint by_links
    cdef bint mutex
    cdef bint metered
    cdef bint names_mig
    cdef bint promised
    cdef tuple instances
    cdef int64_t memory_quota
    cdef int64_t cores_quota
    cdef tuple outside_quota
    cdef int64_t host_cpu
    cdef int64_t host_memory

    cdef bint allows_id(self, str card_id) except -1

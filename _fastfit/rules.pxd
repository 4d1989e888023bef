cdef enum:
    # Bits of what `Rules.breaches` finds. JUDGED tells "none" from "not looked at yet" in a mask.
    IS_CORDONED = 1
    WRONG_NAME = 2
    UNTOLERATED = 4
    UNTOLERATED_EVICTION = 8
    UNSELECTED = 16
    AVOIDED = 32
    JUDGED = 64
    IS_LEAVING = 128


cdef class Traits:
    cdef readonly str name
    cdef dict labels
    cdef tuple taints
    cdef bint cordoned
    cdef bint leaving
    cdef bint discouraged


cdef class Rules:
    cdef readonly tuple key
    cdef readonly bint has_preferences
    cdef str node_name
    cdef tuple selector
    cdef list required
    cdef tuple tolerations
    cdef list preferred
    cdef tuple topology_keys
    cdef frozenset avoided

    cdef int breaches(self, Traits node) except -1
    cdef tuple appeal(self, Traits node)
    cdef bint tolerates(self, tuple taint) except -1

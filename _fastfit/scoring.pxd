from libc.stdint cimport int32_t

from _fastfit.instances cimport Instances
from _fastfit.query cimport Query
from _fastfit.search cimport Search
from _fastfit.table cimport Mask, Table
from _fastfit.verdicts cimport Verdicts


cdef int score(
    Table table, Query query, Search search, Instances instances, Mask mask, const int32_t* places,
    int32_t* scratch, Verdicts verdicts,
) except -1

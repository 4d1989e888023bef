from _fastfit.query cimport Query
from _fastfit.table cimport Mask, Table
from _fastfit.verdicts cimport Verdicts


cdef int score(Table table, Query query, Mask mask, Verdicts verdicts) except -1

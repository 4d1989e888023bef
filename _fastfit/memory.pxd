# Allocation that raises instead of returning NULL. Whoever stores the pointer frees it.

from cpython.mem cimport PyMem_Realloc
from libc.string cimport memset


cdef inline void* grown(void* block, size_t old_bytes, size_t new_bytes) except NULL:
    """Resize a block, and zero what was added."""
    cdef char* result = <char*>PyMem_Realloc(block, new_bytes + 1)
    if result == NULL:
        raise MemoryError()
    if new_bytes > old_bytes:
        memset(result + old_bytes, 0, new_bytes - old_bytes)
    return result


cdef inline void* zeroed(size_t size) except NULL:
    return grown(NULL, 0, size)

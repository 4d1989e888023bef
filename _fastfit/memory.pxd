# Allocation that raises instead of returning NULL. Whoever stores the pointer frees it.

from cpython.mem cimport PyMem_Calloc, PyMem_Realloc
from libc.string cimport memset


cdef inline void* zeroed(size_t size) except NULL:
    cdef void* block = PyMem_Calloc(size, 1)
    if block == NULL:
        raise MemoryError()
    return block


cdef inline void* grown(void* block, size_t old_size, size_t new_size) except NULL:
    """Enlarge a block, and zero what was added."""
    cdef char* result = <char*>PyMem_Realloc(block, new_size)
    if result == NULL:
        raise MemoryError()
    memset(result + old_size, 0, new_size - old_size)
    return result


cdef extern from *:
    void prefetch "__builtin_prefetch"(const void* address) noexcept nogil

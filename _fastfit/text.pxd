# Copies and comparisons of short strings. Two overlapping moves beat a call into the C library.

from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy


cdef inline uint64_t word_at(const char* text) noexcept nogil:
    cdef uint64_t word = 0
    memcpy(&word, text, 8)
    return word


cdef inline char* put(char* out, const char* text, Py_ssize_t size) noexcept nogil:
    """Copy, and return the end of the copy."""
    if 8 <= size <= 16:
        memcpy(out, text, 8)
        memcpy(out + size - 8, text + size - 8, 8)
    elif 16 < size <= 32:
        memcpy(out, text, 16)
        memcpy(out + size - 16, text + size - 16, 16)
    elif 32 < size <= 64:
        memcpy(out, text, 32)
        memcpy(out + size - 32, text + size - 32, 32)
    else:
        memcpy(out, text, size)
    return out + size


cdef inline bint same(const char* left, const char* right, Py_ssize_t size) noexcept nogil:
    if size < 8:
        return memcmp(left, right, size) == 0
    cdef uint64_t difference = word_at(left + size - 8) ^ word_at(right + size - 8)
    cdef Py_ssize_t at = 0
    while at + 8 < size:
        difference |= word_at(left + at) ^ word_at(right + at)
        at += 8
    return difference == 0

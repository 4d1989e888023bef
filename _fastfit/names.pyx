"""Node names as JSON bytes, matched to rows without making a Python object for each."""

import json

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Free
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memchr, memcpy

from _fastfit.memory cimport prefetch, zeroed
from _fastfit.text cimport same, word_at

cdef enum:
    # Names come in no order, so each lookup misses the cache twice unless it is fetched this far ahead.
    AHEAD = 8

cdef object encode_string = json.encoder.encode_basestring_ascii


cdef class Offer:
    """The nodes that a request asks about, in its order. It is valid until a node comes or goes."""

    def __dealloc__(self):
        PyBuffer_Release(&self.view)
        PyMem_Free(self.spans)

    def __len__(self):
        return self.count

    def __contains__(self, str name not None):
        cdef bytes quoted = encode_string(name).encode("ascii")
        cdef int32_t row = self.index.find(quoted, len(quoted))
        cdef Py_ssize_t at
        for at in range(self.count if row >= 0 else 0):
            if self.spans[at].row == row:
                return True
        return False

    def names(self):
        return [self.name(at) for at in range(self.count)]

    cdef str name(self, Py_ssize_t at):
        cdef Span span = self.spans[at]
        cdef const char* start = self.text + span.start
        if memchr(start, b"\\", span.size) != NULL:
            return json.loads(start[:span.size])
        return start[1:span.size - 1].decode("ascii")


cdef class NameIndex:
    """An open-addressing table from name to row. It never changes; a new set of nodes gets a new one."""

    def __cinit__(self, dict rows not None):
        cdef list quoted = [encode_string(name).encode("ascii") for name in rows]
        cdef uint32_t start = 0, size, slot
        cdef int32_t row
        self.text = b"".join(quoted)
        self.mask = (1 << (3 * <object>len(rows)).bit_length()) - 1
        self.slots = <Span*>zeroed((<size_t>self.mask + 1) * sizeof(Span))
        self.all_spans = <Span*>zeroed(len(rows) * sizeof(Span))
        for name, row in zip(quoted, rows.values()):
            size = len(name)
            slot = spread(name, size) & self.mask
            while self.slots[slot].size:
                slot = (slot + 1) & self.mask
            self.slots[slot] = self.all_spans[self.count] = Span(start, size, row)
            self.count += 1
            start += size
            self.rows = max(self.rows, row + 1)

    def __dealloc__(self):
        PyMem_Free(self.slots)
        PyMem_Free(self.all_spans)

    def everyone(self):
        cdef Offer offer = self.new_offer(self.text, self.count)
        memcpy(offer.spans, self.all_spans, self.count * sizeof(Span))
        offer.count = self.count
        return offer

    def of_names(self, names):
        """Make an offer from any strings. A repeated name counts once."""
        cdef list quoted = [encode_string(name).encode("ascii") for name in dict.fromkeys(names)]
        cdef Offer offer = self.new_offer(b"".join(quoted), len(quoted))
        cdef uint32_t start = 0, size
        for name in quoted:
            size = len(name)
            offer.spans[offer.count] = Span(start, size, self.find(offer.text + start, size))
            offer.count += 1
            start += size
        return offer

    def of_json(self, raw):
        """Make an offer from a JSON array of distinct, plain node names.

        Return None for anything else, valid or not: the caller then uses a real parser and `of_names`.
        """
        cdef Py_ssize_t length = len(raw)
        # Each known node comes at most once, and takes at least three bytes.
        cdef Py_ssize_t most = min(self.rows, length // 3)
        cdef Offer offer = self.new_offer(raw, most)
        cdef const char* end = offer.text + length
        cdef const char* at = skip_space(offer.text, end)
        cdef const char* close
        cdef uint32_t size
        if at == end or at[0] != b"[":
            return None
        at = skip_space(at + 1, end)
        while at < end and at[0] == b'"':
            close = <const char*>memchr(at + 1, b'"', end - at - 1)
            if close == NULL or offer.count == most:
                return None
            size = close + 1 - at
            offer.spans[offer.count] = Span(at - offer.text, size, spread(at, size) & self.mask)
            offer.count += 1
            at = skip_space(at + size, end)
            if at == end or at[0] != b",":
                break
            at = skip_space(at + 1, end)
            if at < end and at[0] != b'"':
                return None
        if at == end or at[0] != b"]" or skip_space(at + 1, end) != end:
            return None
        return offer if self.find_all(offer.text, offer.spans, offer.count) else None

    cdef bint find_all(self, const char* names, Span* spans, Py_ssize_t count) except -1:
        """Each span comes with its first slot in `row`. Return whether all are known, and distinct.

        Only whole, valid strings are in the index, so a hit needs no look at escapes or encoding.
        """
        cdef bytearray seen_rows = bytearray(self.rows)
        cdef char* seen = seen_rows
        cdef const char* text = self.text
        cdef Py_ssize_t at
        cdef int32_t row
        for at in range(count):
            if at + 2 * AHEAD < count:
                prefetch(&self.slots[spans[at + 2 * AHEAD].row])
                prefetch(text + self.slots[spans[at + AHEAD].row].start)
            row = self.find_from(spans[at].row, names + spans[at].start, spans[at].size)
            if row < 0 or seen[row]:
                return False
            seen[row], spans[at].row = 1, row
        return True

    cdef Offer new_offer(self, text, Py_ssize_t most):
        cdef Offer offer = Offer.__new__(Offer)
        if len(text) >= 1 << 31:
            raise OverflowError("node names take 2 GiB or more")
        offer.index = self
        PyObject_GetBuffer(text, &offer.view, PyBUF_SIMPLE)
        offer.text = <const char*>offer.view.buf
        offer.spans = <Span*>zeroed(most * sizeof(Span))
        return offer

    cdef int32_t find(self, const char* name, uint32_t size) noexcept:
        return self.find_from(spread(name, size) & self.mask, name, size)

    cdef inline int32_t find_from(self, uint32_t slot, const char* name, uint32_t size) noexcept:
        cdef const char* text = self.text
        while self.slots[slot].size:
            if self.slots[slot].size == size and same(text + self.slots[slot].start, name, size):
                return self.slots[slot].row
            slot = (slot + 1) & self.mask
        return -1


cdef inline const char* skip_space(const char* at, const char* end) noexcept:
    while at < end and <unsigned char>at[0] <= 32 and at[0] in b" \n\r\t":
        at += 1
    return at


cdef inline uint32_t spread(const char* name, uint32_t size) noexcept:
    cdef uint64_t word = 0, state = size
    cdef uint32_t at = 0
    if size < 8:
        memcpy(&word, name, size)
    else:
        while at + 8 < size:
            state = mix(state ^ word_at(name + at))
            at += 8
        word = word_at(name + size - 8)
    return <uint32_t>mix(mix(state ^ word))


cdef inline uint64_t mix(uint64_t state) noexcept:
    state *= 0x9E3779B97F4A7C15ULL
    return state ^ (state >> 32)

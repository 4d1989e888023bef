"""The result of a scan, read as Python objects or written straight to JSON."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free
from libc.stdint cimport INT64_MAX, int32_t, int64_t
from libc.string cimport memcmp

from _fastfit.codes cimport DETAIL_SHIFT
from _fastfit.memory cimport zeroed
from _fastfit.names cimport Offer, Span
from _fastfit.text cimport put

cdef enum:
    TOP_SCORE = 10
    RECENT = 64


cdef struct Wording:
    # What follows a failed node's name. `text` is borrowed from a bytes object that the writer keeps.
    int32_t verdict
    const char* text
    Py_ssize_t size
    Py_ssize_t uses
    bint resolvable


cdef class Verdicts:
    def __cinit__(self, Offer offer not None):
        self.offer = offer
        self.codes = <int32_t*>zeroed(offer.count * sizeof(int32_t))
        self.cheapest = -1

    def __dealloc__(self):
        PyMem_Free(self.codes)
        PyMem_Free(self.costs)
        PyMem_Free(self.groups)
        PyMem_Free(self.places)

    cdef int prepare_costs(self) except -1:
        self.costs = <int64_t*>zeroed(self.offer.count * sizeof(int64_t))
        self.groups = <int32_t*>zeroed(self.offer.count * sizeof(int32_t))
        return 0

    cdef void record(self, Py_ssize_t at, int64_t cost, int32_t group) noexcept:
        self.costs[at], self.groups[at] = cost, group
        self.last_group = max(self.last_group, group)
        if self.cheapest >= 0 and group != self.groups[self.cheapest]:
            self.divided = True
        if self.cheapest < 0 or self.precedes(at, self.cheapest):
            self.cheapest = at

    cdef bint precedes(self, Py_ssize_t left, Py_ssize_t right) noexcept:
        """Ties go by name, so that neither the order of the offer nor that of the rows matters."""
        if self.costs[left] != self.costs[right]:
            return self.costs[left] < self.costs[right]
        cdef Span a = self.offer.spans[left], b = self.offer.spans[right]
        return memcmp(self.offer.text + a.start, self.offer.text + b.start, min(a.size, b.size)) < 0

    def best(self):
        """The cheapest node of a scored scan, or None."""
        return None if self.cheapest < 0 else self.offer.name(self.cheapest)

    def passed(self):
        return [self.offer.name(at) for at in range(self.offer.count) if not self.codes[at]]

    def failed(self):
        return {self.offer.name(at): self.codes[at] for at in range(self.offer.count) if self.codes[at]}

    def tally(self):
        """How many nodes failed with each verdict."""
        cdef dict counts = {}
        cdef int32_t[RECENT] verdicts
        cdef Py_ssize_t[RECENT] pending
        cdef Py_ssize_t at
        cdef int32_t slot
        for slot in range(RECENT):
            verdicts[slot] = pending[slot] = 0
        for at in range(self.offer.count):
            slot = slot_of(self.codes[at])
            if verdicts[slot] != self.codes[at]:
                counts[verdicts[slot]] = counts.get(verdicts[slot], 0) + pending[slot]
                verdicts[slot], pending[slot] = self.codes[at], 0
            pending[slot] += 1
        for slot in range(RECENT):
            counts[verdicts[slot]] = counts.get(verdicts[slot], 0) + pending[slot]
        counts.pop(0, None)
        return counts

    def scores(self):
        return dict(zip(self.offer.names(), self.rank()))

    def passed_json(self):
        cdef const Span* spans = self.offer.spans
        cdef const char* names = self.offer.text
        cdef Py_ssize_t at, size = 0, count = self.list_places(False)
        cdef const int32_t* places = self.places
        for at in range(count):
            size += spans[places[at]].size + 1
        cdef bytes result = opened(b"[", size)
        cdef char* out = PyBytes_AS_STRING(result) + 1
        for at in range(count):
            out = put(out, names + spans[places[at]].start, spans[places[at]].size)
            out = put(out, b",", 1)
        return closed(result, b"]")

    def failed_json(self, word, Py_ssize_t most_per_reason):
        """Return two JSON objects from name to reason: failures that preemption may cure, and the rest.

        `word(verdict)` gives the reason as a JSON string, and whether it is of the first kind.
        """
        cdef const Span* spans = self.offer.spans
        cdef const char* names = self.offer.text
        cdef Py_ssize_t at, count = self.list_places(True)
        cdef const int32_t* places = self.places
        cdef Wording* wordings = <Wording*>zeroed(count * sizeof(Wording))
        cdef Wording** chosen = NULL
        cdef Wording* wording
        cdef (Wording*)[RECENT] recent
        cdef Py_ssize_t[2] sizes = [0, 0]
        cdef (char*)[2] outs
        cdef char* out
        cdef Span span
        cdef dict known = {}
        cdef list texts = []
        cdef int32_t verdict, slot
        try:
            chosen = <Wording**>zeroed(count * sizeof(Wording*))
            for slot in range(RECENT):
                recent[slot] = NULL
            for at in range(count):
                verdict = self.codes[places[at]]
                slot = slot_of(verdict)
                wording = recent[slot]
                if wording == NULL or wording.verdict != verdict:
                    wording = recent[slot] = &wordings[<Py_ssize_t>known.setdefault(verdict, len(known))]
                    if not wording.verdict:
                        text, resolvable = word(verdict)
                        text = b":" + text + b","
                        texts.append(text)
                        wording[0] = Wording(verdict, PyBytes_AS_STRING(text), len(text), 0, bool(resolvable))
                if wording.uses < most_per_reason:
                    wording.uses += 1
                    chosen[at] = wording
                    sizes[wording.resolvable] += spans[places[at]].size + wording.size
            unresolvable, curable = opened(b"{", sizes[0]), opened(b"{", sizes[1])
            outs[0], outs[1] = PyBytes_AS_STRING(unresolvable) + 1, PyBytes_AS_STRING(curable) + 1
            for at in range(count):
                wording = chosen[at]
                if wording != NULL:
                    span = spans[places[at]]
                    out = put(outs[wording.resolvable], names + span.start, span.size)
                    outs[wording.resolvable] = put(out, wording.text, wording.size)
            return closed(curable, b"}"), closed(unresolvable, b"}")
        finally:
            PyMem_Free(wordings)
            PyMem_Free(chosen)

    cdef Py_ssize_t list_places(self, bint failed) except -1:
        """Write where in the offer the nodes that failed, or the rest, lie. Return how many there are.

        Which nodes fail cannot be foreseen, so there is no branch on it.
        """
        if self.places == NULL:
            self.places = <int32_t*>zeroed(self.offer.count * sizeof(int32_t))
        cdef int32_t* places = self.places
        cdef const int32_t* codes = self.codes
        cdef Py_ssize_t at, count = 0
        for at in range(self.offer.count):
            places[count] = at
            count += (codes[at] != 0) == failed
        return count

    def scores_json(self, int least):
        """List the nodes that score at least that."""
        cdef bytearray ranks = self.rank()
        cdef const char* scores = ranks
        cdef const Span* spans = self.offer.spans
        cdef Py_ssize_t at, size = 0
        for at in range(self.offer.count):
            size += spans[at].size + 20 + (scores[at] == TOP_SCORE) if scores[at] >= least else 0
        cdef bytes result = opened(b"[", size)
        cdef char* out = PyBytes_AS_STRING(result) + 1
        for at in range(self.offer.count):
            if scores[at] < least:
                continue
            out = put(out, b'{"Host":', 8)
            out = put(out, self.offer.text + spans[at].start, spans[at].size)
            out = put(out, b',"Score":1', 10)
            if scores[at] == TOP_SCORE:
                out = put(out, b"0", 1)
            else:
                (out - 1)[0] = c"0" + scores[at]
            out = put(out, b"},", 2)
        return closed(result, b"]")

    cdef bytearray rank(self):
        """Within each group the cheapest nodes get 10, the next cost 9, and so on down to 0."""
        if self.costs == NULL:
            raise ValueError("the scan was not scored")
        cdef bytearray result = bytearray(self.offer.count)
        cdef char* scores = result
        cdef Py_ssize_t at, places = (self.last_group + 1) * TOP_SCORE
        cdef int64_t* lowest = <int64_t*>zeroed(places * sizeof(int64_t))
        cdef int64_t* costs
        cdef int place
        for at in range(places):
            lowest[at] = INT64_MAX
        for at in range(self.offer.count):
            if not self.codes[at]:
                keep_lowest(lowest + self.groups[at] * TOP_SCORE, self.costs[at])
        for at in range(self.offer.count):
            costs = lowest + self.groups[at] * TOP_SCORE
            if not self.codes[at] and self.costs[at] <= costs[TOP_SCORE - 1]:
                for place in range(TOP_SCORE):
                    scores[at] += self.costs[at] <= costs[place]
        PyMem_Free(lowest)
        return result


cdef inline int32_t slot_of(int32_t verdict) noexcept:
    """A verdict's place in a small cache, which spares a dict lookup for each node."""
    return (verdict + 29 * (verdict >> DETAIL_SHIFT)) % RECENT


cdef inline void keep_lowest(int64_t* costs, int64_t cost) noexcept:
    """Keep the lowest distinct costs, in rising order."""
    cdef int place
    if cost >= costs[TOP_SCORE - 1]:
        return
    for place in range(TOP_SCORE):
        if cost == costs[place]:
            return
        if cost < costs[place]:
            cost, costs[place] = costs[place], cost


cdef bytes opened(char bracket, Py_ssize_t size):
    """Make room for items of `size` bytes, each with a comma after it. `closed` replaces the last comma."""
    cdef bytes result = PyBytes_FromStringAndSize(NULL, max(size + 1, 2))
    PyBytes_AS_STRING(result)[0] = bracket
    return result


cdef bytes closed(bytes result, char bracket):
    PyBytes_AS_STRING(result)[len(result) - 1] = bracket
    return result

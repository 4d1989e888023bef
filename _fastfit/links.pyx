"""How well a node's cards are connected, and the choice of cards by that. It never decides a fit."""

from cpython.mem cimport PyMem_Free
from libc.stdint cimport INT64_MAX, int32_t, int64_t
from libc.string cimport memcpy

from _fastfit.card cimport Card
from _fastfit.containers cimport is_among
from _fastfit.memory cimport zeroed
from _fastfit.picking cimport pick_lowest

cdef enum:
    # Enough to try every set of 16 cards. Beyond that, the best set found so far is taken.
    STEPS_PER_CHOICE = 70000
    STEPS_PER_REQUEST = 2000000


cdef class Links:
    def __cinit__(self, scores not None):
        """A row for each of the node's cards, with its score to each. It must be symmetric."""
        cdef int32_t at, other
        if len(scores) > MOST_LINKED:
            raise ValueError("a node has too many linked cards")
        self.count = len(scores)
        self.scores = <int32_t*>zeroed(self.count * self.count * sizeof(int32_t))
        for at, row in enumerate(scores):
            for other, score in zip(range(self.count), row):
                if other != at:
                    self.scores[at * self.count + other] = score
                    self.strongest = max(self.strongest, <int32_t>score)

    def __dealloc__(self):
        PyMem_Free(self.scores)


cdef class Linker:
    """Scratch space for one query. Set `links` and `origin` for each node."""

    def __cinit__(self, bint links_first):
        self.links_first, self.steps_left_in_all = links_first, STEPS_PER_REQUEST

    cdef bint pick(
        self, const Card* cards, int32_t count, int64_t* keys, int32_t* picks, int32_t wanted, bint together
    ) noexcept:
        """As `pick_lowest`, and then see whether other cards would be better connected."""
        cdef int32_t nth
        memcpy(self.keys, keys, count * sizeof(int64_t))
        if not pick_lowest(cards, count, keys, picks, wanted, together):
            return False
        self.cards, self.count, self.wanted, self.together = cards, count, wanted, together
        self.best, self.best_key = picks, 0
        for nth in range(wanted):
            self.best_key += self.keys[picks[nth]]
        self.lowest_key = self.best_key
        if wanted == 1:
            self.pick_least_useful()
        else:
            self.pick_best_connected()
        return True

    cdef int64_t between(self, int32_t at, const int32_t* others, int32_t count) noexcept:
        cdef const int32_t* scores = self.links.scores + self.origin[at] * self.links.count
        cdef int64_t total = 0
        cdef int32_t nth
        for nth in range(count):
            total += scores[self.origin[others[nth]]]
        return total

    cdef int64_t among(self, const int32_t* picks, int32_t count) noexcept:
        cdef int64_t total = 0
        cdef int32_t nth
        for nth in range(count):
            total += self.between(picks[nth], picks, nth)
        return total

    cdef int64_t usefulness(self, int32_t at) noexcept:
        """A card's links to the others that could serve the same ask."""
        cdef int64_t total = 0
        cdef int32_t other
        for other in range(self.count):
            if self.keys[other] != INT64_MAX:
                total += self.between(at, &other, 1)
        return total

    cdef void pick_least_useful(self) noexcept:
        cdef int32_t at
        self.best_score = -self.usefulness(self.best[0])
        for at in range(self.count):
            if self.keys[at] != INT64_MAX:
                self.trial[0] = at
                self.consider(-self.usefulness(at))

    cdef void pick_best_connected(self) noexcept:
        cdef int64_t allowance = min(<int64_t>STEPS_PER_CHOICE, self.steps_left_in_all)
        cdef int32_t at
        if not self.links_first:
            # A card that ranks below all that were picked ties with none of them.
            for at in range(self.count):
                if self.keys[at] > self.keys[self.best[self.wanted - 1]]:
                    self.keys[at] = INT64_MAX
        self.best_score = self.among(self.best, self.wanted)
        self.steps_left = allowance
        self.explore(0, 0, 0)
        self.steps_left_in_all -= allowance - self.steps_left
        if self.steps_left <= 0:
            for at in range(self.count):
                if self.may_join(at, 0):
                    self.grow_from(at)

    cdef void grow_from(self, int32_t seed) noexcept:
        """Consider the set that comes of adding the best-connected card each time."""
        cdef int32_t taken, at
        cdef int64_t score, most
        self.trial[0] = seed
        for taken in range(1, self.wanted):
            most = -1
            for at in range(self.count):
                if self.may_join(at, taken) and not is_among(at, self.trial, taken):
                    score = self.between(at, self.trial, taken)
                    if score > most:
                        self.trial[taken], most = at, score
            if most < 0:
                return
        self.consider(self.among(self.trial, self.wanted))

    cdef void explore(self, int32_t taken, int32_t first, int64_t score) noexcept:
        cdef int64_t pairs_left = (self.wanted * (self.wanted - 1) - taken * (taken - 1)) // 2
        cdef int64_t most = score + pairs_left * self.links.strongest
        cdef int32_t at
        if most < self.best_score or (most == self.best_score and self.best_key <= self.lowest_key):
            return
        if taken == self.wanted:
            self.consider(score)
            return
        for at in range(first, self.count - (self.wanted - taken) + 1):
            if self.steps_left > 0 and self.may_join(at, taken):
                self.steps_left -= 1
                self.trial[taken] = at
                self.explore(taken + 1, at + 1, score + self.between(at, self.trial, taken))

    cdef void consider(self, int64_t score) noexcept:
        """Keep the cards in `trial` if they beat the best."""
        cdef int64_t key = 0
        cdef int32_t nth
        for nth in range(self.wanted):
            key += self.keys[self.trial[nth]]
        if score < self.best_score or (score == self.best_score and key >= self.best_key):
            return
        if self.links_first or key <= self.best_key:
            memcpy(self.best, self.trial, self.wanted * sizeof(int32_t))
            self.best_score, self.best_key = score, key

    cdef bint may_join(self, int32_t at, int32_t taken) noexcept:
        if self.keys[at] == INT64_MAX:
            return False
        if not self.together:
            return True
        return self.cards[at].numa == self.cards[self.trial[0]].numa if taken else self.cards[at].numa >= 0
